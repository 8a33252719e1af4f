// The operation cases on the first GPU, in each type that it has: gpu-cases [--large] [FILTER]
#include <string.h>

#include "runtime/cuda/cuda_backend.h"
#include "tests/ops/op_cases.h"

static void print_notice(void *context, const char *message) {
    (void)context;
    printf("%s\n", message);
}

static bool run_cases(DType dtype, OpOptions options) {
    Error error;
    Backend *backend = cuda_backend_create(&(CudaOptions){.dtype = dtype, .notice = print_notice}, &error);
    if (!backend) {
        printf("%s: %s\n", dtype_name(dtype), error.message);
        return false;
    }
    OpReport report = op_cases_run(backend, options);
    printf("%s: %d cases, %d failed\n", dtype_name(backend->dtype), report.cases, report.failures);
    backend->ops->close(backend);
    return report.cases > 0 && report.failures == 0;
}

int main(int argc, char **argv) {
    OpOptions options = {.log = stdout};
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--large") == 0)
            options.large = true;
        else
            options.filter = argv[i];
    }
    const DType dtypes[] = {DTYPE_F32, DTYPE_BF16, DTYPE_F16};
    bool passed = true;
    for (size_t i = 0; i < COUNT_OF(dtypes); i++)
        passed &= run_cases(dtypes[i], options);
    return passed ? 0 : 1;
}
