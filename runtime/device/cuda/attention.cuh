// How both kinds of attention kernel divide their work.
//
// A block owns a tile of one example's tokens for one head, and streams the tokens that they interact with past it.
// Forward, and for the queries' gradient, it owns queries and streams keys. For the gradients of keys and values it
// owns those and streams the queries of every head in the group. So each result is written by one block, with no
// atomics.
#pragma once

#include "runtime/device/cuda/device.cuh"

// Positions count from the start of the example.
struct Work {
    int head;
    int start, length; // the example's rows
    int first, end;    // the positions owned; none if first >= end
};

static inline unsigned attention_blocks(const Attention *op, int tile, int heads) {
    return tile_slots(op->rows, op->examples, tile) * heads;
}

// Late queries and early keys have the most to do, so they go first.
template <int TILE> static DEVICE Work find_work(const Attention &op, int heads, bool late_first) {
    auto [example, tile] = find_tile<TILE>(op.starts, op.examples, blockIdx.x / heads);
    int start = op.starts[example], length = op.starts[example + 1] - start;
    int tiles = (length + TILE - 1) / TILE;
    int first = (late_first && tile < tiles ? tiles - 1 - tile : tile) * TILE;
    return {int(blockIdx.x % heads), start, length, first, min(first + TILE, length)};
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

    // The keys that the queries of `work` see, and the queries that see its keys.
    DEVICE int first_key(const Work &work) const {
        return max(0, work.first - reach + 1);
    }
    DEVICE int end_key(const Work &work) const {
        return vantage(work.end - 1) + 1;
    }
    DEVICE int first_query(const Work &work) const {
        return max(0, work.first - least_vantage);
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

static DEVICE HeadView view_of(const Work &work, int head, int heads, int size) {
    return {(int64_t(work.start) * heads + head) * size, heads * size};
}

// In qkv and its gradient.
static DEVICE HeadView queries_of(const Attention &op, const Work &work, int head) {
    return view_of(work, head, op.heads.query + 2 * op.heads.key_value, op.heads.size);
}

static DEVICE HeadView keys_of(const Attention &op, const Work &work, int key_head) {
    return queries_of(op, work, op.heads.query + key_head);
}

static DEVICE HeadView values_of(const Attention &op, const Work &work, int key_head) {
    return keys_of(op, work, op.heads.key_value + key_head);
}

// In the output and its gradient.
static DEVICE HeadView outputs_of(const Attention &op, const Work &work, int head) {
    return view_of(work, head, op.heads.query, op.heads.size);
}

// In log_sum_exp and row_dots.
static DEVICE HeadView statistics_of(const Attention &op, const Work &work, int head) {
    return view_of(work, head, op.heads.query, 1);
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
    return needed ? dropout_row(op.dropout.keys[work.start + position], op.dropout.site, head) : 0;
}

// The dot is left to the caller. Past the example's end, the facts make every probability 0.
static DEVICE QueryFacts facts_of(const Attention &op, const Work &work, int head, int position) {
    if (position >= work.length)
        return {INFINITY, 0, 0};
    float log_sum_exp = op.log_sum_exp[statistics_of(op, work, head).at(position)];
    return {log_sum_exp * LOG2_E, 0, dropout_row_of(op, work, head, position)};
}
