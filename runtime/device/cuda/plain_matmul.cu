// The product for shapes and alignments that cuBLASLt has no algorithm for.
#include "runtime/device/cuda/device.cuh"

constexpr int TILE = WARP, WARPS = 4, THREAD_ROWS = TILE / WARPS;

// Both are indexed [depth][row or column of the result]. The extra column keeps either order of writing free of bank
// conflicts.
struct MatmulTiles {
    float a[TILE][TILE + 1], b[TILE][TILE + 1];
};

struct PlainOperand {
    const void *elements;
    int stride, extent; // the extent is m or n
    bool depth_is_contiguous;
};

static DEVICE void load_operand(float (&tile)[TILE][TILE + 1], DType type, PlainOperand from, int first,
                                int first_depth, int k) {
    int lane = threadIdx.x % WARP;
    for (int line = threadIdx.x / WARP; line < TILE; line += WARPS) {
        int depth = from.depth_is_contiguous ? lane : line, offset = from.depth_is_contiguous ? line : lane;
        int64_t along = first_depth + depth, across = first + offset;
        int64_t index = from.depth_is_contiguous ? across * from.stride + along : along * from.stride + across;
        tile[depth][offset] = along < k && across < from.extent ? load_element(type, from.elements, index) : 0;
    }
}

static __global__ void plain_matmul(Matmul op, DType type, int tiles_across) {
    MatmulTiles &tiles = *shared_memory<MatmulTiles>();
    int first_row = blockIdx.x / tiles_across * TILE, first_column = blockIdx.x % tiles_across * TILE;
    int lane = threadIdx.x % WARP, own_row = threadIdx.x / WARP * THREAD_ROWS;
    float totals[THREAD_ROWS] = {};
    for (int first_depth = 0; first_depth < op.k; first_depth += TILE) {
        load_operand(tiles.a, type, {op.a, op.a_stride, op.m, !op.transpose_a}, first_row, first_depth, op.k);
        load_operand(tiles.b, type, {op.b, op.b_stride, op.n, op.transpose_b}, first_column, first_depth, op.k);
        __syncthreads();
        for (int depth = 0; depth < TILE; depth++)
            for (int i = 0; i < THREAD_ROWS; i++)
                totals[i] += tiles.a[depth][own_row + i] * tiles.b[depth][lane];
        __syncthreads();
    }

    int column = first_column + lane;
    if (column >= op.n)
        return;
    DType out_type = op.out_f32 ? DTYPE_F32 : type;
    float bias = op.bias ? load_element(type, op.bias, column) : 0;
#pragma unroll
    for (int i = 0; i < THREAD_ROWS; i++) {
        int64_t row = first_row + own_row + i, index = row * op.out_stride + column;
        if (row < op.m)
            store_element(out_type, op.out, index,
                          op.alpha * totals[i] + bias + (op.accumulate ? load_element(out_type, op.out, index) : 0));
    }
}

void launch_plain_matmul(const Launcher *on, const Matmul *op) {
    int across = int(divide_up(op->n, TILE));
    launch(on, plain_matmul, unsigned(divide_up(op->m, TILE) * across), WARPS * WARP, sizeof(MatmulTiles), *op,
           on->dtype, across);
}
