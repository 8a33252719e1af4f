// One family of operation cases on the first GPU, with a line for each. Without arguments it lists the families.
//
//   gpu-cases FAMILY PRECISION [--large] [--plain-matmul]
//
// With --plain-matmul, products take the kernel that serves when cuBLASLt has no algorithm. Without it, a product as
// well aligned as a real model's must not need that kernel, or the cases could pass with cuBLASLt never having run.
#include <string.h>

#include "runtime/device/cuda/cuda_backend.h"
#include "runtime/device/cuda/kernels.h"
#include "tests/ops/op_cases.h"

static void print_notice(void *context, const char *message) {
    (void)context;
    puts(message);
}

static void plain_matmul(Backend *backend, const Matmul *op) {
    Launcher launcher = {.stream = cuda_backend_stream(backend), .dtype = backend->dtype};
    Matmul dense = launch_expand(&launcher, op);
    launch_plain_matmul(&launcher, &dense);
}

static const BackendOps *own_ops;
static int products, aligned_fallbacks;

static void watched_matmul(Backend *backend, const Matmul *op) {
    int64_t before = cuda_backend_plain_products(backend);
    own_ops->matmul(backend, op);
    products++;
    uintptr_t addresses = (uintptr_t)op->out | (uintptr_t)op->a | (uintptr_t)op->b | (uintptr_t)op->bias;
    int counts = op->m | op->n | op->k | op->out_stride | op->a_stride | op->b_stride;
    if (cuda_backend_plain_products(backend) == before || addresses % 16 || counts % 8)
        return;
    aligned_fallbacks++;
    printf("FAILED: no algorithm for the aligned product %dx%dx%d %c%c%s%s%s\n", op->m, op->n, op->k,
           op->transpose_a ? 'T' : 'N', op->transpose_b ? 'T' : 'N', op->accumulate ? " accumulate" : "",
           op->bias ? " bias" : "", op->out_f32 ? " fp32" : "");
}

static bool has_flag(char **arguments, const char *flag) {
    while (*arguments && strcmp(*arguments, flag) != 0)
        arguments++;
    return *arguments;
}

static Backend *open_backend(const char *precision, Error *error) {
    CudaOptions options = {.tf32 = strcmp(precision, "tf32") == 0, .notice = print_notice};
    for (DType dtype = DTYPE_F32; dtype <= DTYPE_F16; dtype++)
        if (strcmp(precision, precision_name(dtype, options.tf32)) == 0) {
            options.dtype = dtype;
            return cuda_backend_create(&options, error);
        }
    error_set(error, ERROR_INVALID_REQUEST, "%s is not a precision", precision);
    return NULL;
}

int main(int argc, char **argv) {
    setlinebuf(stdout);
    if (argc < 3) {
        for (size_t i = 0; op_family(i); i++)
            puts(op_family(i));
        return 0;
    }
    Error error;
    Backend *backend = open_backend(argv[2], &error);
    if (!backend) {
        puts(error.message);
        return 1;
    }
    own_ops = backend->ops;
    BackendOps ops = *own_ops;
    ops.thin_matmul = ops.matmul = has_flag(argv, "--plain-matmul") ? plain_matmul : watched_matmul;
    backend->ops = &ops;
    OpOptions options = {.family = argv[1], .large = has_flag(argv, "--large"), .verbose = true, .log = stdout};
    OpReport report = op_cases_run(backend, options);
    if (report.not_run)
        printf("%d cases were not run after that\n", report.not_run);
    if (products)
        printf("cuBLASLt took %d of %d products\n", products - (int)cuda_backend_plain_products(backend), products);
    ops.close(backend);
    return report.cases > 0 && report.failures == 0 && aligned_fallbacks == 0 ? 0 : 1;
}
