// Sums down the columns of a matrix, in a fixed order: blocks sum slices of rows, and a second kernel adds the slices.
//
// A Terms type says what is summed. It has a Pack `P`, a count `SUMS`, and `add_row(totals, row, column)`, which adds
// one pack of a row to each of the SUMS totals.
#pragma once

#include "runtime/device/cuda/device.cuh"

namespace columns {

// A block is PACKS across, which is a whole cache line, and ROWS down.
constexpr int PACKS = 8, ROWS = 32, THREADS = PACKS * ROWS;
constexpr int MOST_BLOCKS = 1024, MOST_SLICES = 256, LEAST_SLICE_ROWS = 2 * ROWS;

// Where each sum is added. Either may be null.
struct Targets {
    float *first, *second;

    DEVICE void add(int sum, int column, float value) const {
        if (float *target = sum == 0 ? first : second)
            target[column] += value;
    }
};

// `partials` is [slices, SUMS, width]. A single slice goes straight to the targets.
template <class Terms>
static __global__ __launch_bounds__(THREADS) void sum_slices(Terms terms, Targets targets, float *partials, int rows,
                                                             int width) {
    using P = typename Terms::P;
    constexpr int COLUMNS = PACKS * P::SIZE;
    int pack = threadIdx.x % PACKS, block_row = threadIdx.x / PACKS;
    int first_column = blockIdx.x * COLUMNS, column = first_column + pack * P::SIZE;
    typename P::Values totals[Terms::SUMS] = {};
    if (column < width) {
#pragma unroll 4
        for (int row = blockIdx.y * ROWS + block_row; row < rows; row += gridDim.y * ROWS)
            terms.add_row(totals, row, column);
    }

    float *table = shared_memory<float>(); // [SUMS, ROWS, COLUMNS]
    for (int sum = 0; sum < Terms::SUMS; sum++)
        P::OfFloats::store(table, (sum * ROWS + block_row) * COLUMNS + pack * P::SIZE, totals[sum]);
    __syncthreads();

    int sum = threadIdx.x / COLUMNS, offset = threadIdx.x % COLUMNS;
    if (sum >= Terms::SUMS || first_column + offset >= width)
        return;
    float total = 0;
    for (int row = 0; row < ROWS; row++)
        total += table[(sum * ROWS + row) * COLUMNS + offset];
    if (gridDim.y == 1)
        targets.add(sum, first_column + offset, total);
    else
        partials[(blockIdx.y * Terms::SUMS + sum) * width + first_column + offset] = total;
}

static __global__ void add_slices(Targets targets, const float *partials, int slices, int width) {
    int column = blockIdx.x * blockDim.x + threadIdx.x, sum = blockIdx.y;
    if (column >= width)
        return;
    float total = 0;
#pragma unroll 16
    for (int slice = 0; slice < slices; slice++)
        total += partials[(slice * gridDim.y + sum) * width + column];
    targets.add(sum, column, total);
}

template <class Terms> static void add_sums(const Launcher *on, Terms terms, Targets targets, int rows, int width) {
    constexpr int COLUMNS = PACKS * Terms::P::SIZE;
    constexpr size_t ROW_BYTES = Terms::SUMS * COLUMNS * sizeof(float);
    static_assert(MOST_BLOCKS * ROW_BYTES <= KERNEL_SCRATCH_BYTES);
    if (!targets.first && !targets.second)
        return;
    int across = int(divide_up(width, COLUMNS));
    int slices = int(max_i64(1, min_i64(min_i64(MOST_BLOCKS / across, MOST_SLICES), rows / LEAST_SLICE_ROWS)));
    float *partials = static_cast<float *>(on->scratch);
    launch(on, sum_slices<Terms>, dim3(across, slices), THREADS, ROWS * ROW_BYTES, terms, targets, partials, rows,
           width);
    if (slices > 1)
        launch(on, add_slices, dim3(unsigned(divide_up(width, WARP)), Terms::SUMS), WARP, 0, targets, partials, slices,
               width);
}

} // namespace columns
