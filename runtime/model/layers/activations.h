// The buffers of a forward and backward pass. The same code measures them and lays them out.
// T is the capacity in tokens, and C the model's width.
#pragma once

#include "runtime/model/layers/batch.h"

enum { MAX_BLOCK_BUFFERS = 44, MAX_SCRATCH_BUFFERS = 8 };

typedef enum {
    PASS_FORWARD_ONLY,
    PASS_TRAINING,
    PASS_RECOMPUTING, // training that keeps only each block's input, and runs the block again for backward
} PassKind;

typedef struct {
    PassKind kind;
    int tokens;    // T
    int head_rows; // target positions per slice of the head
    // Only in a forward pass that generates: how many sequences it has caches for, and the most tokens of each.
    int slots, context;
} PassShape;

typedef enum {
    LIFETIME_FORWARD,     // backward does not read it, and may use it as scratch
    LIFETIME_SAVED,       // backward reads it, or recomputes it
    LIFETIME_BLOCK_INPUT, // recomputation starts from it
    LIFETIME_SCRATCH,     // one sublayer's backward writes and reads it
    LIFETIME_PASS,        // other stages read it, or a stage that is never recomputed
    LIFETIME_GRADIENT,    // several stages add to it, from zero at the start of backward
} Lifetime;

// A buffer of [T, width] that a layer has asked for. One that need not outlast its block has no memory of its own: it
// shares that of its slot with a buffer of every other block. Scratch shares with every other sublayer likewise.
typedef struct {
    int width;
    bool is_fp32; // or else of the compute type
    Lifetime lifetime;
    int layer, slot;
    bool only_for_sharing; // a pass that shares no prefixes has no memory for it
} BufferRequest;

// A place in BufferTable.requests and Activations.buffers.
typedef int BufferId;
enum { NO_BUFFER = 0 };

// What one stage makes for later ones, and where those add up its gradient.
typedef struct {
    BufferId values, gradient;
} SharedBuffer;

// What a layer keeps of each sequence from one pass to the next, while it generates.
typedef struct {
    int64_t width;
    bool is_fp32;
    bool per_position; // it has a row for each position that is still seen, and not just one
    int window;
} CacheRequest;

// A place in BufferTable.caches and Activations.caches.
typedef int CacheId;
enum { MAX_CACHES = 2 * MODEL_MAX_LAYERS };

// The rows of a cache that has one for each position.
static inline int cache_capacity(PassShape shape, int window) {
    return (int)round_up(window ? min_i64(shape.context, (int64_t)window - 1 + shape.tokens) : shape.context,
                         CACHE_PAGE);
}

typedef struct {
    BufferRequest *requests; // the first stands for NO_BUFFER
    int count;
    int widest_input; // of a linear layer
    CacheRequest *caches;
    int cache_count;
} BufferTable;

typedef struct {
    PassShape shape;
    BatchUse use;
    void *batch; // for batch_upload
    void *buffers[1 + (MODEL_MAX_LAYERS + 1) * MAX_BLOCK_BUFFERS];
    void *caches[MAX_CACHES];
    void *branch;                // [T, C] what is about to join the residual stream, or has just left a norm
    void *d_residual, *d_branch; // [T, C]
    void *d_low_rank;            // [T, r]
    void *dropped;               // [T, widest_input] an adapter's input after dropout, or that one's gradient
    void *expanded;              // a packed matrix, for one product

    void *logits;          // [head_rows, padded outputs]
    float *losses;         // [T] by target
    int32_t *predicted;    // [T] by target
    float *target_weights; // [T] in the loss
} Activations;

// Lays the buffers out from `memory` on, and returns their size in bytes. With NULL it only measures.
size_t activations_place(Activations *activations, const Layout *layout, const BufferTable *table, DType dtype,
                         PassShape shape, BatchUse use, void *memory);
