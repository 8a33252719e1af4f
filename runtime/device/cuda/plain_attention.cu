// Attention without tensor cores: for fp32, for capability 7.5, for unusual heads, and as the start-up reference.
//
// Tiles are held in shared memory as floats. A warp owns ROWS tokens, and 32 are streamed at a time. To take dot
// products a lane stands for a streamed token; to add up weighted vectors it stands for every 32nd column.
#include "runtime/device/cuda/attention.cuh"

constexpr int WARPS = 4, THREADS = WARPS * WARP;

// A head's vectors from the position `first` on, of which those before `length` exist.
struct Source {
    DType type;
    const void *array;
    HeadView view;
    int first, length, size;

    // Only the columns from `column` on, and at most `most` of them.
    DEVICE Source columns(int column, int most) const {
        return {type, array, {view.first + column, view.stride}, first, length, min(size - column, most)};
    }
};

// For heads of up to 32 * COLUMNS elements.
template <int COLUMNS> struct PlainTiles {
    static constexpr int ROWS = COLUMNS <= 8 ? 16 / COLUMNS : 2, OWNED = WARPS * ROWS;
    // The largest heads are streamed in pieces of columns, since 32 whole vectors do not fit on every GPU.
    static constexpr int PIECES = COLUMNS <= 8 ? 1 : 4, PIECE_COLUMNS = COLUMNS / PIECES, PIECE = WARP * PIECE_COLUMNS;
    // Added to a multiple of 32, so that lanes reading 16 bytes from different rows use different banks.
    static constexpr int PADDING = 4;
    using PerRow = float[ROWS];
    using Vectors = float[ROWS][COLUMNS];

    alignas(16) float own[2][OWNED][WARP * COLUMNS + PADDING];
    alignas(16) float streamed[WARP][PIECE + PADDING];
    alignas(16) float weights[WARPS][WARP][ROWS];
    QueryFacts facts[OWNED]; // when the block owns queries

    // Rows past the example's end, and columns up to the next multiple of four, are zero.
    template <int COUNT, int STRIDE> static DEVICE void load(float (&tile)[COUNT][STRIDE], const Source &from) {
#pragma unroll 1
        for (int column = threadIdx.x % WARP; column < (from.size + 3) / 4 * 4; column += WARP) {
            int row = threadIdx.x / WARP, present_rows = column < from.size ? from.length - from.first - row : 0;
            int64_t index = from.view.at(from.first + row, column);
            with_single(from.type, [&](auto single) {
#pragma unroll
                for (int done = 0; done < COUNT; done += WARPS)
                    tile[row + done][column] =
                        done < present_rows ? single.load(from.array, index + done * from.view.stride)[0] : 0;
            });
        }
    }

    DEVICE void replace_streamed(const Source &from) {
        __syncthreads();
        load(streamed, from);
        __syncthreads();
    }

    // The result serves `dots` and `add_weighted` until the next call. Whole vectors are loaded here, once for both.
    DEVICE Source stream(const Source &from) {
        if constexpr (PIECES == 1)
            replace_streamed(from);
        return from;
    }

    // Calls action(piece, its size) with each piece in `streamed` in turn.
    template <class Action> DEVICE void each_piece(const Source &from, Action action) {
        if constexpr (PIECES == 1) {
            action(0, from.size);
        } else {
#pragma unroll
            for (int piece = 0; piece < PIECES; piece++)
                if (Source part = from.columns(piece * PIECE, PIECE); part.size > 0) {
                    replace_streamed(part);
                    action(piece, part.size);
                }
        }
    }

    // Of this lane's streamed vector with each of the warp's own in own[which].
    DEVICE void dots(PerRow &result, int which, const Source &from) {
        using Four = Pack<float, 4>;
        for (float &total : result)
            total = 0;
        each_piece(from, [&](int piece, int size) {
#pragma unroll 1
            for (int column = 0; column < size; column += 4) {
                auto other = Four::load(streamed[threadIdx.x % WARP], column);
                for (int row = 0; row < ROWS; row++) {
                    auto mine = Four::load(own[which][owned(row)], piece * PIECE + column);
                    for (int i = 0; i < 4; i++)
                        result[row] += mine[i] * other[i];
                }
            }
        });
    }

    // totals[row] += the streamed vectors, each times its lane's weight[row]. At most once for each `stream`.
    DEVICE void add_weighted(Vectors &totals, const PerRow &weight, const Source &from) {
        int lane = threadIdx.x % WARP;
        auto &table = weights[threadIdx.x / WARP];
        each_piece(from, [&](int piece, int size) {
            for (int row = 0; row < ROWS; row++)
                table[lane][row] = weight[row];
            __syncwarp();
            if (lane >= size)
                return;
#pragma unroll 2
            for (int token = 0; token < WARP; token++) {
                auto factors = Pack<float, ROWS>::load(table[token], 0);
                for (int i = 0; i < PIECE_COLUMNS; i++) {
                    float element = i * WARP + lane < size ? streamed[token][i * WARP + lane] : 0;
                    for (int row = 0; row < ROWS; row++)
                        totals[row][piece * PIECE_COLUMNS + i] += factors[row] * element;
                }
            }
        });
    }

    // Where a warp's row is among the block's.
    static DEVICE int owned(int row) {
        return threadIdx.x / WARP * ROWS + row;
    }

    // Writes the warp's results, times `factor`, by way of its rows of own[0].
    DEVICE void write_out(DType type, void *array, HeadView view, const Work &work, const Vectors &results,
                          float factor, int size) {
        int lane = threadIdx.x % WARP;
        __syncwarp();
        for (int row = 0; row < ROWS; row++)
            for (int i = 0; i < COLUMNS; i++)
                own[0][owned(row)][i * WARP + lane] = results[row][i] * factor;
#pragma unroll 1
        for (int row = owned(0); row < min(owned(ROWS), work.end - work.first); row++)
#pragma unroll 1
            for (int column = lane; column < size; column += WARP)
                store_element(type, array, view.at(work.first + row, column), own[0][row][column]);
    }
};

// The factor that dropout gives a query and key.
static DEVICE float kept(const Attention &op, const DropoutMask &mask, const QueryFacts &facts, int key) {
    return op.dropout.probability > 0 ? mask.apply(1, facts.dropout_row, key) : 1;
}

template <class Tiles>
static __global__ __launch_bounds__(THREADS, 3) void plain_attention(Attention op, KeysValues keys_values, DType type,
                                                                     DropoutMask mask) {
    Tiles &tiles = *shared_memory<Tiles>();
    Work work = find_queries<Tiles::OWNED>(op, keys_values);
    if (work.first >= work.end)
        return;
    Sight sight = sight_of(op, work);
    int size = op.heads.size, key_head = work.head / group_size(op);
    if (threadIdx.x < Tiles::OWNED)
        tiles.facts[threadIdx.x].dropout_row = dropout_row_of(op, work, work.head, work.first + threadIdx.x);
    Tiles::load(tiles.own[0], {type, op.qkv, queries_of(op, work, work.head), work.first, work.length, size});

    typename Tiles::Vectors out = {};
    typename Tiles::PerRow peak, total = {}, weight;
    for (float &highest : peak)
        highest = -INFINITY;
    for (int first_key = sight.first_key(work); first_key < sight.end_key(work); first_key += WARP) {
        int key = first_key + threadIdx.x % WARP;
        Source keys = tiles.stream(
            {type, keys_values.array, keys_of(op, keys_values, work, key_head), first_key, work.length, size});
        tiles.dots(weight, 0, keys);
#pragma unroll
        for (int row = 0; row < Tiles::ROWS; row++) {
            float score = sight.sees(work.first + Tiles::owned(row), key) ? weight[row] * op.scale * LOG2_E : -INFINITY;
            float higher = fmaxf(peak[row], reduce_lanes(score, Larger())), shift = higher == -INFINITY ? 0 : higher;
            float shrink = fast_exp2(peak[row] - shift), share = fast_exp2(score - shift);
            peak[row] = higher;
            total[row] = total[row] * shrink + share;
            for (float &element : out[row])
                element *= shrink;
            weight[row] = share * kept(op, mask, tiles.facts[Tiles::owned(row)], key);
        }
        Source values = tiles.stream(
            {type, keys_values.array, values_of(op, keys_values, work, key_head), first_key, work.length, size});
        tiles.add_weighted(out, weight, values);
    }

#pragma unroll
    for (int row = 0; row < Tiles::ROWS; row++) {
        int query = work.first + Tiles::owned(row);
        float sum = reduce_lanes(total[row], Add()), factor = fast_reciprocal(sum);
        for (float &element : out[row])
            element *= factor;
        if (query < work.end && threadIdx.x % WARP == 0)
            op.log_sum_exp[statistics_of(op, work, work.head).at(query)] = (peak[row] + log2f(sum)) * LN_2;
    }
    tiles.write_out(type, op.out, outputs_of(op, work, work.head), work, out, 1, size);
}

// One query and key in the backward pass.
struct PairGradient {
    float weight;  // of the value in the output, after dropout
    float d_score; // before scaling
};

static DEVICE PairGradient differentiate(const Attention &op, const DropoutMask &mask, const QueryFacts &facts, int key,
                                         float score, float d_weight) {
    float probability = fast_exp2(score * op.scale * LOG2_E - facts.log2_sum), factor = kept(op, mask, facts, key);
    return {probability * factor, probability * (d_weight * factor - facts.dot)};
}

// Also writes `row_dots`, which the next kernel reads.
template <class Tiles>
static __global__ __launch_bounds__(THREADS, 3) void plain_attention_queries(AttentionBackward backward,
                                                                             KeysValues keys_values, DType type,
                                                                             DropoutMask mask) {
    const Attention &op = backward.forward;
    Tiles &tiles = *shared_memory<Tiles>();
    Work work = find_queries<Tiles::OWNED>(op, keys_values);
    if (work.first >= work.end)
        return;
    Sight sight = sight_of(op, work);
    int size = op.heads.size, key_head = work.head / group_size(op);
    int lane = threadIdx.x % WARP;
    HeadView queries = queries_of(op, work, work.head), outputs = outputs_of(op, work, work.head);
    Tiles::load(tiles.own[0], {type, op.qkv, queries, work.first, work.length, size});
    Tiles::load(tiles.own[1], {type, backward.d_out, outputs, work.first, work.length, size});
    if (threadIdx.x < Tiles::OWNED)
        tiles.facts[threadIdx.x] = facts_of(op, work, work.head, work.first + threadIdx.x);
    __syncthreads();

#pragma unroll 1
    for (int row = Tiles::owned(0); row < min(Tiles::owned(Tiles::ROWS), work.end - work.first); row++) {
        float dot = 0;
#pragma unroll 1
        for (int column = lane; column < size; column += WARP)
            dot += tiles.own[1][row][column] * load_element(type, op.out, outputs.at(work.first + row, column));
        dot = reduce_lanes(dot, Add());
        if (lane == 0)
            tiles.facts[row].dot = backward.row_dots[statistics_of(op, work, work.head).at(work.first + row)] = dot;
    }

    typename Tiles::Vectors d_queries = {};
    typename Tiles::PerRow scores, d_weights, d_scores;
    for (int first_key = sight.first_key(work); first_key < sight.end_key(work); first_key += WARP) {
        int key = first_key + lane;
        Source values = tiles.stream(
            {type, keys_values.array, values_of(op, keys_values, work, key_head), first_key, work.length, size});
        tiles.dots(d_weights, 1, values);
        Source keys = tiles.stream(
            {type, keys_values.array, keys_of(op, keys_values, work, key_head), first_key, work.length, size});
        tiles.dots(scores, 0, keys);
#pragma unroll
        for (int row = 0; row < Tiles::ROWS; row++) {
            PairGradient pair =
                differentiate(op, mask, tiles.facts[Tiles::owned(row)], key, scores[row], d_weights[row]);
            d_scores[row] = sight.sees(work.first + Tiles::owned(row), key) ? pair.d_score : 0;
        }
        tiles.add_weighted(d_queries, d_scores, keys);
    }
    tiles.write_out(type, backward.d_qkv, queries, work, d_queries, op.scale, size);
}

template <class Tiles>
static __global__ __launch_bounds__(THREADS, 3) void plain_attention_keys(AttentionBackward backward,
                                                                          KeysValues keys_values, DType type,
                                                                          DropoutMask mask) {
    const Attention &op = backward.forward;
    Tiles &tiles = *shared_memory<Tiles>();
    Work work = find_keys<Tiles::OWNED>(op, keys_values, op.heads.key_value);
    if (work.first >= work.end)
        return;
    Sight sight = sight_of(op, work);
    int size = op.heads.size, group = group_size(op);
    HeadView keys = keys_of(op, keys_values, work, work.head), values = values_of(op, keys_values, work, work.head);
    Tiles::load(tiles.own[0], {type, keys_values.array, keys, work.first, work.length, size});
    Tiles::load(tiles.own[1], {type, keys_values.array, values, work.first, work.length, size});
    __syncthreads(); // if no query sees these keys, nothing else comes between the loads and `write_out`

    typename Tiles::Vectors d_keys = {}, d_values = {};
    typename Tiles::PerRow scores, d_weights, weights, d_scores;
    int end_query = sight.end_query(work);
    for (int head = work.head * group; head < (work.head + 1) * group; head++)
        for (int first_query = sight.first_query(work); first_query < end_query; first_query += WARP) {
            int query = first_query + threadIdx.x % WARP;
            QueryFacts facts = facts_of(op, work, head, query);
            if (query < work.length)
                facts.dot = backward.row_dots[statistics_of(op, work, head).at(query)];
            Source queries = tiles.stream({type, op.qkv, queries_of(op, work, head), first_query, work.length, size});
            tiles.dots(scores, 0, queries);
            Source d_out =
                tiles.stream({type, backward.d_out, outputs_of(op, work, head), first_query, work.length, size});
            tiles.dots(d_weights, 1, d_out);
#pragma unroll
            for (int row = 0; row < Tiles::ROWS; row++) {
                int key = work.first + Tiles::owned(row);
                PairGradient pair = {0, 0};
                if (sight.sees(query, key))
                    pair = differentiate(op, mask, facts, key, scores[row], d_weights[row]);
                weights[row] = pair.weight;
                d_scores[row] = pair.d_score;
            }
            tiles.add_weighted(d_values, weights, d_out);
            // Loaded twice, because a second tile of the largest heads does not fit on every GPU.
            tiles.add_weighted(d_keys, d_scores, tiles.stream(queries));
        }
    tiles.write_out(type, keys_values.gradients, keys, work, d_keys, op.scale, size);
    tiles.write_out(type, keys_values.gradients, values, work, d_values, 1, size);
}

// Calls `action` with a constant for the columns that a lane needs to cover a head.
template <class Action> static void with_columns(int size, Action action) {
    if (size <= 2 * WARP)
        action(std::integral_constant<int, 2>());
    else if (size <= 4 * WARP)
        action(std::integral_constant<int, 4>());
    else if (size <= 8 * WARP)
        action(std::integral_constant<int, 8>());
    else
        action(std::integral_constant<int, MAX_HEAD_SIZE / WARP>());
}

void launch_plain_attention(const Launcher *on, const Attention *op) {
    with_columns(op->heads.size, [&](auto columns) {
        using Tiles = PlainTiles<decltype(columns)::value>;
        launch(on, plain_attention<Tiles>, query_blocks(op, Tiles::OWNED), THREADS, sizeof(Tiles), *op,
               keys_values_of(op), on->dtype, DropoutMask(op->dropout));
    });
}

void launch_plain_attention_backward(const Launcher *on, const AttentionBackward *op) {
    Heads heads = op->forward.heads;
    KeysValues keys_values = keys_values_of(&op->forward, op->d_qkv, op->d_keys_values);
    DropoutMask mask(op->forward.dropout);
    with_columns(heads.size, [&](auto columns) {
        using Tiles = PlainTiles<decltype(columns)::value>;
        launch(on, plain_attention_queries<Tiles>, query_blocks(&op->forward, Tiles::OWNED), THREADS, sizeof(Tiles),
               *op, keys_values, on->dtype, mask);
        launch(on, plain_attention_keys<Tiles>, key_blocks(&op->forward, Tiles::OWNED, heads.key_value), THREADS,
               sizeof(Tiles), *op, keys_values, on->dtype, mask);
    });
}
