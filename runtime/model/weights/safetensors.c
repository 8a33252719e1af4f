#include "runtime/model/weights/safetensors.h"

#include <string.h>

#include "runtime/common/base/json.h"

enum { MAX_HEADER_BYTES = 100000000 };

static bool read_shape(const cJSON *shape, StoredTensor *tensor) {
    double rows = 1, columns = 1;
    if (!shape || !cJSON_IsArray(shape))
        return false;
    for (const cJSON *size = shape->child; size; size = size->next) {
        if (!json_is_integer(size) || size->valuedouble < 0)
            return false;
        *(size == shape->child && size->next ? &rows : &columns) *= size->valuedouble;
        if (columns > JSON_MAX_INTEGER || rows * columns > JSON_MAX_INTEGER)
            return false;
        if (tensor->dimensions++ < MAX_STORED_DIMENSIONS)
            tensor->shape[tensor->dimensions - 1] = (int64_t)size->valuedouble;
    }
    tensor->rows = (int64_t)rows;
    tensor->columns = tensor->row_stride = (int64_t)columns;
    tensor->column_stride = 1;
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
    for (int i = 0; i < DTYPE_COUNT && tensor->dimensions <= MAX_STORED_DIMENSIONS; i++)
        if (strcmp(type, DTYPE_TRAITS[i].safetensors_name) == 0) {
            tensor->is_float = true;
            tensor->dtype = (DType)i;
        }
    int64_t bytes = tensor->bytes = (int64_t)(end->valuedouble - begin->valuedouble);
    if (tensor->is_float && bytes != tensor->rows * tensor->columns * (int64_t)dtype_size(tensor->dtype))
        return fail(error, ERROR_BAD_MODEL, "the tensor %s has %lld bytes, which its shape and dtype do not give", name,
                    (long long)bytes);
    tensor->data = data + (size_t)begin->valuedouble;
    return true;
}

bool safetensors_visit(const char *bytes, size_t size, TensorVisitor *visit, void *context, Error *error) {
    uint64_t length = UINT64_MAX;
    if (size >= sizeof length)
        memcpy(&length, bytes, sizeof length);
    if (length > MAX_HEADER_BYTES || length > size - sizeof length)
        return fail(error, ERROR_BAD_MODEL,
                    "not a safetensors file nor one of torch.save, or cut short: its %zu bytes hold no header", size);
    cJSON *header = json_parse(bytes + sizeof length, length, JSON_MAX_DEPTH, error);
    if (!header)
        return fail_within(error, ERROR_BAD_MODEL, "the safetensors header is damaged");
    size_t start = sizeof length + length;
    bool read = cJSON_IsObject(header) || fail(error, ERROR_BAD_MODEL, "the header is not a JSON object");
    for (const cJSON *entry = header->child; read && entry; entry = entry->next) {
        StoredTensor tensor = {0};
        read = strcmp(entry->string, "__metadata__") == 0 ||
               (read_entry(entry, bytes + start, size - start, &tensor, error) &&
                visit(context, entry->string, tensor, error));
    }
    cJSON_Delete(header);
    return read;
}
