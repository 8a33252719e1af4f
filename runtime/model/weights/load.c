#include "runtime/model/weights/load.h"

#include <stdlib.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/pulse.h"

enum { PIECE_ELEMENTS = 1 << 19 };

bool weights_choose_storage(Layout *layout, const ModelSource *source, const Backend *backend, Error *error) {
    layout->dtype = backend->dtype;
    layout->expanded_bytes = 0;
    int64_t merged = 0; // the elements of the product that the tensor ends, so far
    bool expands = false;
    for (Tensor *tensor = layout->tensors; tensor < layout->tensors + layout->tensor_count; tensor++) {
        const StoredTensor *stored;
        if (!origin_find(source, layout, tensor, &stored, error))
            return false;
        Storage exact = origin_storage(source, tensor, stored);
        bool is_widened =
            backend->host_memory && backend->dtype == DTYPE_F32 && (tensor->is_linear || tensor->per_token);
        tensor->storage = storage_is_nf4(exact) || is_widened ? exact : (Storage)backend->dtype;
        merged = (tensor->follows ? merged : 0) + tensor_elements(tensor);
        expands = (tensor->follows && expands) || storage_is_nf4(exact);
        if (expands && !backend->host_memory)
            layout->expanded_bytes = max_i64(layout->expanded_bytes, merged * (int64_t)dtype_size(backend->dtype));
    }
    return true;
}

typedef struct {
    const Weights *weights;
    const Layout *layout;
    Backend *backend;
    const WeightLoad *load;
    float *staging; // [2 * PIECE_ELEMENTS]
} WeightLoader;

// The bytes of a tensor that this process fills, and where the first of them goes.
typedef struct {
    int64_t first, count;
    char *to;
} Holding;

static Holding holding_of(const WeightLoader *loader, const Tensor *tensor) {
    const Weights *weights = loader->weights;
    Stretch own = layout_owned_bytes(loader->layout, tensor, loader->load->rank);
    if (layout_is_sharded(loader->layout))
        return (Holding){own.offset, own.count,
                         (tensor->trainable ? weights->shard.trainable : weights->shard.frozen) + own.in_shard};
    char *whole = weights_values(weights, tensor);
    return !tensor->trainable && loader->load->frozen_is_shared ? (Holding){own.offset, own.count, whole + own.offset}
                                                                : (Holding){0, tensor_bytes(tensor), whole};
}

static void load_piece(const WeightLoader *loader, const Origin *origin, TensorPiece piece, void *to) {
    Backend *backend = loader->backend;
    DType type = (DType)piece.tensor->storage;
    if (backend->host_memory && type == DTYPE_F32) {
        origin_read(origin, piece.first, piece.count, to);
        return;
    }
    float *values = loader->staging;
    void *stored = values + PIECE_ELEMENTS;
    origin_read(origin, piece.first, piece.count, values);
    dtype_from_floats(stored, type, values, (size_t)piece.count);
    backend->ops->upload(backend, to, stored, piece.count * dtype_size(type));
    if (type != DTYPE_F32 && loader->load->on_rounding)
        loader->load->on_rounding(loader->load->context, piece, values);
}

static void load_elements(const WeightLoader *loader, const Origin *origin, const Tensor *tensor, Holding holding) {
    int64_t size = storage_bytes(tensor->storage, 1), first = holding.first / size, total = holding.count / size;
    for (int64_t done = 0; done < total; done += PIECE_ELEMENTS)
        load_piece(loader, origin, (TensorPiece){tensor, first + done, min_i64(PIECE_ELEMENTS, total - done)},
                   holding.to + done * size);
}

static bool load_tensor(const WeightLoader *loader, const Tensor *tensor, Error *error) {
    Holding holding = holding_of(loader, tensor);
    if (holding.count == 0)
        return true;
    Origin origin;
    bool opened = origin_open(loader->load->source, loader->layout, tensor, loader->load->seed, &origin, error);
    if (opened && origin.packed)
        loader->backend->ops->upload(loader->backend, holding.to, origin.packed + holding.first, (size_t)holding.count);
    else if (opened)
        load_elements(loader, &origin, tensor, holding);
    origin_close(&origin);
    return opened;
}

bool weights_load(const Weights *weights, const Layout *layout, Backend *backend, const WeightLoad *load,
                  Error *error) {
    WeightLoader loader = {weights, layout, backend, load, malloc(2 * sizeof(float) * PIECE_ELEMENTS)};
    bool loaded = loader.staging || fail_memory(error);
    for (int i = 0; loaded && i < layout->tensor_count; i++) {
        pulse_set_progress(i, layout->tensor_count, "tensors");
        loaded = load_tensor(&loader, &layout->tensors[i], error);
    }
    free(loader.staging);
    return loaded;
}
