#include "runtime/device/cpu/openblas.h"

#include <cblas.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/pulse.h"
#include "runtime/device/cpu/base/cpu.h"

// OpenBLAS rounds differently for different cuts, so these never depend on the number of threads.
enum { TILE_ROWS = 512, TILE_COLUMNS = 384, TILE_DEPTH = 3072 };
_Static_assert(sizeof(float[TILE_DEPTH][TILE_COLUMNS]) <= OPENBLAS_SCRATCH_BYTES, "it holds an expanded tile of `b`");

static __typeof__(cblas_sgemm) *multiply;

// OpenBLAS goes by the processor's model, and takes one that is newer than itself for a very old one.
static void choose_core_type(void) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw"))
        setenv("OPENBLAS_CORETYPE", "SkylakeX", 0);
    else if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        setenv("OPENBLAS_CORETYPE", "Haswell", 0);
#endif
}

// The library reads its settings as it loads, which is why it is not linked.
bool openblas_load(Error *error) {
    if (multiply)
        return true;
    choose_core_type();
    setenv("OPENBLAS_NUM_THREADS", "1", 1);
    setenv("OMP_NUM_THREADS", "1", 1);
    void *library = dlopen("libopenblas.so.0", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return fail(error, ERROR_DEVICE_FAILED, "cannot load OpenBLAS (install libopenblas0-pthread): %s", dlerror());
    int (*threading)(void) = (int (*)(void))dlsym(library, "openblas_get_parallel");
    if (!threading || threading() == OPENBLAS_SEQUENTIAL)
        return fail(error, ERROR_DEVICE_FAILED,
                    "this OpenBLAS is the serial build, which gives wrong results when several threads call it; "
                    "install libopenblas0-pthread");
    multiply = (__typeof__(multiply))dlsym(library, "cblas_sgemm");
    return multiply || fail(error, ERROR_DEVICE_FAILED, "this OpenBLAS has no cblas_sgemm");
}

static CBLAS_TRANSPOSE transposition(bool transposed) {
    return transposed ? CblasTrans : CblasNoTrans;
}

static const float *tile_of_b(const Matmul *op, Rectangle area, float *scratch, int *stride) {
    if (op->transpose_b)
        area = (Rectangle){area.column, area.row, area.columns, area.rows};
    *stride = op->packed_b ? area.columns : op->b_stride;
    if (!op->packed_b)
        return (const float *)op->b + area.row * op->b_stride + area.column;
    packed_read(op->packed_b, area, nf4_read, scratch);
    return scratch;
}

// A deep product takes several calls, so that the pulse does not stand still.
static void multiply_tile(const Matmul *op, int64_t row, int64_t column, float *scratch) {
    int rows = (int)min_i64(TILE_ROWS, op->m - row), columns = (int)min_i64(TILE_COLUMNS, op->n - column);
    float *out = (float *)op->out + row * op->out_stride + column;
    for (int64_t i = 0; op->bias && i < rows; i++)
        memcpy(out + i * op->out_stride, (const float *)op->bias + column, (size_t)columns * sizeof *out);
    for (int64_t start = 0; start < op->k; start += TILE_DEPTH) {
        int64_t a_at = op->transpose_a ? start * op->a_stride + row : row * op->a_stride + start;
        int depth = (int)min_i64(TILE_DEPTH, op->k - start), b_stride;
        const float *b = tile_of_b(op, (Rectangle){start, column, depth, columns}, scratch, &b_stride);
        multiply(CblasRowMajor, transposition(op->transpose_a), transposition(op->transpose_b), rows, columns, depth,
                 op->alpha, (const float *)op->a + a_at, op->a_stride, b, b_stride,
                 op->accumulate || op->bias || start > 0 ? 1.0F : 0.0F, out, op->out_stride);
        pulse_advance();
    }
}

static void multiply_tiles(const void *context, Span span) {
    const Matmul *op = context;
    int64_t across = divide_up(op->n, TILE_COLUMNS);
    for (int64_t tile = span.first; tile < span.end; tile++)
        multiply_tile(op, tile / across * TILE_ROWS, tile % across * TILE_COLUMNS, span.scratch);
}

void openblas_matmul(Backend *backend, const Matmul *op) {
    cpu_run(backend, multiply_tiles, op, divide_up(op->m, TILE_ROWS) * divide_up(op->n, TILE_COLUMNS),
            min_i64(op->m, TILE_ROWS) * min_i64(op->n, TILE_COLUMNS) * divide_up(op->k, 16));
}
