// How both kinds of attention kernel divide their work.
//
// A block owns a tile of one example's tokens for one head, and streams the tokens that they interact with past it.
// Forward, and for the queries' gradient, it owns queries and streams keys. For the gradients of keys and values it
// owns those and streams the queries of every head in the group. So each result is written by one block, with no
// atomics.
#pragma once

#include "runtime/device/cuda/device.cuh"

// Where the keys and values are: in qkv, or with whole examples in an array of their own. The host settles which, so
// that the choice costs a kernel no register.
struct KeysValues {
    const void *array;
    void *gradients;       // shaped like `array`; only for the backward pass
    const int32_t *starts; // of each example's tokens
    int tokens;
    int before; // a row is this many other heads, then the key heads, then the value heads
};

static inline KeysValues keys_values_of(const Attention *op, void *d_qkv = nullptr, void *d_keys_values = nullptr) {
    if (op->whole.keys_values)
        return {op->whole.keys_values, d_keys_values, op->whole.starts, op->whole.tokens, 0};
    return {op->qkv, d_qkv, op->starts, op->rows, op->heads.query};
}

// Positions count from the start of the whole example.
struct Work {
    int head;
    int row_origin, token_origin; // position p is row row_origin + p, and token token_origin + p of KeysValues
    int shared, length;           // only the positions shared .. length have rows
    int first, end;               // the positions owned; none if first >= end
};

static inline unsigned query_blocks(const Attention *op, int tile) {
    return tile_slots(op->rows, op->examples, tile) * op->heads.query;
}

static inline unsigned key_blocks(const Attention *op, int tile, int heads) {
    return tile_slots(keys_values_of(op).tokens, op->examples, tile) * heads;
}

// Owns nothing yet.
static DEVICE Work work_in_example(const Attention &op, const KeysValues &keys_values, int example, int heads) {
    int token_origin = keys_values.starts[example], length = keys_values.starts[example + 1] - token_origin;
    int row_origin = op.starts[example + 1] - length;
    return {int(blockIdx.x % heads), row_origin, token_origin, op.starts[example] - row_origin, length, 0, 0};
}

// Tiles of queries start at the example's first row. Late ones have the most to do, so they go first.
template <int TILE> static DEVICE Work find_queries(const Attention &op, const KeysValues &keys_values) {
    auto [example, tile] = find_tile<TILE>(op.starts, op.examples, blockIdx.x / op.heads.query);
    Work work = work_in_example(op, keys_values, example, op.heads.query);
    int tiles = (work.length - work.shared + TILE - 1) / TILE;
    work.first = work.shared + (tile < tiles ? tiles - 1 - tile : tile) * TILE;
    work.end = min(work.first + TILE, work.length);
    return work;
}

// Among keys, the early ones have the most to do.
template <int TILE> static DEVICE Work find_keys(const Attention &op, const KeysValues &keys_values, int heads) {
    auto [example, tile] = find_tile<TILE>(keys_values.starts, op.examples, blockIdx.x / heads);
    Work work = work_in_example(op, keys_values, example, heads);
    work.first = tile * TILE;
    work.end = min(work.first + TILE, work.length);
    return work;
}

// Which keys a query sees. It always looks back: from its own position, or to see both ways, from the example's last.
struct Sight {
    int reach;         // in positions, counting the one that it looks from
    int least_vantage; // 0, or the last position. With a flag in its place, some kernels spill

    DEVICE int vantage(int query) const {
        return max(query, least_vantage);
    }
    DEVICE bool sees(int query, int key) const {
        return unsigned(vantage(query) - key) < unsigned(reach);
    }

    // The keys that the queries of `work` see, and the queries that see its keys. Under a window, keys that have no
    // rows may be seen by none.
    DEVICE int first_key(const Work &work) const {
        return max(0, work.first - reach + 1);
    }
    DEVICE int end_key(const Work &work) const {
        return vantage(work.end - 1) + 1;
    }
    DEVICE int first_query(const Work &work) const {
        return max(work.shared, work.first - least_vantage);
    }
    DEVICE int end_query(const Work &work) const {
        return min(work.length, work.end - 1 + reach);
    }
};

static DEVICE Sight sight_of(const Attention &op, const Work &work) {
    return {op.window > 0 ? min(op.window, work.length) : work.length, op.bidirectional ? work.length - 1 : 0};
}

// One head's vectors in an example: element d of position p has the index first + p * stride + d.
struct HeadView {
    int64_t first;
    int stride;

    DEVICE int64_t at(int position, int column = 0) const {
        return first + int64_t(position) * stride + column;
    }
};

static DEVICE HeadView view_of(int origin, int head, int heads, int size) {
    return {(int64_t(origin) * heads + head) * size, heads * size};
}

// In qkv and its gradient.
static DEVICE HeadView queries_of(const Attention &op, const Work &work, int head) {
    return view_of(work.row_origin, head, op.heads.query + 2 * op.heads.key_value, op.heads.size);
}

// In KeysValues.
static DEVICE HeadView keys_of(const Attention &op, const KeysValues &in, const Work &work, int key_head) {
    return view_of(work.token_origin, in.before + key_head, in.before + 2 * op.heads.key_value, op.heads.size);
}

static DEVICE HeadView values_of(const Attention &op, const KeysValues &in, const Work &work, int key_head) {
    return keys_of(op, in, work, op.heads.key_value + key_head);
}

// In the output and its gradient.
static DEVICE HeadView outputs_of(const Attention &op, const Work &work, int head) {
    return view_of(work.row_origin, head, op.heads.query, op.heads.size);
}

// In log_sum_exp and row_dots.
static DEVICE HeadView statistics_of(const Attention &op, const Work &work, int head) {
    return view_of(work.row_origin, head, op.heads.query, 1);
}

static DEVICE int group_size(const Attention &op) {
    return op.heads.query / op.heads.key_value;
}

// What a kernel needs to know of a query besides its vectors.
struct alignas(16) QueryFacts {
    float log2_sum; // log_sum_exp in base 2
    float dot;      // of the output and its gradient
    uint64_t dropout_row;
};

static DEVICE uint64_t dropout_row_of(const Attention &op, const Work &work, int head, int position) {
    bool needed = op.dropout.probability > 0 && position < work.length;
    return needed ? dropout_row(op.dropout.keys[work.row_origin + position], op.dropout.site, head) : 0;
}

// The dot is left to the caller. Past the example's end, the facts make every probability 0.
static DEVICE QueryFacts facts_of(const Attention &op, const Work &work, int head, int position) {
    if (position >= work.length)
        return {INFINITY, 0, 0};
    float log_sum_exp = op.log_sum_exp[statistics_of(op, work, head).at(position)];
    return {log_sum_exp * LOG2_E, 0, dropout_row_of(op, work, head, position)};
}
