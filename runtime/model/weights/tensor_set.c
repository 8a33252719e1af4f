#include "runtime/model/weights/tensor_set.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/model/weights/safetensors.h"
#include "runtime/model/weights/torch_file.h"

typedef struct {
    TensorSet *set;
    size_t capacity;
    MappedFile mapping;
} TensorCollector;

static bool collect(void *context, const char *name, StoredTensor tensor, Error *error) {
    TensorCollector *collector = context;
    TensorSet *set = collector->set;
    if (set->count == collector->capacity) {
        collector->capacity = 2 * set->count + 64;
        StoredTensor *tensors = realloc(set->tensors, collector->capacity * sizeof *tensors);
        if (!tensors)
            return fail_memory(error);
        set->tensors = tensors;
    }
    tensor.file = collector->mapping;
    if (!(tensor.name = strdup(name)))
        return fail_memory(error);
    set->tensors[set->count++] = tensor;
    return true;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const StoredTensor *)a)->name, ((const StoredTensor *)b)->name);
}

static bool add_contents(TensorSet *set, const char *bytes, size_t size, bool is_mapped, Error *error) {
    static const char LFS_POINTER[] = "version https://git-lfs";
    if (size >= strlen(LFS_POINTER) && memcmp(bytes, LFS_POINTER, strlen(LFS_POINTER)) == 0)
        return fail(error, ERROR_BAD_MODEL, "this is a Git LFS pointer, not the weights; run `git lfs pull`");
    TensorCollector collector = {set, set->count, {bytes, is_mapped ? size : 0}};
    if (!(torch_file_matches(bytes, size) ? torch_file_visit : safetensors_visit)(bytes, size, collect, &collector,
                                                                                  error))
        return false;
    if (set->count)
        qsort(set->tensors, set->count, sizeof *set->tensors, compare_names);
    for (size_t i = 1; i < set->count; i++)
        if (compare_names(&set->tensors[i - 1], &set->tensors[i]) == 0)
            return fail(error, ERROR_BAD_MODEL, "the tensor %s is stored twice, or is in an earlier file too",
                        set->tensors[i].name);
    return true;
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
        stored_tensor_free(&set->tensors[i]);
    for (size_t i = 0; i < set->file_count; i++)
        file_unmap(&set->files[i]);
    free(set->tensors);
    free(set->files);
    *set = (TensorSet){0};
}
