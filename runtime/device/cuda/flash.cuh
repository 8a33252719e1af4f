// Tiles in shared memory and their products on tensor cores, for attention in 16-bit types.
#pragma once

#include "runtime/device/cuda/attention.cuh"

constexpr int FLASH_WARPS = 4, FLASH_THREADS = FLASH_WARPS * WARP;
constexpr int CHUNK = 8; // elements in 16 bytes

// Up to heads of 128, two blocks share a multiprocessor on every GPU, so that one can multiply while the other waits.
// Capabilities 8.6, 8.9 and 12.0 have the least shared memory: 100 KB, of which the driver keeps 1 KB for each block.
template <class Tiles, int SIZE> constexpr size_t shared_bytes_of() {
    constexpr int BLOCKS = SIZE <= 128 ? 2 : 1, SHARED_BYTES = 100 << 10, RESERVED_BYTES = 1 << 10;
    constexpr int REGISTERS = 64 << 10, MOST_THREAD_REGISTERS = 256;
    static_assert(BLOCKS * (sizeof(Tiles) + RESERVED_BYTES) <= SHARED_BYTES, "the blocks must fit in shared memory");
    static_assert(BLOCKS * FLASH_THREADS * MOST_THREAD_REGISTERS <= REGISTERS, "the blocks must fit in the registers");
    return sizeof(Tiles);
}

// Calls `action` with a value of the compute type, and a constant for the size that heads are padded to.
template <class Action> static void with_flash_shape(const Launcher *on, int size, Action action) {
    auto with_size = [&](auto element) {
        if (size <= 64)
            action(element, std::integral_constant<int, 64>());
        else if (size <= 128)
            action(element, std::integral_constant<int, 128>());
        else
            action(element, std::integral_constant<int, 256>());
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

// ROWS vectors of one head.
template <class T, int ROWS, int SIZE> struct Tile {
    static constexpr int ROW_CHUNKS = SIZE / CHUNK;
    alignas(16) T elements[ROWS * SIZE];

    // The banks are eight chunks wide. Each row has its chunks in another order within every eight, so that neither
    // eight chunks along a row nor eight down a column have a bank in common.
    //
    // This is the index of element (row + down, column + across). The last two are constants of an unrolled loop, given
    // apart so that most of them end up in instructions instead of registers. `down` is a multiple of 8, and `across`
    // of a power of two above `column`.
    static DEVICE int place(unsigned row, unsigned column, int down = 0, int across = 0) {
        constexpr int ACROSS_BANKS = 8 * CHUNK;
        int varying = (row * SIZE + (column ^ row % 8 * CHUNK)) ^ across % ACROSS_BANKS;
        return varying + down * SIZE + across / ACROSS_BANKS * ACROSS_BANKS;
    }

#if HAS_FLASH_INSTRUCTIONS
    // The whole block starts to load the tile. What lies past the example's end or the head's size is zero.
    DEVICE void start_loading(const void *array, HeadView view, int first, int length, int size) {
        // `place` steps down by eight rows or more, so longer rows take several turns.
        constexpr int ROW_THREADS = ROW_CHUNKS < FLASH_THREADS / 8 ? ROW_CHUNKS : FLASH_THREADS / 8;
        int row = threadIdx.x / ROW_THREADS, column = threadIdx.x % ROW_THREADS * CHUNK;
        const T *from = static_cast<const T *>(array);
        int64_t index = view.at(first + row, column);
#pragma unroll
        for (int down = 0; down < ROWS; down += FLASH_THREADS / ROW_THREADS)
#pragma unroll
            for (int across = 0; across < SIZE; across += ROW_THREADS * CHUNK) {
                bool present = first + row + down < length && column + across < size;
                copy_async<16>(&elements[place(row, column, down, across)],
                               from + (present ? index + down * view.stride + across : 0), present);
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
                load_matrices(a[band], &elements[place(first_row + lane % 16, lane / 16 * 8, 16 * band, depth)]);
#pragma unroll
            for (int pair = 0; pair < OTHER_ROWS / 16; pair++) {
                load_matrices(b, &other.elements[place(lane / 16 * 8 + lane % 8, lane / 8 % 2 * 8, 16 * pair, depth)]);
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
                load_matrices_transposed(b, &elements[place(lane % 16, lane / 16 * 8, 16 * step, 16 * pair)]);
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
                Pack<T, 2>::store(elements, place(first_row + results.row(r), results.column(c)),
                                  {results.at(r, c) * factor, results.at(r, c + 1) * factor});
        __syncwarp();
        int lane = threadIdx.x % WARP, column = lane % ROW_CHUNKS * CHUNK;
#pragma unroll
        for (int done = 0; done < 16 * BANDS; done += WARP / ROW_CHUNKS) {
            int row = first_row + done + lane / ROW_CHUNKS;
            if (work.first + row < work.end && column < size)
                *reinterpret_cast<uint4 *>(static_cast<T *>(array) + view.at(work.first + row, column)) =
                    *reinterpret_cast<const uint4 *>(&elements[place(row, column)]);
        }
        __syncwarp();
    }
#endif
};

// How much of a run of keys a run of queries sees.
enum class Overlap { NONE, PART, ALL };

static DEVICE Overlap overlap_of(int first_query, int queries, int first_key, int keys, Sight sight) {
    int nearest = sight.vantage(first_query) - (first_key + keys - 1);
    int farthest = sight.vantage(first_query + queries - 1) - first_key;
    if (farthest < 0 || nearest >= sight.reach)
        return Overlap::NONE;
    return nearest >= 0 && farthest < sight.reach ? Overlap::ALL : Overlap::PART;
}

// The keys and values that a block of queries streams. There is room for only one tile of each, so a step has two
// halves: one tile is used while the other loads.
template <class T, int KEYS, int SIZE> struct KeyStream {
    Tile<T, KEYS, SIZE> early, late;

#if HAS_FLASH_INSTRUCTIONS
    // For each run of keys that the warp's WARP_ROWS queries see, calls use_early(tile, first_key, overlap) and then
    // use_late(tile, first_key, overlap, what use_early returned). Everything loaded earlier can be read by then.
    template <int WARP_ROWS, class UseEarly, class UseLate>
    DEVICE void each(const Attention &op, const Work &work, const void *array, HeadView early_view, HeadView late_view,
                     UseEarly use_early, UseLate use_late) {
        Sight sight = sight_of(op, work);
        int first_key = sight.first_key(work) / KEYS * KEYS;
        int first_query = work.first + threadIdx.x / WARP * WARP_ROWS;
        early.start_loading(array, early_view, first_key, work.length, op.heads.size);
#pragma unroll 1
        for (; first_key < sight.end_key(work); first_key += KEYS) {
            Overlap overlap = overlap_of(first_query, WARP_ROWS, first_key, KEYS, sight);
            bool needed = overlap != Overlap::NONE && first_query < work.end;
            decltype(use_early(early, first_key, overlap)) halfway = {};

            wait_for_copies();
            __syncthreads();
            late.start_loading(array, late_view, first_key, work.length, op.heads.size);
            if (needed)
                halfway = use_early(early, first_key, overlap);

            wait_for_copies();
            __syncthreads();
            if (first_key + KEYS < sight.end_key(work))
                early.start_loading(array, early_view, first_key + KEYS, work.length, op.heads.size);
            if (needed)
                use_late(late, first_key, overlap, halfway);
        }
    }
#endif
};
