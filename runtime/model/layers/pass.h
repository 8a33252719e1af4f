// One micro-batch going through a model: what the pieces of the forward and backward passes share.
#pragma once

#include "runtime/model/layers/activations.h"
#include "runtime/model/layers/batch.h"
#include "runtime/model/weights/weights.h"

typedef struct {
    Backend *backend;
    const Layout *layout;
    const struct Pooler *pooler; // NULL if the head has none
    const Weights *weights;
    const Activations *activations;
    float *const *rope_angles; // a table in device memory for each of the config's ropes
    MicroBatch batch; // may be empty: the pass then computes nothing, and only acquires stages as any other does
} Pass;

// Completes a dropout with the batch's keys. A batch without keys turns it off.
static inline Dropout pass_dropout(const Pass *pass, Dropout dropout) {
    const uint64_t *keys = pass->batch.dropout_keys;
    return (Dropout){keys ? dropout.probability : 0, dropout.site, keys};
}

// The pass as if its targets were its only tokens.
static inline Pass pass_over_targets(const Pass *pass) {
    Pass narrow = *pass;
    narrow.batch = (MicroBatch){
        .tokens = pass->batch.targets, .dropout_keys = pass->batch.target_keys, .is_thin = pass->batch.is_thin};
    return narrow;
}

static inline bool pass_generates(const Pass *pass) {
    return pass->batch.slots != NULL;
}

static inline Pieces pass_pieces(const Pass *pass) {
    const MicroBatch *batch = &pass->batch;
    return (Pieces){batch->starts,   batch->slots,   batch->positions, batch->tokens,
                    batch->examples, batch->longest, batch->furthest};
}

static inline void pass_multiply(const Pass *pass, const Matmul *op) {
    (pass->batch.is_thin ? pass->backend->ops->thin_matmul : pass->backend->ops->matmul)(pass->backend, op);
}

// NULL for NO_BUFFER.
static inline void *pass_buffer(const Pass *pass, BufferId id) {
    return pass->activations->buffers[id];
}

// Where an element is in a matrix of the compute type, and where a column begins in such a buffer.
static inline void *pass_offset(const Pass *pass, const void *matrix, int64_t element) {
    return (char *)matrix + element * dtype_size(pass->backend->dtype);
}

static inline void *pass_columns(const Pass *pass, BufferId id, int column) {
    return pass_offset(pass, pass_buffer(pass, id), column);
}

// In the compute type, unless it is packed. NULL for a NULL tensor. The pass must hold the tensor's stage.
static inline const void *pass_values(const Pass *pass, const Tensor *tensor) {
    return weights_values(pass->weights, tensor);
}

// Adds a tensor's rows, padding included, to a packed matrix. Returns whether it needs to be read as one.
static inline bool pass_pack(const Pass *pass, const Tensor *tensor, PackedMatrix *matrix) {
    bool turns = pass->layout->input_major && storage_is_nf4(tensor->storage);
    matrix->columns = turns ? tensor->rows : tensor->columns;
    matrix->parts[matrix->part_count++] = (PackedPart){weights_values(pass->weights, tensor), tensor->storage,
                                                       turns ? tensor->columns : tensor_padded_rows(tensor)};
    return tensor->storage != (Storage)pass->backend->dtype;
}

// The tensor as a packed matrix in `room`, or NULL if it is in the compute type.
static inline const PackedMatrix *pass_packed(const Pass *pass, const Tensor *tensor, PackedMatrix *room) {
    room->part_count = 0;
    return pass_pack(pass, tensor, room) ? room : NULL;
}

// NULL for a NULL or frozen tensor. The pass must hold the tensor's stage.
static inline float *pass_grads(const Pass *pass, const Tensor *tensor) {
    return weights_grads(pass->weights, tensor);
}

static inline void pass_zero(const Pass *pass, void *buffer, int width) {
    pass->backend->ops->zero(pass->backend, buffer,
                             (size_t)pass->batch.tokens * width * dtype_size(pass->backend->dtype));
}

// Runs an operation that takes a descriptor: RUN(pass, norm, Norm, .rows = 1, ...).
#define RUN(pass, operation, Descriptor, ...)                                                                          \
    (pass)->backend->ops->operation((pass)->backend, &(Descriptor){__VA_ARGS__})

// to = scale * from, and to += scale * from, for matrices of [T, width].
static inline void pass_scale(const Pass *pass, void *to, const void *from, int width, float scale) {
    RUN(pass, copy_columns, CopyColumns, .to = to, .from = from, .scale = scale, .rows = pass->batch.tokens, .runs = 1,
        .width = width, .to_stride = width, .from_stride = width);
}

static inline void pass_add(const Pass *pass, void *to, const void *from, int width, float scale) {
    RUN(pass, copy_columns, CopyColumns, .to = to, .from = from, .scale = scale, .accumulate = true,
        .rows = pass->batch.tokens, .runs = 1, .width = width, .to_stride = width, .from_stride = width);
}

// Drops elements of a matrix of [T, C] in place.
static inline void pass_drop(const Pass *pass, void *values, Dropout dropout) {
    dropout = pass_dropout(pass, dropout);
    if (dropout.probability > 0)
        RUN(pass, dropout, ApplyDropout, .out = values, .in = values, .rows = pass->batch.tokens,
            .width = pass->layout->config.width, .dropout = dropout);
}

// Runs a copy in the other direction.
static inline void pass_copy_back(const Pass *pass, CopyColumns copy, bool accumulate) {
    RUN(pass, copy_columns, CopyColumns, .to = (void *)copy.from, .from = copy.to, .scale = 1, .accumulate = accumulate,
        .rows = copy.rows, .runs = copy.runs, .width = copy.width, .to_stride = copy.from_stride,
        .to_step = copy.from_step, .from_stride = copy.to_stride, .from_step = copy.to_step);
}
