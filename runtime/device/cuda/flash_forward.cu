// Attention on tensor cores, forward. Scores exist only in registers, under a running softmax.
#include "runtime/device/cuda/flash.cuh"

template <class T, int SIZE> struct ForwardTiles {
    // Two bands of 16 queries to a warp halve its reads of shared memory, if their results fit in its registers. KEYS
    // is what the registers then allow, or with one band, what leaves room for a second block on the larger GPUs.
    static constexpr int BANDS = SIZE <= 128 ? 2 : 1, WARP_ROWS = 16 * BANDS, OWNED = FLASH_WARPS * WARP_ROWS,
                         KEYS = SIZE == 64 ? 64 : 32;
    Tile<T, OWNED, SIZE> queries;
    KeyStream<T, KEYS, SIZE> stream;
    uint64_t dropout_rows[FLASH_THREADS]; // a thread fills in one, whether or not the block owns so many
};

// The state of a lane's rows. `total` is only this lane's part of the sum.
template <int BANDS, int SIZE> struct RunningSoftmax {
    Fragments<BANDS, SIZE> out;
    float peak[2 * BANDS], total[2 * BANDS];

    // Turns scores into weights relative to the highest score so far, and shrinks earlier results to match.
    template <int KEYS> DEVICE void absorb(Fragments<BANDS, KEYS> &scores, float log2_scale) {
#pragma unroll
        for (int r = 0; r < out.LANE_ROWS; r++) {
            float higher = peak[r];
            scores.each_in_row(r, [&](float score, int) { higher = fmaxf(higher, score); });
            higher = reduce_lanes<4>(higher, Larger());
            // Under a window, a row may not have met its first key yet.
            float shift = higher == -INFINITY ? 0 : higher;
            float shrink = fast_exp2((peak[r] - shift) * log2_scale), offset = shift * log2_scale;
            peak[r] = higher;
            total[r] *= shrink;
            out.each_in_row(r, [&](float &element, int) { element *= shrink; });
            scores.each_in_row(r, [&](float &score, int) {
                score = fast_exp2(score * log2_scale - offset);
                total[r] += score;
            });
        }
    }
};

template <class T, int SIZE>
static __global__ __launch_bounds__(FLASH_THREADS) void flash_forward(Attention op, KeysValues keys_values,
                                                                      DropoutMask mask) {
#if HAS_FLASH_INSTRUCTIONS
    using Tiles = ForwardTiles<T, SIZE>;
    Tiles &tiles = *shared_memory<Tiles>();
    Work work = find_queries<Tiles::OWNED>(op, keys_values);
    if (work.first >= work.end)
        return;
    Sight sight = sight_of(op, work);
    int first_row = threadIdx.x / WARP * Tiles::WARP_ROWS;
    int first_query = work.first + first_row, key_head = work.head / group_size(op);
    tiles.queries.start_loading(op.qkv, queries_of(op, work, work.head), work.first, work.length, op.heads.size);
    static_assert(Tiles::OWNED <= FLASH_THREADS);
    tiles.dropout_rows[threadIdx.x] = dropout_row_of(op, work, work.head, work.first + threadIdx.x);

    RunningSoftmax<Tiles::BANDS, SIZE> softmax = {};
    for (float &peak : softmax.peak)
        peak = -INFINITY;
    auto find_weights = [&](const auto &keys, int first_key, Overlap overlap) {
        auto scores = tiles.queries.template dots<Tiles::BANDS>(first_row, keys);
        if (overlap == Overlap::PART)
            scores.mask(-INFINITY, [&](int row, int key) { return sight.sees(first_query + row, first_key + key); });
        softmax.absorb(scores, op.scale * LOG2_E);
        if (op.dropout.probability > 0) {
#pragma unroll
            for (int r = 0; r < scores.LANE_ROWS; r++) {
                uint64_t row = tiles.dropout_rows[first_row + scores.row(r)];
                scores.each_in_row(r, [&](float &weight, int c) {
                    weight = dropout_keeps(row, first_key + scores.column(c), mask.threshold) ? weight : 0;
                });
            }
        }
        return scores;
    };
    auto add_values = [&](const auto &values, int, Overlap, const auto &weights) {
        values.add_weighted(softmax.out, weights);
    };
    tiles.stream.template each<Tiles::WARP_ROWS>(op, work, keys_values.array, keys_of(op, keys_values, work, key_head),
                                                 values_of(op, keys_values, work, key_head), find_weights, add_values);
    if (first_query >= work.end)
        return;

#pragma unroll
    for (int r = 0; r < softmax.out.LANE_ROWS; r++) {
        float total = reduce_lanes<4>(softmax.total[r], Add()), factor = mask.scale * fast_reciprocal(total);
        softmax.out.each_in_row(r, [&](float &element, int) { element *= factor; });
        int query = first_query + softmax.out.row(r);
        if (query < work.end && threadIdx.x % 4 == 0)
            op.log_sum_exp[statistics_of(op, work, work.head).at(query)] = softmax.peak[r] * op.scale + logf(total);
    }
    tiles.queries.write_out(op.out, outputs_of(op, work, work.head), work, op.heads.size, first_row, softmax.out, 1);
#endif
}

bool flash_supports_heads(DType dtype, Heads heads) {
    return dtype != DTYPE_F32 && heads.size % CHUNK == 0 && heads.size <= 256;
}

// The highest score is found before scaling, so the scale must keep the order.
bool flash_supports(DType dtype, const Attention *op) {
    return flash_supports_heads(dtype, op->heads) && op->scale > 0 &&
           are_aligned({op->out, op->qkv, op->whole.keys_values});
}

void launch_flash_attention(const Launcher *on, const Attention *op) {
    with_flash_shape(on, op->heads.size, [&](auto element, auto padded) {
        using T = decltype(element);
        constexpr int SIZE = decltype(padded)::value;
        using Tiles = ForwardTiles<T, SIZE>;
        launch(on, flash_forward<T, SIZE>, query_blocks(op, Tiles::OWNED), FLASH_THREADS,
               shared_bytes_of<Tiles, SIZE>(), *op, keys_values_of(op), DropoutMask(op->dropout));
    });
}
