#include "runtime/cpu/openblas.h"

#include <cblas.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "runtime/cpu/cpu.h"

// OpenBLAS rounds differently for different cuts, so these never depend on the number of threads.
enum { TILE_ROWS = 512, TILE_COLUMNS = 384 };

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

static void multiply_tiles(const void *context, Span span) {
    const Matmul *op = context;
    int64_t across = divide_up(op->n, TILE_COLUMNS);
    for (int64_t tile = span.first; tile < span.end; tile++) {
        int64_t row = tile / across * TILE_ROWS, column = tile % across * TILE_COLUMNS;
        int rows = (int)min_i64(TILE_ROWS, op->m - row), columns = (int)min_i64(TILE_COLUMNS, op->n - column);
        const float *a = (const float *)op->a + row * (op->transpose_a ? 1 : op->a_stride);
        const float *b = (const float *)op->b + column * (op->transpose_b ? op->b_stride : 1);
        float *out = (float *)op->out + row * op->out_stride + column;
        for (int64_t i = 0; op->bias && i < rows; i++)
            memcpy(out + i * op->out_stride, (const float *)op->bias + column, (size_t)columns * sizeof *out);
        multiply(CblasRowMajor, op->transpose_a ? CblasTrans : CblasNoTrans,
                 op->transpose_b ? CblasTrans : CblasNoTrans, rows, columns, op->k, op->alpha, a, op->a_stride, b,
                 op->b_stride, op->accumulate || op->bias ? 1.0F : 0.0F, out, op->out_stride);
    }
}

void openblas_matmul(Backend *backend, const Matmul *op) {
    cpu_run(backend, multiply_tiles, op, divide_up(op->m, TILE_ROWS) * divide_up(op->n, TILE_COLUMNS),
            min_i64(op->m, TILE_ROWS) * min_i64(op->n, TILE_COLUMNS) * divide_up(op->k, 16));
}
