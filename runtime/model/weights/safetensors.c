#include "runtime/model/weights/safetensors.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/common/base/json.h"

enum { MAX_HEADER_BYTES = 100000000 };

static bool read_shape(const cJSON *shape, StoredTensor *tensor) {
    double rows = 1, columns = 1;
    tensor->dimensions = cJSON_GetArraySize(shape);
    if (!shape || !cJSON_IsArray(shape))
        return false;
    for (const cJSON *size = shape->child; size; size = size->next) {
        if (!json_is_integer(size) || size->valuedouble < 0)
            return false;
        *(size == shape->child && size->next ? &rows : &columns) *= size->valuedouble;
        if (columns > JSON_MAX_INTEGER || rows * columns > JSON_MAX_INTEGER)
            return false;
    }
    tensor->rows = (int64_t)rows;
    tensor->columns = (int64_t)columns;
    return true;
}

static bool read_entry(const cJSON *entry, const char *data, size_t size, StoredTensor *tensor, Error *error) {
    const char *name = entry->string, *type = json_string(entry, "dtype", NULL);
    const cJSON *offsets = json_get(entry, "data_offsets");
    const cJSON *begin = cJSON_GetArrayItem(offsets, 0), *end = cJSON_GetArrayItem(offsets, 1);
    if (!type || !read_shape(json_get(entry, "shape"), tensor) || !json_is_integer(begin) || !json_is_integer(end) ||
        begin->valuedouble < 0 || end->valuedouble < begin->valuedouble)
        return fail(error, ERROR_BAD_MODEL, "the tensor %s lacks a valid dtype, shape or data_offsets", name);
    if (end->valuedouble > (double)size)
        return fail(error, ERROR_BAD_MODEL, "the file is cut short: the tensor %s ends at byte %.0f of %zu", name,
                    end->valuedouble, size);
    for (int i = 0; i < DTYPE_COUNT; i++)
        if (strcmp(type, DTYPE_TRAITS[i].safetensors_name) == 0) {
            tensor->is_float = true;
            tensor->dtype = (DType)i;
        }
    int64_t bytes = (int64_t)(end->valuedouble - begin->valuedouble);
    if (tensor->is_float && bytes != tensor->rows * tensor->columns * (int64_t)dtype_size(tensor->dtype))
        return fail(error, ERROR_BAD_MODEL, "the tensor %s has %lld bytes, which its shape and dtype do not give", name,
                    (long long)bytes);
    tensor->data = data + (size_t)begin->valuedouble;
    return (tensor->name = strdup(name)) || fail_memory(error);
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const StoredTensor *)a)->name, ((const StoredTensor *)b)->name);
}

static bool add_entries(TensorSet *set, const cJSON *header, const char *data, size_t size, bool is_mapped,
                        Error *error) {
    if (!cJSON_IsObject(header))
        return fail(error, ERROR_BAD_MODEL, "the header is not a JSON object");
    StoredTensor *tensors = realloc(set->tensors, (set->count + cJSON_GetArraySize(header) + 1) * sizeof *tensors);
    if (!tensors)
        return fail_memory(error);
    set->tensors = tensors;
    for (const cJSON *entry = header->child; entry; entry = entry->next) {
        if (strcmp(entry->string, "__metadata__") == 0)
            continue;
        tensors[set->count] = (StoredTensor){.is_mapped = is_mapped};
        if (!read_entry(entry, data, size, &tensors[set->count], error))
            return false;
        set->count++;
    }
    qsort(tensors, set->count, sizeof *tensors, compare_names);
    for (size_t i = 1; i < set->count; i++)
        if (compare_names(&tensors[i - 1], &tensors[i]) == 0)
            return fail(error, ERROR_BAD_MODEL, "the tensor %s is in an earlier file too", tensors[i].name);
    return true;
}

static bool add_contents(TensorSet *set, const char *bytes, size_t size, bool is_mapped, Error *error) {
    static const char LFS_POINTER[] = "version https://git-lfs";
    if (size >= strlen(LFS_POINTER) && memcmp(bytes, LFS_POINTER, strlen(LFS_POINTER)) == 0)
        return fail(error, ERROR_BAD_MODEL, "this is a Git LFS pointer, not the weights; run `git lfs pull`");
    uint64_t length = UINT64_MAX;
    if (size >= sizeof length)
        memcpy(&length, bytes, sizeof length);
    if (length > MAX_HEADER_BYTES || length > size - sizeof length)
        return fail(error, ERROR_BAD_MODEL, "not a safetensors file, or cut short: its %zu bytes hold no header", size);
    cJSON *header = json_parse(bytes + sizeof length, length, JSON_MAX_DEPTH, error);
    if (!header)
        return fail_within(error, ERROR_BAD_MODEL, "the safetensors header is damaged");
    size_t start = sizeof length + length;
    bool added = add_entries(set, header, bytes + start, size - start, is_mapped, error);
    cJSON_Delete(header);
    return added;
}

bool tensor_set_add_bytes(TensorSet *set, const char *bytes, size_t size, Error *error) {
    return add_contents(set, bytes, size, false, error);
}

bool tensor_set_add_file(TensorSet *set, const char *path, Error *error) {
    MappedFile *files = realloc(set->files, (set->file_count + 1) * sizeof *files);
    if (!files)
        return fail_memory(error);
    set->files = files;
    MappedFile *file = &files[set->file_count];
    if (!file_map(path, ERROR_BAD_MODEL, file, error))
        return false;
    set->file_count++;
    return add_contents(set, file->data, file->size, true, error) || fail_within(error, ERROR_BAD_MODEL, "%s", path);
}

const StoredTensor *tensor_set_find(const TensorSet *set, const char *name) {
    StoredTensor key = {.name = (char *)name};
    return set && set->count ? bsearch(&key, set->tensors, set->count, sizeof key, compare_names) : NULL;
}

void tensor_set_free(TensorSet *set) {
    for (size_t i = 0; i < set->count; i++)
        free(set->tensors[i].name);
    for (size_t i = 0; i < set->file_count; i++)
        file_unmap(&set->files[i]);
    free(set->tensors);
    free(set->files);
    *set = (TensorSet){0};
}

void stored_tensor_read(const StoredTensor *tensor, int64_t first, int64_t count, float *out) {
    const char *from = tensor->data + first * dtype_size(tensor->dtype);
    size_t bytes = count * dtype_size(tensor->dtype);
    dtype_to_floats(out, from, tensor->dtype, (size_t)count);
    if (tensor->is_mapped && bytes >= 1 << 18) {
        size_t lead = (uintptr_t)from % (size_t)getpagesize();
        madvise((void *)(from - lead), lead + bytes, MADV_DONTNEED);
    }
}
