#include "runtime/model/layers/activations.h"

#include "runtime/device/arena.h"

enum { SLOTS = MAX_BLOCK_BUFFERS + MAX_SCRATCH_BUFFERS };

// The last block needs nothing of its own, since nothing overwrites its slots before backward has read them.
static bool outlasts_its_block(const BufferRequest *request, PassKind kind, int layers) {
    if (request->lifetime == LIFETIME_PASS || request->lifetime == LIFETIME_GRADIENT)
        return true;
    return request->layer < layers - 1 && ((request->lifetime == LIFETIME_SAVED && kind == PASS_TRAINING) ||
                                           (request->lifetime == LIFETIME_BLOCK_INPUT && kind != PASS_FORWARD_ONLY));
}

static int slot_of(const BufferRequest *request) {
    return request->lifetime == LIFETIME_SCRATCH ? MAX_BLOCK_BUFFERS + request->slot : request->slot;
}

static int64_t bytes_of(const BufferRequest *request, DType dtype, const Activations *activations) {
    PassShape shape = activations->shape;
    bool only_for_backward = request->lifetime == LIFETIME_SCRATCH || request->lifetime == LIFETIME_GRADIENT;
    if ((only_for_backward && shape.kind == PASS_FORWARD_ONLY) ||
        (request->only_for_sharing && !activations->use.shares))
        return 0;
    return (int64_t)shape.tokens * request->width * (int64_t)dtype_size(request->is_fp32 ? DTYPE_F32 : dtype);
}

static void place_requests(Activations *activations, const BufferTable *table, int layers, DType dtype, Arena *arena) {
    PassShape shape = activations->shape;
    int64_t slot_bytes[SLOTS] = {0};
    for (BufferId id = 1; id < table->count; id++) {
        const BufferRequest *request = &table->requests[id];
        if (!outlasts_its_block(request, shape.kind, layers))
            slot_bytes[slot_of(request)] = max_i64(slot_bytes[slot_of(request)], bytes_of(request, dtype, activations));
    }
    void *slots[SLOTS];
    for (int slot = 0; slot < SLOTS; slot++)
        slots[slot] = slot_bytes[slot] ? arena_take(arena, (size_t)slot_bytes[slot]) : NULL;
    for (BufferId id = 1; id < table->count; id++) {
        const BufferRequest *request = &table->requests[id];
        activations->buffers[id] = outlasts_its_block(request, shape.kind, layers)
                                       ? arena_take(arena, (size_t)bytes_of(request, dtype, activations))
                                       : slots[slot_of(request)];
    }
}

static void place_caches(Activations *activations, const BufferTable *table, DType dtype, Arena *arena) {
    PassShape shape = activations->shape;
    for (CacheId id = 0; id < table->cache_count; id++) {
        const CacheRequest *request = &table->caches[id];
        size_t rows = (size_t)shape.slots * (request->per_position ? cache_capacity(shape, request->window) : 1);
        activations->caches[id] =
            arena_take(arena, rows * request->width * dtype_size(request->is_fp32 ? DTYPE_F32 : dtype));
    }
}

size_t activations_place(Activations *activations, const Layout *layout, const BufferTable *table, DType dtype,
                         PassShape shape, BatchUse use, void *memory) {
    Arena arena = {.memory = memory};
    size_t column = (size_t)shape.tokens * dtype_size(dtype), width = (size_t)layout->config.width;
    *activations = (Activations){.shape = shape, .use = use, .batch = arena_take(&arena, batch_bytes(shape.tokens))};
    place_requests(activations, table, layout->config.layer_count, dtype, &arena);
    place_caches(activations, table, dtype, &arena);
    activations->branch = arena_take(&arena, column * width);
    activations->expanded = arena_take(&arena, (size_t)layout->expanded_bytes);

    size_t head_column = (size_t)shape.head_rows * dtype_size(dtype);
    activations->logits = arena_take(&arena, head_column * tensor_padded_rows(layout->head));
    activations->losses = arena_take(&arena, shape.tokens * sizeof(float));
    activations->predicted = arena_take(&arena, shape.tokens * sizeof(int32_t));
    if (shape.kind == PASS_FORWARD_ONLY)
        return arena.used;

    activations->target_weights = arena_take(&arena, shape.tokens * sizeof(float));
    activations->d_residual = arena_take(&arena, column * width);
    activations->d_branch = arena_take(&arena, column * width);
    if (layout->has_lora)
        activations->d_low_rank = arena_take(&arena, column * layout->lora_rank);
    if (layout->lora_dropout > 0)
        activations->dropped = arena_take(&arena, column * table->widest_input);
    return arena.used;
}
