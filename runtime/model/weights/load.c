#include "runtime/model/weights/load.h"

#include <stdlib.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/pulse.h"

enum { PIECE_ELEMENTS = 1 << 19 };

typedef struct {
    const Weights *weights;
    Backend *backend;
    const WeightLoad *load;
    float *staging; // [2 * PIECE_ELEMENTS]
    int64_t shared_pieces;
} WeightLoader;

static bool is_own_turn(WeightLoader *loader, const Tensor *tensor) {
    const WeightLoad *load = loader->load;
    return tensor->trainable || load->sharers == 0 || loader->shared_pieces++ % load->sharers == load->sharer;
}

static void load_piece(const WeightLoader *loader, const Origin *origin, TensorPiece piece) {
    Backend *backend = loader->backend;
    DType storage = piece.tensor->storage;
    void *to = (char *)weights_values(loader->weights, piece.tensor) + piece.first * dtype_size(storage);
    if (backend->host_memory && storage == DTYPE_F32) {
        origin_read(origin, piece.first, piece.count, to);
        return;
    }
    float *values = loader->staging;
    void *stored = values + PIECE_ELEMENTS;
    origin_read(origin, piece.first, piece.count, values);
    dtype_from_floats(stored, storage, values, (size_t)piece.count);
    backend->ops->upload(backend, to, stored, piece.count * dtype_size(storage));
    if (storage != DTYPE_F32 && loader->load->on_rounding)
        loader->load->on_rounding(loader->load->context, piece, values);
}

static bool load_tensor(WeightLoader *loader, const Layout *layout, const Tensor *tensor, Error *error) {
    Origin origin;
    bool opened = origin_open(loader->load->source, layout, tensor, loader->load->seed, &origin, error);
    for (int64_t first = 0, total = tensor_elements(tensor); opened && first < total; first += PIECE_ELEMENTS)
        if (is_own_turn(loader, tensor))
            load_piece(loader, &origin, (TensorPiece){tensor, first, min_i64(PIECE_ELEMENTS, total - first)});
    origin_close(&origin);
    return opened;
}

bool weights_load(const Weights *weights, const Layout *layout, Backend *backend, const WeightLoad *load,
                  Error *error) {
    WeightLoader loader = {weights, backend, load, .staging = malloc(2 * sizeof(float) * PIECE_ELEMENTS)};
    bool loaded = loader.staging || fail_memory(error);
    for (int i = 0; loaded && i < layout->tensor_count; i++) {
        pulse_set_progress(i, layout->tensor_count, "tensors");
        loaded = load_tensor(&loader, layout, &layout->tensors[i], error);
    }
    free(loader.staging);
    return loaded;
}
