// Stands in for the CUDA runtime under nvcc's own object files, and reports each launch instead of making it.
#include <map>

#include <cuda_runtime_api.h>

namespace {

struct {
    dim3 blocks, threads;
    size_t shared_bytes;
} configuration;

// Kernels register before this file's globals might be constructed.
std::map<const void *, const char *> &kernel_names() {
    static std::map<const void *, const char *> names;
    return names;
}

} // namespace

extern "C" {

void (*on_launch)(const char *kernel, const dim3 *blocks, const dim3 *threads, size_t shared_bytes, void **arguments);

void **__cudaRegisterFatBinary(void *) {
    return nullptr;
}

void __cudaRegisterFatBinaryEnd(void **) {}

void __cudaUnregisterFatBinary(void **) {}

void __cudaRegisterFunction(void **, const char *function, char *, const char *name, int, uint3 *, uint3 *, dim3 *,
                            dim3 *, int *) {
    kernel_names()[function] = name;
}

cudaError_t cudaFuncSetAttribute(const void *, cudaFuncAttribute, int) {
    return cudaSuccess;
}

unsigned __cudaPushCallConfiguration(dim3 blocks, dim3 threads, size_t shared_bytes, cudaStream_t) {
    configuration = {blocks, threads, shared_bytes};
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *blocks, dim3 *threads, size_t *shared_bytes, cudaStream_t *stream) {
    *blocks = configuration.blocks;
    *threads = configuration.threads;
    *shared_bytes = configuration.shared_bytes;
    *stream = nullptr;
    return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void *function, dim3 blocks, dim3 threads, void **arguments, size_t shared_bytes,
                             cudaStream_t) {
    on_launch(kernel_names().at(function), &blocks, &threads, shared_bytes, arguments);
    return cudaSuccess;
}

// nvcc 13 launches through a handle, for which the function's address serves.
cudaError_t __cudaGetKernel(const void **handle, const void *function) {
    *handle = function;
    return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void *handle, dim3 blocks, dim3 threads, void **arguments, size_t shared_bytes,
                               cudaStream_t stream) {
    return cudaLaunchKernel(handle, blocks, threads, arguments, shared_bytes, stream);
}
}
