// Products of small matrices in global memory, by one block, in fp32 and without tensor cores.
//
// The result has SIDE rows and stays in registers. Operands pass through shared memory, SIDE of their depth at a time.
#pragma once

#include "runtime/device/cuda/device.cuh"

namespace block_product {

// Threads stand in a square, ACROSS on each side.
constexpr int SIDE = 64, ACROSS = 16, THREADS = ACROSS * ACROSS, PATCH_ROWS = SIDE / ACROSS;

// Outside its bounds, a matrix reads as zero and ignores writes. It may be empty.
struct Matrix {
    void *array;
    DType type;
    int stride, rows, columns;
    const float *factors = nullptr; // optional: each row is read times its own

    static DEVICE Matrix at(const void *array, DType type, int64_t index, int stride, int rows, int columns) {
        char *bytes = static_cast<char *>(const_cast<void *>(array));
        return {bytes + index * (type == DTYPE_F32 ? 4 : 2), type, stride, rows, columns};
    }

    DEVICE Matrix from(int row, int column) const {
        Matrix rest = at(array, type, row * stride + column, stride, rows - row, columns - column);
        return rest.times(factors ? factors + row : nullptr);
    }

    DEVICE Matrix times(const float *row_factors) const {
        return {array, type, stride, rows, columns, row_factors};
    }

    // SIZE elements in all: the first N of every STEP-th row. No load has a condition, so that none waits for another.
    template <int SIZE, int N, int STEP> DEVICE Floats<SIZE> read() const {
        Floats<SIZE> values = {};
        if (rows <= 0 || columns <= 0)
            return values;
        with_single(type, [&](auto single) {
#pragma unroll
            for (int i = 0; i < SIZE; i++)
                values[i] = single.load(array, min(i / N * STEP, rows - 1) * stride + min(i % N, columns - 1))[0];
        });
        if (factors) {
#pragma unroll
            for (int i = 0; i < SIZE; i++)
                values[i] *= factors[min(i / N * STEP, rows - 1)];
        }
#pragma unroll
        for (int i = 0; i < SIZE; i++)
            values[i] = i / N * STEP < rows && i % N < columns ? values[i] : 0;
        return values;
    }

    DEVICE void write(int row, int column, float value) const {
        if (row < rows && column < columns)
            store_element(type, array, row * stride + column, value);
    }
};

// [depth, rows of the first operand or columns of the second]. The padding spreads a transposed write over the banks.
constexpr int SLAB_STRIDE = SIDE + 4;
using OperandSlab = float[SIDE][SLAB_STRIDE];

// A thread's part of a result that is WIDTH wide.
template <int WIDTH> struct Patch {
    static constexpr int N = WIDTH / ACROSS, SIZE = PATCH_ROWS * N;
    Floats<SIZE> values;

    static DEVICE int row(int i) {
        return threadIdx.x / ACROSS * PATCH_ROWS + i / N;
    }

    static DEVICE int column(int i) {
        return threadIdx.x % ACROSS * N + i % N;
    }

    static DEVICE Patch of(const Matrix &matrix) {
        return {matrix.from(row(0), column(0)).template read<SIZE, N, 1>()};
    }

    DEVICE void write(const Matrix &to) const {
        Matrix rest = to.from(row(0), column(0));
        with_single(to.type, [&](auto single) {
#pragma unroll
            for (int i = 0; i < SIZE; i++)
                if (i / N < rest.rows && i % N < rest.columns)
                    single.store(rest.array, i / N * to.stride + i % N, {values[i]});
        });
    }

    template <int STRIDE> DEVICE void spread(float (&table)[SIDE][STRIDE]) const {
#pragma unroll
        for (int i = 0; i < SIZE; i++)
            table[row(i)][column(i)] = values[i];
    }

    DEVICE void scale(float factor) {
        for (float &value : values.values)
            value *= factor;
    }

    // Multiplies each of the first `rows` rows by its factor.
    DEVICE void scale_rows(const float *factors, int rows) {
#pragma unroll
        for (int i = 0; i < SIZE; i++)
            values[i] *= row(i) < rows ? factors[row(i)] : 0;
    }

    // Adds to this thread's parts of the rows' dot products, which `finish_rows` completes.
    DEVICE void add_row_dots(Floats<PATCH_ROWS> &parts, const Patch &other) const {
#pragma unroll
        for (int i = 0; i < SIZE; i++)
            parts[i / N] += values[i] * other.values[i];
    }

    static DEVICE Floats<PATCH_ROWS> sum_rows(Floats<PATCH_ROWS> parts) {
        for (float &part : parts.values)
            part = reduce_lanes<ACROSS>(part, Add());
        return parts;
    }

    // One thread calls `action` with each of the first `rows` rows and its sum.
    template <class Action> static DEVICE void finish_rows(const Floats<PATCH_ROWS> &parts, int rows, Action action) {
        Floats<PATCH_ROWS> sums = sum_rows(parts);
#pragma unroll
        for (int i = 0; i < PATCH_ROWS; i++)
            if (column(0) == 0 && row(i * N) < rows)
                action(row(i * N), sums[i]);
    }
};

// The start of a block's shared memory.
struct Slabs {
    alignas(16) OperandSlab first, second;
};

// Copies a matrix's corner. Inlined into every product, it would spill registers and take long to compile.
template <int WIDTH, bool ROWS_ARE_DEPTH>
static __device__ __attribute__((noinline)) void fill_slab(OperandSlab Slabs::*which, Matrix matrix) {
    constexpr int COLUMNS = ROWS_ARE_DEPTH ? WIDTH : SIDE, STEP = THREADS / COLUMNS, COUNT = SIDE * WIDTH / THREADS;
    OperandSlab &slab = shared_memory<Slabs>()->*which;
    int row = threadIdx.x / COLUMNS, column = threadIdx.x % COLUMNS;
    Floats<COUNT> values = matrix.from(row, column).read<COUNT, 1, STEP>();
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        (ROWS_ARE_DEPTH ? slab[row + i * STEP][column] : slab[column][row + i * STEP]) = values[i];
}

template <int WIDTH> static DEVICE void add_slabs(Patch<WIDTH> &sums, const Slabs &slabs, int depth) {
    constexpr int N = Patch<WIDTH>::N;
    const float *first = &slabs.first[0][sums.row(0)], *second = &slabs.second[0][sums.column(0)];
    auto totals = sums.values;
#pragma unroll 4
    for (int step = 0; step < depth; step++) {
        auto a = Pack<float, PATCH_ROWS>::load(first, step * SLAB_STRIDE);
        auto b = Pack<float, N>::load(second, step * SLAB_STRIDE);
#pragma unroll
        for (int i = 0; i < PATCH_ROWS * N; i++)
            totals.values[i] += a.values[i / N] * b.values[i % N];
    }
    sums.values = totals;
}

// Which operand is transposed.
enum Flips { PLAIN, FIRST_FLIPPED, SECOND_FLIPPED };

// sums += the top left corner of a * b. Every thread takes part. It sees what the block has written before, and it has
// read its operands when any thread returns, so they may then be overwritten.
template <Flips FORM = PLAIN, int WIDTH>
static DEVICE void add_product(Patch<WIDTH> &sums, const Matrix &a, const Matrix &b) {
    constexpr bool FLIP_A = FORM == FIRST_FLIPPED, FLIP_B = FORM == SECOND_FLIPPED;
    Slabs &slabs = *shared_memory<Slabs>();
    int depth = min(FLIP_A ? a.rows : a.columns, FLIP_B ? b.columns : b.rows);
    int rows = FLIP_A ? a.columns : a.rows, columns = FLIP_B ? b.rows : b.columns;
#pragma unroll 1
    for (int done = 0; done < depth && rows > 0 && columns > 0; done += SIDE) {
        __syncthreads();
        fill_slab<SIDE, FLIP_A>(&Slabs::first, FLIP_A ? a.from(done, 0) : a.from(0, done));
        fill_slab<WIDTH, !FLIP_B>(&Slabs::second, FLIP_B ? b.from(0, done) : b.from(done, 0));
        __syncthreads();
        if (sums.row(0) < rows && sums.column(0) < columns)
            add_slabs(sums, slabs, min(SIDE, depth - done));
    }
}

} // namespace block_product
