// Attention on tensor cores, backward. Both kernels rebuild the probabilities from the saved log-sum-exp.
#include "runtime/device/cuda/flash.cuh"

template <int SIZE> struct BackwardShape {
    // As many bands of 16 tokens to a warp as its registers allow.
    static constexpr int BANDS = SIZE == 64 ? 2 : 1, WARP_ROWS = 16 * BANDS, OWNED = FLASH_WARPS * WARP_ROWS;
    static constexpr int STREAMED = 32;
};

template <class T, int SIZE> struct QueryTiles : BackwardShape<SIZE> {
    using Shape = BackwardShape<SIZE>;
    Tile<T, Shape::OWNED, SIZE> queries, d_out;
    KeyStream<T, Shape::STREAMED, SIZE> stream;
    QueryFacts facts[Shape::OWNED];
};

template <class T, int SIZE> struct KeyTiles : BackwardShape<SIZE> {
    using Shape = BackwardShape<SIZE>;
    // At 256 the gradients of keys and values would take every register, so each has a block, and both find the scores.
    static constexpr int BLOCKS_PER_PART = SIZE <= 128 ? 1 : 2;
    Tile<T, Shape::OWNED, SIZE> keys, values;
    Tile<T, Shape::STREAMED, SIZE> queries, d_out;
    QueryFacts facts[Shape::STREAMED];
};

// With few key heads there are too few tiles of keys to fill a GPU, and each has a whole group's queries to stream.
// The group is then dealt out to several blocks, whose results go to the scratch memory to be added up.
struct KeyParts {
    int count;   // for each tile of keys
    void *array; // a row is `before` other heads, then each key head's parts, then each value head's
    int before;

    DEVICE int heads(const Attention &op) const {
        return op.heads.key_value * count;
    }
    DEVICE HeadView view(const Attention &op, const Work &work, int head) const {
        return view_of(work.token_origin, before + head, before + 2 * heads(op), op.heads.size);
    }
};

#if HAS_FLASH_INSTRUCTIONS

// Turns a score into the weight of its value, and that weight's gradient into the score's, before scaling.
// `kept` is the factor that dropout gives the pair.
static DEVICE void differentiate(float &score, float &gradient, const QueryFacts &facts, float log2_scale, float kept) {
    float probability = fast_exp2(score * log2_scale - facts.log2_sum);
    score = probability * kept;
    gradient = probability * (gradient * kept - facts.dot);
}

// Calls `action` with a function of a query's facts and a key that gives dropout's factor. Deciding once, out here,
// keeps the test out of the unrolled loops.
template <class Action>
static DEVICE void with_dropout(const Dropout &dropout, const DropoutMask &mask, Action action) {
    if (dropout.probability > 0)
        action([&](const QueryFacts &facts, int key) { return mask.apply(1, facts.dropout_row, key); });
    else
        action([](const QueryFacts &, int) { return 1.0F; });
}

// Fills in the facts of the block's queries, and writes their dots to `row_dots` for the keys' kernel.
template <class T, int SIZE>
static DEVICE void find_facts(QueryTiles<T, SIZE> &tiles, const AttentionBackward &backward, const Work &work) {
    using P = Pack<T, CHUNK>;
    constexpr int ROW_LANES = SIZE / CHUNK;
    const Attention &op = backward.forward;
    HeadView outputs = outputs_of(op, work, work.head);
    int column = threadIdx.x % ROW_LANES * CHUNK;
    if (int row = threadIdx.x; row < tiles.OWNED) {
        QueryFacts facts = facts_of(op, work, work.head, work.first + row);
        tiles.facts[row].log2_sum = facts.log2_sum;
        tiles.facts[row].dropout_row = facts.dropout_row;
    }
    // All loads come before any store, so that they are under way together.
    constexpr int ROWS_AT_ONCE = FLASH_THREADS / ROW_LANES, TURNS = BackwardShape<SIZE>::OWNED / ROWS_AT_ONCE;
    float dots[TURNS] = {};
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++) {
        int query = min(work.first + turn * ROWS_AT_ONCE + int(threadIdx.x) / ROW_LANES, work.end - 1);
        int64_t index = outputs.at(query, column < op.heads.size ? column : 0);
        auto out = P::load(op.out, index), d_out = P::load(backward.d_out, index);
        for (int i = 0; i < CHUNK; i++)
            dots[turn] += out[i] * d_out[i];
    }
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++) {
        int row = turn * ROWS_AT_ONCE + threadIdx.x / ROW_LANES;
        float dot = reduce_lanes<ROW_LANES>(column < op.heads.size ? dots[turn] : 0, Add());
        if (column == 0)
            tiles.facts[row].dot = dot;
        if (column == 0 && work.first + row < work.end)
            backward.row_dots[statistics_of(op, work, work.head).at(work.first + row)] = dot;
    }
}

// Copied like the tiles, so that no warp waits for memory while the others multiply. A query past the example's end
// gets zeros, as do its vectors, and so adds nothing.
static DEVICE void start_loading_facts(QueryFacts &facts, const AttentionBackward &backward, const Work &work, int head,
                                       int query) {
    const Attention &op = backward.forward;
    bool present = query < work.length;
    int position = min(query, work.length - 1);
    int64_t index = statistics_of(op, work, head).at(position);
    copy_async<4>(&facts.log2_sum, op.log_sum_exp + index, present);
    copy_async<4>(&facts.dot, backward.row_dots + index, present);
    if (op.dropout.probability > 0)
        copy_async<8>(&facts.dropout_row, op.dropout.keys + work.row_origin + position, present);
}

static DEVICE void finish_facts(QueryFacts &facts, const Attention &op, int head) {
    facts.log2_sum *= LOG2_E;
    if (op.dropout.probability > 0)
        facts.dropout_row = dropout_row(facts.dropout_row, op.dropout.site, head);
}

// Streams the queries that see the block's keys, head after head. There is room for only one tile of queries and one of
// d_out, so a step has three parts:
//   scores = use_queries(first_query, overlap)   while d_out loads
//   use_both(scores)                             which may read the facts too
//   use_d_out(scores)                            while the next queries and their facts load
// If no query sees the keys, each head still takes one step, which only waits for the loads.
template <class Tiles, class UseQueries, class UseBoth, class UseDOut>
static DEVICE void stream_queries(Tiles &tiles, const AttentionBackward &backward, const Work &work, int parts,
                                  UseQueries use_queries, UseBoth use_both, UseDOut use_d_out) {
    const Attention &op = backward.forward;
    Sight sight = sight_of(op, work);
    int first_key = work.first + threadIdx.x / WARP * Tiles::WARP_ROWS;
    int end_query = sight.end_query(work), end_head = (work.head + 1) * group_size(op) / parts;
    int head = work.head * group_size(op) / parts, first_query = sight.first_query(work);
    bool has_facts = threadIdx.x < Tiles::STREAMED;
    auto start_loading_queries = [&] {
        tiles.queries.start_loading(op.qkv, queries_of(op, work, head), first_query, work.length, op.heads.size);
        if (has_facts)
            start_loading_facts(tiles.facts[threadIdx.x], backward, work, head, first_query + threadIdx.x);
    };
    start_loading_queries();
#pragma unroll 1
    while (head < end_head) {
        Overlap overlap = overlap_of(first_query, Tiles::STREAMED, first_key, Tiles::WARP_ROWS, sight);
        bool needed = overlap != Overlap::NONE && first_key < work.end;
        Fragments<Tiles::BANDS, Tiles::STREAMED> scores = {};

        wait_for_copies();
        if (has_facts)
            finish_facts(tiles.facts[threadIdx.x], op, head);
        __syncthreads();
        tiles.d_out.start_loading(backward.d_out, outputs_of(op, work, head), first_query, work.length, op.heads.size);
        if (needed)
            scores = use_queries(first_query, overlap);

        wait_for_copies();
        __syncthreads();
        if (needed)
            use_both(scores);

        first_query += Tiles::STREAMED;
        if (first_query >= end_query) {
            first_query = sight.first_query(work);
            head++;
        }
        __syncthreads();
        if (head < end_head)
            start_loading_queries();
        if (needed)
            use_d_out(scores);
    }
}

// Which gradients a block that owns keys computes.
enum { OF_KEYS = 1, OF_VALUES = 2 };

// Here a row of scores is a key and a column is a query, so that they come out as the first operand of what follows.
template <int WANTED, class T, int SIZE>
static DEVICE void differentiate_keys(KeyTiles<T, SIZE> &tiles, const AttentionBackward &backward,
                                      const KeysValues &keys_values, const DropoutMask &mask, const KeyParts &parts,
                                      const Work &work) {
    using Tiles = KeyTiles<T, SIZE>;
    const Attention &op = backward.forward;
    Sight sight = sight_of(op, work);
    int size = op.heads.size, first_row = threadIdx.x / WARP * Tiles::WARP_ROWS;
    int first_key = work.first + first_row, key_head = work.head / parts.count;
    tiles.keys.start_loading(keys_values.array, keys_of(op, keys_values, work, key_head), work.first, work.length,
                             size);
    if constexpr (WANTED & OF_KEYS)
        tiles.values.start_loading(keys_values.array, values_of(op, keys_values, work, key_head), work.first,
                                   work.length, size);

    Fragments<Tiles::BANDS, SIZE> d_keys = {}, d_values = {};
    auto find_scores = [&](int first_query, Overlap overlap) {
        auto scores = tiles.keys.template dots<Tiles::BANDS>(first_row, tiles.queries);
        if (overlap == Overlap::PART)
            scores.mask(-INFINITY,
                        [&](int key, int query) { return sight.sees(first_query + query, first_key + key); });
        return scores;
    };
    auto add_queries = [&](auto &scores) {
        Fragments<Tiles::BANDS, Tiles::STREAMED> gradients = {};
        if constexpr (WANTED & OF_KEYS)
            gradients = tiles.values.template dots<Tiles::BANDS>(first_row, tiles.d_out);
        with_dropout(op.dropout, mask, [&](auto kept) {
#pragma unroll
            for (int c = 0; c < scores.LANE_COLUMNS; c++) {
                QueryFacts facts = tiles.facts[scores.column(c)];
#pragma unroll
                for (int r = 0; r < scores.LANE_ROWS; r++)
                    differentiate(scores.at(r, c), gradients.at(r, c), facts, op.scale * LOG2_E,
                                  kept(facts, first_key + scores.row(r)));
            }
        });
        if constexpr (WANTED & OF_KEYS)
            tiles.queries.add_weighted(d_keys, gradients);
    };
    auto add_d_out = [&](const auto &weights) {
        if constexpr (WANTED & OF_VALUES)
            tiles.d_out.add_weighted(d_values, weights);
    };
    stream_queries(tiles, backward, work, parts.count, find_scores, add_queries, add_d_out);
    if (first_key >= work.end)
        return;
    if constexpr (WANTED & OF_KEYS)
        tiles.keys.write_out(parts.array, parts.view(op, work, work.head), work, size, first_row, d_keys, op.scale);
    if constexpr (WANTED & OF_VALUES)
        tiles.values.write_out(parts.array, parts.view(op, work, parts.heads(op) + work.head), work, size, first_row,
                               d_values, 1);
}

#endif

template <class T, int SIZE>
static __global__ __launch_bounds__(FLASH_THREADS) void flash_backward_queries(AttentionBackward backward,
                                                                               KeysValues keys_values,
                                                                               DropoutMask mask) {
#if HAS_FLASH_INSTRUCTIONS
    using Tiles = QueryTiles<T, SIZE>;
    const Attention &op = backward.forward;
    Tiles &tiles = *shared_memory<Tiles>();
    Work work = find_queries<Tiles::OWNED>(op, keys_values);
    if (work.first >= work.end)
        return;
    Sight sight = sight_of(op, work);
    int size = op.heads.size, first_row = threadIdx.x / WARP * Tiles::WARP_ROWS;
    int first_query = work.first + first_row, key_head = work.head / group_size(op);
    tiles.queries.start_loading(op.qkv, queries_of(op, work, work.head), work.first, work.length, size);
    tiles.d_out.start_loading(backward.d_out, outputs_of(op, work, work.head), work.first, work.length, size);
    find_facts(tiles, backward, work);

    Fragments<Tiles::BANDS, SIZE> d_queries = {};
    // The values come first, because the keys are needed twice.
    auto find_gradients = [&](const auto &values, int, Overlap) {
        return tiles.d_out.template dots<Tiles::BANDS>(first_row, values);
    };
    auto add_keys = [&](const auto &keys, int first_key, Overlap overlap, auto &gradients) {
        auto scores = tiles.queries.template dots<Tiles::BANDS>(first_row, keys);
        if (overlap == Overlap::PART)
            scores.mask(-INFINITY, [&](int row, int key) { return sight.sees(first_query + row, first_key + key); });
        with_dropout(op.dropout, mask, [&](auto kept) {
#pragma unroll
            for (int r = 0; r < scores.LANE_ROWS; r++) {
                QueryFacts facts = tiles.facts[first_row + scores.row(r)];
                scores.each_in_row(r, [&](float &score, int c) {
                    differentiate(score, gradients.at(r, c), facts, op.scale * LOG2_E,
                                  kept(facts, first_key + scores.column(c)));
                });
            }
        });
        keys.add_weighted(d_queries, gradients);
    };
    tiles.stream.template each<Tiles::WARP_ROWS>(op, work, keys_values.array,
                                                 values_of(op, keys_values, work, key_head),
                                                 keys_of(op, keys_values, work, key_head), find_gradients, add_keys);
    if (first_query < work.end)
        tiles.queries.write_out(backward.d_qkv, queries_of(op, work, work.head), work, size, first_row, d_queries,
                                op.scale);
#endif
}

template <class T, int SIZE>
static __global__ __launch_bounds__(FLASH_THREADS) void flash_backward_keys(AttentionBackward backward,
                                                                            KeysValues keys_values, DropoutMask mask,
                                                                            KeyParts parts) {
#if HAS_FLASH_INSTRUCTIONS
    using Tiles = KeyTiles<T, SIZE>;
    Tiles &tiles = *shared_memory<Tiles>();
    int heads = parts.heads(backward.forward);
    Work work = find_keys<Tiles::OWNED>(backward.forward, keys_values, heads * Tiles::BLOCKS_PER_PART);
    if (work.first >= work.end)
        return;
    if constexpr (Tiles::BLOCKS_PER_PART == 1) {
        differentiate_keys<OF_KEYS | OF_VALUES>(tiles, backward, keys_values, mask, parts, work);
    } else if (work.head < heads) {
        differentiate_keys<OF_KEYS>(tiles, backward, keys_values, mask, parts, work);
    } else {
        work.head -= heads;
        differentiate_keys<OF_VALUES>(tiles, backward, keys_values, mask, parts, work);
    }
#endif
}

// A thread takes one pack of a token's keys and values.
template <class P> static __global__ void add_key_parts(Heads heads, KeysValues keys_values, KeyParts parts) {
    int index = (blockIdx.x * blockDim.x + threadIdx.x) * P::SIZE, width = 2 * heads.key_value * heads.size;
    int token = index / width, column = index % heads.size, first = (index - column) * parts.count + column;
    if (token >= keys_values.tokens)
        return;
    typename P::Values total = {};
#pragma unroll 4
    for (int part = 0; part < parts.count; part++) {
        auto values = P::load(parts.array, first + part * heads.size);
        for (int i = 0; i < P::SIZE; i++)
            total[i] += values[i];
    }
    P::store(keys_values.gradients, index + int64_t(token + 1) * keys_values.before * heads.size, total);
}

// The scratch memory holds the results of about a thousand blocks, which is also enough to fill a GPU.
template <int SIZE>
static KeyParts choose_key_parts(const Launcher *on, const Attention *op, const KeysValues &keys_values) {
    constexpr int OWNED = BackwardShape<SIZE>::OWNED, MOST_PARTS = 8;
    constexpr int MOST_TILES = KERNEL_SCRATCH_BYTES / (2 * OWNED * SIZE * sizeof(uint16_t));
    Heads heads = op->heads;
    int64_t room = MOST_TILES / key_blocks(op, OWNED, heads.key_value);
    int count = int(min_i64(min_i64(heads.query / heads.key_value, MOST_PARTS), room));
    return count > 1 ? KeyParts{count, on->scratch, 0} : KeyParts{1, keys_values.gradients, keys_values.before};
}

bool flash_supports_backward(DType dtype, const AttentionBackward *op) {
    return flash_supports(dtype, &op->forward) && are_aligned({op->d_qkv, op->d_out, op->d_keys_values});
}

void launch_flash_attention_backward(const Launcher *on, const AttentionBackward *op) {
    Heads heads = op->forward.heads;
    KeysValues keys_values = keys_values_of(&op->forward, op->d_qkv, op->d_keys_values);
    DropoutMask mask(op->forward.dropout);
    with_flash_shape(on, heads.size, [&](auto element, auto padded) {
        using T = decltype(element);
        constexpr int SIZE = decltype(padded)::value, OWNED = BackwardShape<SIZE>::OWNED;
        launch(on, flash_backward_queries<T, SIZE>, query_blocks(&op->forward, OWNED), FLASH_THREADS,
               shared_bytes_of<QueryTiles<T, SIZE>, SIZE>(), *op, keys_values, mask);
        KeyParts parts = choose_key_parts<SIZE>(on, &op->forward, keys_values);
        int blocks_per_tile = heads.key_value * parts.count * KeyTiles<T, SIZE>::BLOCKS_PER_PART;
        launch(on, flash_backward_keys<T, SIZE>, key_blocks(&op->forward, OWNED, blocks_per_tile), FLASH_THREADS,
               shared_bytes_of<KeyTiles<T, SIZE>, SIZE>(), *op, keys_values, mask, parts);
        int64_t packs = int64_t(keys_values.tokens) * 2 * heads.key_value * heads.size / CHUNK;
        if (parts.count > 1)
            launch(on, add_key_parts<Pack<T, CHUNK>>, unsigned(divide_up(packs, FLASH_THREADS)), FLASH_THREADS, 0,
                   heads, keys_values, parts);
    });
}
