#include "tests/cuda/emulated.h"

#include <stdio.h>
#include <stdlib.h>

Notices notices;

int reset_emulation(void **state) {
    (void)state;
    static const char *const settings[] = {"EMULATED_GPUS",    "EMULATED_MEMORY",     "EMULATED_CAPABILITY",
                                           "EMULATED_ORDER",   "EMULATED_FAULT",      "EMULATED_FAULT_GPU",
                                           "EMULATED_LOADING", "CUDA_VISIBLE_DEVICES"};
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        unsetenv(settings[i]);
    return cudaDeviceReset() != cudaSuccess;
}

static void keep_notice(void *context, const char *message) {
    (void)context;
    notices.count++;
    snprintf(notices.last, sizeof notices.last, "%s", message);
}

Backend *try_open_emulated(DType dtype, Heads heads, Error *error) {
    notices = (Notices){0};
    return cuda_backend_create(&(CudaOptions){.dtype = dtype, .heads = {heads}, .notice = keep_notice}, error);
}

Backend *open_emulated(DType dtype, Heads heads) {
    Error error;
    Backend *backend = try_open_emulated(dtype, heads, &error);
    assert_ok(backend, &error);
    return backend;
}
