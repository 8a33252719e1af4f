#include "runtime/model/weights/state_dict.h"

#include <stdlib.h>
#include <string.h>

#define ORDERED_DICT "collections.OrderedDict"
#define TENSOR "torch._utils._rebuild_tensor_v2"    // (storage, offset, shape, strides, requires_grad, hooks)
#define PARAMETER "torch._utils._rebuild_parameter" // (tensor, requires_grad, hooks)

// No file is this large, and the bytes of so many elements still fit 64 bits.
static const int64_t MAX_ELEMENTS = INT64_C(1) << 53;

// The types that are not read occur in buffers, such as attention's mask.
static const struct StorageType {
    const char *name;
    int element_bytes;
    bool is_float;
    DType dtype;
} STORAGE_TYPES[] = {
    {"torch.FloatStorage", 4, true, DTYPE_F32},     {"torch.HalfStorage", 2, true, DTYPE_F16},
    {"torch.BFloat16Storage", 2, true, DTYPE_BF16}, {"torch.DoubleStorage", .element_bytes = 8},
    {"torch.LongStorage", .element_bytes = 8},      {"torch.IntStorage", .element_bytes = 4},
    {"torch.ShortStorage", .element_bytes = 2},     {"torch.CharStorage", .element_bytes = 1},
    {"torch.ByteStorage", .element_bytes = 1},      {"torch.BoolStorage", .element_bytes = 1},
};

typedef struct StateEntry {
    const char *name, *storage_key;
    int64_t offset; // in bytes
    StoredTensor tensor;
} StateEntry;

static const struct StorageType *find_type(const char *global) {
    for (size_t i = 0; i < COUNT_OF(STORAGE_TYPES); i++)
        if (strcmp(global, STORAGE_TYPES[i].name) == 0)
            return &STORAGE_TYPES[i];
    return NULL;
}

bool state_dict_allows(const char *global) {
    return strcmp(global, ORDERED_DICT) == 0 || strcmp(global, TENSOR) == 0 || strcmp(global, PARAMETER) == 0 ||
           find_type(global);
}

static bool calls(const PickleValue *value, const char *global) {
    return value->kind == PICKLE_CALL && strcmp(value->text, global) == 0;
}

// The arguments of a call whose result was left as it came, or NULL.
static const PickleValue *const *arguments_of(const PickleValue *value, const char *global, size_t count) {
    bool plain = calls(value, global) && !value->has_state && !value->count && value->arguments->count == count;
    return plain ? value->arguments->items : NULL;
}

static bool read_count(const PickleValue *value, int64_t *count) {
    *count = value->integer;
    return value->kind == PICKLE_INTEGER && *count >= 0 && *count <= MAX_ELEMENTS;
}

// The id is ("storage", type, key, device, elements). The format before PyTorch 1.6 adds a None.
static bool read_storage(const PickleValue *reference, TorchStorage *storage) {
    const PickleValue *id = reference->arguments;
    if (reference->kind != PICKLE_REFERENCE || id->kind != PICKLE_TUPLE ||
        !(id->count == 5 || (id->count == 6 && id->items[5]->kind == PICKLE_NONE)) ||
        id->items[1]->kind != PICKLE_GLOBAL || id->items[2]->kind != PICKLE_STRING)
        return false;
    *storage = (TorchStorage){.key = id->items[2]->text, .type = find_type(id->items[1]->text)};
    if (!storage->type || !read_count(id->items[4], &storage->elements))
        return false;
    storage->bytes = storage->elements * storage->type->element_bytes;
    return true;
}

// Gives the tensor its shape and strides, and `span` the elements from its first to its last.
static bool read_view(const PickleValue *shape, const PickleValue *strides, StoredTensor *tensor, int64_t *span) {
    if (shape->kind != PICKLE_TUPLE || strides->kind != PICKLE_TUPLE || shape->count != strides->count ||
        shape->count > MAX_STORED_DIMENSIONS)
        return false;
    tensor->dimensions = (int)shape->count;
    tensor->rows = tensor->columns = tensor->column_stride = *span = 1;
    for (size_t i = shape->count; i-- > 0;) {
        int64_t size, stride, elements, reach;
        if (!read_count(shape->items[i], &size) || !read_count(strides->items[i], &stride) ||
            __builtin_mul_overflow(tensor->columns, size, &elements) || elements > MAX_ELEMENTS ||
            __builtin_mul_overflow(size ? size - 1 : 0, stride, &reach) || reach > MAX_ELEMENTS)
            return false;
        *span += reach;
        tensor->shape[i] = size;
        if (i == 0 && shape->count > 1) {
            tensor->rows = size;
            tensor->row_stride = stride;
            break;
        }
        if (tensor->columns == 1)
            tensor->column_stride = stride;
        else if (size > 1) // no model is saved with uneven columns, so such a tensor need not be read
            tensor->is_float &= stride % tensor->columns == 0 && stride / tensor->columns == tensor->column_stride;
        tensor->columns = elements;
    }
    if (tensor->rows * tensor->columns == 0)
        *span = 0;
    return true;
}

static bool read_entry(const PickleValue *key, const PickleValue *value, StateEntry *entry, TorchStorage *storage,
                       Error *error) {
    if (key->kind != PICKLE_STRING)
        return fail(error, ERROR_BAD_MODEL, "it holds no state dict: a key is not a string");
    const PickleValue *const *parameter = arguments_of(value, PARAMETER, 3);
    const PickleValue *const *parts = arguments_of(parameter ? parameter[0] : value, TENSOR, 6);
    if (!parts)
        return fail(error, ERROR_BAD_MODEL, "its entry %s is not a plain tensor; save the model's state_dict() alone",
                    key->text);
    int64_t offset, span;
    if (!read_storage(parts[0], storage))
        return fail(error, ERROR_BAD_MODEL, "the tensor %s lacks a valid storage", key->text);
    StoredTensor tensor = {.is_float = storage->type->is_float, .dtype = storage->type->dtype};
    if (!read_count(parts[1], &offset) || !read_view(parts[2], parts[3], &tensor, &span))
        return fail(error, ERROR_BAD_MODEL, "the tensor %s lacks a valid offset, shape or strides", key->text);
    if (offset + span > storage->elements)
        return fail(error, ERROR_BAD_MODEL, "the tensor %s reaches past the end of its storage", key->text);
    // Otherwise a few bytes could stand for days of reading.
    if (tensor.is_float && tensor.rows * tensor.columns > storage->elements)
        return fail(error, ERROR_BAD_MODEL, "the tensor %s repeats its stored values; save it with contiguous()",
                    key->text);
    *entry = (StateEntry){key->text, storage->key, offset * storage->type->element_bytes, tensor};
    return true;
}

static bool add_entry(StateDict *dict, const PickleValue *const pair[2], Error *error) {
    size_t at = dict->entry_count++;
    return read_entry(pair[0], pair[1], &dict->entries[at], &dict->storages[at], error);
}

static int compare_keys(const void *a, const void *b) {
    return strcmp(((const TorchStorage *)a)->key, ((const TorchStorage *)b)->key);
}

// Until now each entry has had its own description of its storage. Tied weights share one.
static bool merge_storages(StateDict *dict, Error *error) {
    qsort(dict->storages, dict->entry_count, sizeof *dict->storages, compare_keys);
    for (size_t i = 0; i < dict->entry_count; i++) {
        const TorchStorage *next = &dict->storages[i];
        const TorchStorage *last = dict->storage_count ? &dict->storages[dict->storage_count - 1] : NULL;
        if (!last || compare_keys(last, next) != 0)
            dict->storages[dict->storage_count++] = *next;
        else if (last->type != next->type || last->elements != next->elements)
            return fail(error, ERROR_BAD_MODEL, "two tensors disagree on the type or size of the storage %s",
                        next->key);
    }
    return true;
}

bool state_dict_read(StateDict *dict, const PickleValue *root, Error *error) {
    // Python 2 hands an OrderedDict its items as a list of pairs. Python 3 sets them afterwards.
    const PickleValue *given = calls(root, ORDERED_DICT) && root->arguments->count ? root->arguments->items[0] : NULL;
    if ((root->kind != PICKLE_DICT && !calls(root, ORDERED_DICT)) || (given && given->kind != PICKLE_LIST))
        return fail(error, ERROR_BAD_MODEL, "it holds no state dict");
    size_t pairs = given ? given->count : 0, room = pairs + root->count / 2 + 1;
    if (!(dict->entries = calloc(room, sizeof *dict->entries)) ||
        !(dict->storages = calloc(room, sizeof *dict->storages)))
        return fail_memory(error);
    for (size_t i = 0; i < pairs; i++) {
        const PickleValue *pair = given->items[i];
        if ((pair->kind != PICKLE_LIST && pair->kind != PICKLE_TUPLE) || pair->count != 2)
            return fail(error, ERROR_BAD_MODEL, "it holds no state dict: an item is not a pair");
        if (!add_entry(dict, pair->items, error))
            return false;
    }
    for (size_t i = 0; i < root->count; i += 2)
        if (!add_entry(dict, root->items + i, error))
            return false;
    return merge_storages(dict, error);
}

TorchStorage *state_dict_storage(const StateDict *dict, const char *key) {
    return bsearch(&(TorchStorage){.key = key}, dict->storages, dict->storage_count, sizeof *dict->storages,
                   compare_keys);
}

bool state_dict_visit(const StateDict *dict, TensorVisitor *visit, void *context, Error *error) {
    for (const StateEntry *entry = dict->entries; entry < dict->entries + dict->entry_count; entry++) {
        const char *data = state_dict_storage(dict, entry->storage_key)->data;
        if (!data)
            return fail(error, ERROR_BAD_MODEL, "the file lacks the values of the tensor %s", entry->name);
        StoredTensor tensor = entry->tensor;
        tensor.data = data + entry->offset;
        if (!visit(context, entry->name, tensor, error))
            return false;
    }
    return true;
}

void state_dict_free(StateDict *dict) {
    free(dict->entries);
    free(dict->storages);
}
