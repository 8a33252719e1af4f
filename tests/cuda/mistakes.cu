// Small CUDA programs, each in a right and a wrong form, to show that the emulation tells them apart.
// Usage: mistakes NAME right|wrong. tests/e2e/test_cuda_emulation.py says what each wrong form must report.
#include <cublasLt.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/device/cuda/device.cuh"

constexpr int COUNT = 64;
constexpr size_t BYTES = COUNT * sizeof(float);

static Launcher on;
static float *device, *other, *host; // COUNT each; the first starts as 1, 2, 3, ...

static void require(bool condition, const char *complaint) {
    if (!condition) {
        fprintf(stderr, "%s\n", complaint);
        exit(1);
    }
}

static void check(cudaError_t status) {
    require(status == cudaSuccess, cudaGetErrorName(status));
}

static void check(cublasStatus_t status) {
    require(status == CUBLAS_STATUS_SUCCESS, cublasLtGetStatusName(status));
}

static void finish() {
    check(cudaGetLastError());
    check(cudaStreamSynchronize(on.stream));
}

static void expect_device(float (*wanted)(int)) {
    check(cudaMemcpyAsync(host, device, BYTES, cudaMemcpyDeviceToHost, on.stream));
    finish();
    for (int i = 0; i < COUNT; i++)
        require(host[i] == wanted(i), "wrong result");
}

static void expect_reversed() {
    expect_device([](int i) { return float(COUNT - i); });
}

static void expect_zeros() {
    expect_device([](int) { return 0.0F; });
}

// Kernels

static __global__ void clear(float *values, int offset) {
    values[int(threadIdx.x) + offset] = 0;
}

static __global__ void reverse(float *values, bool with_barrier) {
    float *shared = shared_memory<float>();
    shared[threadIdx.x] = values[threadIdx.x];
    if (with_barrier)
        __syncthreads();
    values[threadIdx.x] = shared[COUNT - 1 - threadIdx.x];
}

static __global__ void reverse_by_copy(float *values, int offset, bool with_wait, bool wait_late) {
    float *shared = shared_memory<float>();
    if (threadIdx.x % 4 == 0)
        copy_async<16>(shared + threadIdx.x, values + threadIdx.x + offset, true);
    if (with_wait && !wait_late)
        wait_for_copies();
    __syncthreads();
    float value = shared[COUNT - 1 - threadIdx.x];
    if (with_wait && wait_late)
        wait_for_copies();
    __syncthreads();
    values[threadIdx.x] = value;
}

static __global__ void meet_at_barrier(unsigned threads) {
    if (threadIdx.x < threads)
        __syncthreads();
}

static __global__ void shuffle(unsigned lanes) {
    if (threadIdx.x % WARP < lanes)
        __shfl_xor_sync(ALL_LANES, 0, 1);
}

static __global__ void clear_wide(float *values) {
    if (threadIdx.x == 0)
        Pack<float, 4>::store(values, 0, {});
}

static __global__ void load_rows(const float *global) {
    uint32_t pairs[4];
    load_matrices(pairs, global ? global : shared_memory<float>());
}

static __global__ void take_from_block(float *values, unsigned source) {
    values[blockIdx.x * WARP + threadIdx.x] = blockIdx.x == source ? 0 : values[source * WARP + threadIdx.x];
}

// Streams

static cudaStream_t new_stream() {
    cudaStream_t stream;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

static void order(cudaStream_t earlier, cudaStream_t later) {
    cudaEvent_t event;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    check(cudaEventRecord(event, earlier));
    check(cudaStreamWaitEvent(later, event, 0));
    check(cudaEventDestroy(event));
}

// The main stream reverses the values, a second one copies them out, and the main one copies them back.
static void hand_over(bool second_waits, bool main_waits) {
    cudaStream_t second = new_stream();
    launch(&on, reverse, 1, COUNT, BYTES, device, true);
    if (second_waits)
        order(on.stream, second);
    check(cudaMemcpyAsync(other, device, BYTES, cudaMemcpyDeviceToDevice, second));
    if (main_waits)
        order(second, on.stream);
    check(cudaMemcpyAsync(device, other, BYTES, cudaMemcpyDeviceToDevice, on.stream));
    expect_reversed();
}

// Products of a 4 x 4 matrix with itself

struct Product {
    int offset = 0, stride = 4, chosen_columns = 4;
    uint32_t alignment = 256;
    size_t alignment_bytes = sizeof alignment;
};

static void multiply(Product product) {
    cublasLtHandle_t handle;
    cublasLtMatmulDescOpaque_t description;
    cublasLtMatrixLayoutOpaque_t square, chosen;
    cublasLtMatmulPreferenceOpaque_t preference;
    cublasLtMatmulHeuristicResult_t best;
    int found;
    float alpha = 1, beta = 0;
    check(cublasLtCreate(&handle));
    check(cublasLtMatmulDescInit(&description, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    check(cublasLtMatrixLayoutInit(&square, CUDA_R_32F, 4, 4, product.stride));
    check(cublasLtMatrixLayoutInit(&chosen, CUDA_R_32F, 4, product.chosen_columns, product.stride));
    check(cublasLtMatmulPreferenceInit(&preference));
    check(cublasLtMatmulPreferenceSetAttribute(&preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
                                               &product.alignment, product.alignment_bytes));
    check(cublasLtMatmulAlgoGetHeuristic(handle, &description, &square, &chosen, &chosen, &chosen, &preference, 1,
                                         &best, &found));
    check(cublasLtMatmul(handle, &description, &alpha, device + product.offset, &square, device, &square, &beta, other,
                         &square, other, &square, &best.algo, nullptr, 0, on.stream));
}

static const struct {
    const char *name;
    void (*run)(bool wrong);
} PROGRAMS[] = {
    {"overrun", [](bool wrong) { launch(&on, clear, 1, COUNT, 0, device, wrong ? 1 : 0); }},
    {"underrun", [](bool wrong) { launch(&on, clear, 1, COUNT, 0, device, wrong ? -1 : 0); }},
    {"use_after_free",
     [](bool wrong) {
         check(cudaFree(other));
         launch(&on, clear, 1, COUNT, 0, wrong ? other : device, 0);
     }},
    {"shared_overrun", [](bool wrong) { launch(&on, reverse, 1, COUNT, wrong ? BYTES - 4 : BYTES, device, true); }},
    {"misaligned_access", [](bool wrong) { launch(&on, clear_wide, 1, WARP, 0, device + (wrong ? 2 : 4)); }},
    {"host_reads_device", [](bool wrong) { require((wrong ? device : host)[0] == 1, "wrong result"); }},
    {"kernel_gets_host_pointer", [](bool wrong) { launch(&on, clear, 1, COUNT, 0, wrong ? host : device, 0); }},
    {"uninitialized_memory",
     [](bool wrong) {
         if (!wrong)
             check(cudaMemsetAsync(other, 0, BYTES, on.stream));
         device = other;
         expect_zeros();
     }},
    {"missing_barrier",
     [](bool wrong) {
         launch(&on, reverse, 1, COUNT, BYTES, device, !wrong);
         expect_reversed();
     }},
    {"divergent_barrier", [](bool wrong) { launch(&on, meet_at_barrier, 1, COUNT, 0, wrong ? WARP : COUNT); }},
    {"divergent_shuffle", [](bool wrong) { launch(&on, shuffle, 1, COUNT, 0, wrong ? WARP / 2 : WARP); }},
    {"order_of_blocks",
     [](bool wrong) {
         // Whichever block the other relies on, some launch runs it second.
         for (int turn = 0; turn < 4; turn++) {
             check(cudaMemsetAsync(device, 0xff, BYTES, on.stream));
             if (!wrong)
                 check(cudaMemsetAsync(device, 0, BYTES / 2, on.stream));
             launch(&on, take_from_block, 2, WARP, 0, device, 0);
             expect_zeros();
         }
     }},
    {"copy_read_early",
     [](bool wrong) {
         launch(&on, reverse_by_copy, 1, COUNT, BYTES, device, 0, true, wrong);
         expect_reversed();
     }},
    {"copy_never_awaited", [](bool wrong) { launch(&on, reverse_by_copy, 1, COUNT, BYTES, device, 0, !wrong, false); }},
    {"copy_out_of_bounds",
     [](bool wrong) { launch(&on, reverse_by_copy, 1, COUNT, BYTES, device, wrong ? 4 : 0, true, false); }},
    {"ldmatrix_from_global", [](bool wrong) { launch(&on, load_rows, 1, WARP, BYTES, wrong ? device : nullptr); }},
    {"empty_grid", [](bool wrong) { launch(&on, clear, wrong ? 0 : 1, COUNT, 0, device, 0); }},
    {"too_much_shared_memory",
     [](bool wrong) { launch(&on, reverse, 1, COUNT, (wrong ? 228 : 227) << 10, device, true); }},
    {"shared_memory_not_asked_for",
     [](bool wrong) { start_kernel(reverse, 1, COUNT, (wrong ? 49 : 48) << 10, on.stream, device, true); }},
    {"result_read_early",
     [](bool wrong) {
         launch(&on, clear, 1, COUNT, 0, device, 0);
         check(cudaMemcpyAsync(host, device, BYTES, cudaMemcpyDeviceToHost, on.stream));
         if (!wrong)
             finish();
         require(host[0] == 0, "wrong result");
     }},
    {"source_reused_early",
     [](bool wrong) {
         memset(host, 0, BYTES);
         check(cudaMemcpyAsync(device, host, BYTES, cudaMemcpyHostToDevice, on.stream));
         if (!wrong)
             finish();
         host[0] = 1;
         expect_zeros();
     }},
    {"pageable_copy",
     [](bool wrong) {
         static float ordinary[COUNT];
         check(cudaMemcpyAsync(device, wrong ? ordinary : host, BYTES, cudaMemcpyHostToDevice, on.stream));
     }},
    {"default_stream", [](bool wrong) { check(cudaMemsetAsync(device, 0, BYTES, wrong ? nullptr : on.stream)); }},
    {"no_wait_for_stream", [](bool wrong) { hand_over(true, !wrong); }},
    {"no_wait_by_stream",
     [](bool wrong) {
         setenv("EMULATED_ORDER", "early", true);
         hand_over(!wrong, true);
     }},
    {"full_launch_queue",
     [](bool wrong) {
         for (int i = 0; i < (wrong ? 1025 : 1024); i++)
             check(cudaMemsetAsync(device, 0, BYTES, on.stream));
     }},
    {"stale_allocation_error",
     [](bool wrong) {
         void *memory;
         require(cudaMalloc(&memory, size_t(1) << 40) == cudaErrorMemoryAllocation, "a terabyte was allocated");
         if (!wrong)
             cudaGetLastError();
     }},
    {"product_alignment", [](bool wrong) { multiply({.offset = 1, .alignment = wrong ? 256U : 4U}); }},
    {"product_overrun", [](bool wrong) { multiply({.offset = wrong ? 49 : 48, .alignment = 4}); }},
    {"product_stride", [](bool wrong) { multiply({.stride = wrong ? 3 : 5}); }},
    {"product_attribute_size", [](bool wrong) { multiply({.alignment_bytes = wrong ? 2U : 4U}); }},
    {"product_stale_algorithm", [](bool wrong) { multiply({.chosen_columns = wrong ? 3 : 4}); }},
};

static void set_up() {
    on.stream = new_stream();
    check(cudaMalloc((void **)&device, BYTES));
    check(cudaMalloc((void **)&other, BYTES));
    check(cudaMallocHost((void **)&host, BYTES));
    for (int i = 0; i < COUNT; i++)
        host[i] = float(i + 1);
    check(cudaMemcpyAsync(device, host, BYTES, cudaMemcpyHostToDevice, on.stream));
    finish();
}

// Without arguments, lists the names.
int main(int argc, char **argv) {
    for (const auto &program : PROGRAMS)
        if (argc == 1) {
            puts(program.name);
        } else if (argc == 3 && strcmp(argv[1], program.name) == 0) {
            set_up();
            program.run(strcmp(argv[2], "wrong") == 0);
            finish();
            return 0;
        }
    return argc == 1 ? 0 : 2;
}
