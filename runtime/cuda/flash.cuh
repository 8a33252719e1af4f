// Tiles in shared memory and their products on tensor cores, for attention in 16-bit types.
#pragma once

#include "runtime/cuda/attention.cuh"

constexpr int FLASH_WARPS = 4, FLASH_THREADS = FLASH_WARPS * WARP;
constexpr int CHUNK = 8; // elements in 16 bytes

// Calls `action` with a value of the compute type, and a constant for the size that heads are padded to.
template <class Action> static void with_flash_shape(const Launcher *on, int size, Action action) {
    auto with_size = [&](auto element) {
        if (size <= 64)
            action(element, std::integral_constant<int, 64>());
        else
            action(element, std::integral_constant<int, 128>());
    };
    if (on->dtype == DTYPE_BF16)
        with_size(Bf16());
    else
        with_size(F16());
}

// A warp's matrix of 16 * BANDS rows, spread over its lanes as `mma` leaves it. A lane has 2 * COLUMNS / 8 elements
// in each of 2 * BANDS rows, and shares those rows with the three lanes beside it.
template <int BANDS, int COLUMNS> struct Fragments {
    static constexpr int LANE_ROWS = 2 * BANDS, LANE_COLUMNS = COLUMNS / 4, ROW_LANES = 4;
    float values[BANDS][COLUMNS / 8][4];

    DEVICE float &at(int r, int c) {
        return values[r / 2][c / 2][r % 2 * 2 + c % 2];
    }
    // Where the lane's r-th row and c-th column are in the matrix.
    static DEVICE int row(int r) {
        return 8 * r + threadIdx.x % WARP / 4;
    }
    static DEVICE int column(int c) {
        return c / 2 * 8 + threadIdx.x % 4 * 2 + c % 2;
    }

    template <class Action> DEVICE void each_in_row(int r, Action action) {
#pragma unroll
        for (int c = 0; c < LANE_COLUMNS; c++)
            action(at(r, c), c);
    }

    // Sets the elements for which visible(row, column) is false.
    template <class Visible> DEVICE void mask(float hidden, Visible visible) {
#pragma unroll
        for (int r = 0; r < LANE_ROWS; r++)
            each_in_row(r, [&](float &element, int c) { element = visible(row(r), column(c)) ? element : hidden; });
    }
};

// ROWS vectors of one head. A spare chunk in each row puts eight rows in eight different groups of banks.
template <class T, int ROWS, int SIZE> struct Tile {
    static constexpr int ROW_CHUNKS = SIZE / CHUNK;
    alignas(16) T rows[ROWS][SIZE + CHUNK];

#if HAS_FLASH_INSTRUCTIONS
    // The whole block starts to load the tile. What lies past the example's end or the head's size is zero.
    DEVICE void start_loading(const void *array, HeadView view, int first, int length, int size) {
        constexpr int ROWS_AT_ONCE = FLASH_THREADS / ROW_CHUNKS;
        int row = threadIdx.x / ROW_CHUNKS, column = threadIdx.x % ROW_CHUNKS * CHUNK;
        const T *elements = static_cast<const T *>(array);
        int64_t index = view.at(first + row, column);
#pragma unroll
        for (int done = 0; done < ROWS; done += ROWS_AT_ONCE) {
            bool present = first + row + done < length && column < size;
            copy_async<16>(&rows[row + done][column], elements + (present ? index + done * view.stride : 0), present);
        }
    }

    // A warp's rows from `first_row` on, times the transpose of `other`.
    template <int BANDS, int OTHER_ROWS>
    DEVICE Fragments<BANDS, OTHER_ROWS> dots(int first_row, const Tile<T, OTHER_ROWS, SIZE> &other) const {
        int lane = threadIdx.x % WARP;
        Fragments<BANDS, OTHER_ROWS> result = {};
#pragma unroll
        for (int depth = 0; depth < SIZE; depth += 16) {
            uint32_t a[BANDS][4], b[4];
#pragma unroll
            for (int band = 0; band < BANDS; band++)
                load_matrices(a[band], &rows[first_row + 16 * band + lane % 16][depth + lane / 16 * 8]);
#pragma unroll
            for (int pair = 0; pair < OTHER_ROWS / 16; pair++) {
                load_matrices(b, &other.rows[16 * pair + lane / 16 * 8 + lane % 8][depth + lane / 8 % 2 * 8]);
#pragma unroll
                for (int band = 0; band < BANDS; band++) {
                    mma(T(), result.values[band][2 * pair], a[band], b[0], b[1]);
                    mma(T(), result.values[band][2 * pair + 1], a[band], b[2], b[3]);
                }
            }
        }
        return result;
    }

    // totals += weights, rounded to T, times this tile. Two neighbouring results of `mma` have the layout of its first
    // operand, so the weights stay in their registers.
    template <int BANDS>
    DEVICE void add_weighted(Fragments<BANDS, SIZE> &totals, const Fragments<BANDS, ROWS> &weights) const {
        int lane = threadIdx.x % WARP;
#pragma unroll
        for (int step = 0; step < ROWS / 16; step++) {
            uint32_t a[BANDS][4], b[4];
#pragma unroll
            for (int band = 0; band < BANDS; band++)
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    const float(&four)[4] = weights.values[band][2 * step + i / 2];
                    a[band][i] = pack_pair(T(), four[i % 2 * 2], four[i % 2 * 2 + 1]);
                }
#pragma unroll
            for (int pair = 0; pair < SIZE / 16; pair++) {
                load_matrices_transposed(b, &rows[16 * step + lane % 16][16 * pair + lane / 16 * 8]);
#pragma unroll
                for (int band = 0; band < BANDS; band++) {
                    mma(T(), totals.values[band][2 * pair], a[band], b[0], b[1]);
                    mma(T(), totals.values[band][2 * pair + 1], a[band], b[2], b[3]);
                }
            }
        }
    }

    // Writes a warp's results, times `factor`, in whole chunks. They pass through its own rows of this tile, from
    // `first_row` on, which no other warp reads.
    template <int BANDS>
    DEVICE void write_out(void *array, HeadView view, const Work &work, int size, int first_row,
                          Fragments<BANDS, SIZE> &results, float factor) {
        __syncwarp();
#pragma unroll
        for (int r = 0; r < results.LANE_ROWS; r++)
#pragma unroll
            for (int c = 0; c < results.LANE_COLUMNS; c += 2)
                Pack<T, 2>::store(rows[first_row + results.row(r)], results.column(c),
                                  {results.at(r, c) * factor, results.at(r, c + 1) * factor});
        __syncwarp();
        int lane = threadIdx.x % WARP, column = lane % ROW_CHUNKS * CHUNK;
#pragma unroll
        for (int done = 0; done < 16 * BANDS; done += WARP / ROW_CHUNKS) {
            int row = first_row + done + lane / ROW_CHUNKS;
            if (work.first + row < work.end && column < size)
                *reinterpret_cast<uint4 *>(static_cast<T *>(array) + view.at(work.first + row, column)) =
                    *reinterpret_cast<const uint4 *>(&rows[row][column]);
        }
        __syncwarp();
    }
#endif
};

// How much of a run of keys a run of queries sees.
enum class Overlap { NONE, PART, ALL };

static DEVICE Overlap overlap_of(int first_query, int queries, int first_key, int keys, int reach) {
    int nearest = first_query - (first_key + keys - 1), farthest = first_query + queries - 1 - first_key;
    if (farthest < 0 || nearest >= reach)
        return Overlap::NONE;
    return nearest >= 0 && farthest < reach ? Overlap::ALL : Overlap::PART;
}

// The keys and values that a block of queries streams, in two stages: one is used while the other loads.
template <class T, int KEYS, int SIZE> struct KeyStream {
    struct Stage {
        Tile<T, KEYS, SIZE> keys, values;
    } stages[2];

#if HAS_FLASH_INSTRUCTIONS
    // Calls action(stage, first_key) for each tile, once it and everything loaded earlier can be read.
    template <class Action> DEVICE void each(const Attention &op, const Work &work, int reach, Action action) {
        int key_head = work.head / group_size(op), first_key = max(0, work.first - reach + 1) / KEYS * KEYS;
        HeadView keys = keys_of(op, work, key_head), values = values_of(op, work, key_head);
        auto start_loading = [&](Stage &stage, int first) {
            stage.keys.start_loading(op.qkv, keys, first, work.length, op.heads.size);
            stage.values.start_loading(op.qkv, values, first, work.length, op.heads.size);
        };
        start_loading(stages[0], first_key);
#pragma unroll 1
        for (int stage = 0; first_key < work.end; first_key += KEYS, stage ^= 1) {
            wait_for_copies();
            __syncthreads();
            if (first_key + KEYS < work.end)
                start_loading(stages[stage ^ 1], first_key + KEYS);
            action(stages[stage], first_key);
        }
    }
#endif
};
