#include "runtime/device/cuda/cuda_backend.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/device/cuda/attention_check.h"
#include "runtime/device/cuda/matmul.h"
#include "runtime/device/cuda/staging.h"

enum { BF16_CAPABILITY = 80, TF32_CAPABILITY = 80 };

typedef struct {
    Backend base;
    CudaOptions options;
    CudaQueue queue;
    Staging staging;
    void *scratch; // the kernels' and cuBLASLt's in turn
    Launcher launcher;
    Multiplier *multiplier;
    bool use_flash;
    int64_t plain_products;
} Cuda;

static Cuda *cuda_of(Backend *backend) {
    return (Cuda *)backend;
}

PRINTF_LIKE(2) static void notify(const Cuda *cuda, const char *format, ...) {
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (cuda->options.notice)
        cuda->options.notice(cuda->options.notice_context, message);
}

// Memory. The driver may wait for the device in order to allocate or free, so the queue is drained first. After a
// failure it may never drain, and memory is left to the end of the process.

static void zero(Backend *backend, void *memory, size_t bytes) {
    CudaQueue *queue = &cuda_of(backend)->queue;
    if (!queue->failed && bytes > 0 && queue_check(queue, cudaMemsetAsync(memory, 0, bytes, queue->stream), "zero"))
        queue_count_operation(queue, "zero");
}

static void copy(Backend *backend, void *to, const void *from, size_t bytes) {
    CudaQueue *queue = &cuda_of(backend)->queue;
    if (!queue->failed && bytes > 0 &&
        queue_check(queue, cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, queue->stream), "copy"))
        queue_count_operation(queue, "copy");
}

static void *allocate(Backend *backend, size_t bytes) {
    CudaQueue *queue = &cuda_of(backend)->queue;
    void *memory = NULL;
    if (!queue_drain(queue))
        return NULL;
    cudaError_t status = cudaMalloc(&memory, bytes > 0 ? bytes : 1);
    if (status == cudaErrorMemoryAllocation) {
        take_launch_error(); // or the next operation would be blamed
        return NULL;
    }
    if (!queue_check(queue, status, "allocating memory"))
        return NULL;
    zero(backend, memory, bytes);
    return memory;
}

static void release(Backend *backend, void *memory, size_t bytes) {
    (void)bytes;
    CudaQueue *queue = &cuda_of(backend)->queue;
    if (memory && queue_drain(queue))
        queue_check(queue, cudaFree(memory), "freeing memory");
}

// Some is held back for kernels, which are loaded when first used.
static int64_t available_memory(Backend *backend) {
    size_t free_bytes = 0, total_bytes = 0;
    queue_check(&cuda_of(backend)->queue, cudaMemGetInfo(&free_bytes, &total_bytes), "measuring free memory");
    return max_i64(0, (int64_t)free_bytes - min_i64(512 << 20, (int64_t)total_bytes / 16));
}

static void upload(Backend *backend, void *to, const void *from, size_t bytes) {
    staging_upload(&cuda_of(backend)->staging, &cuda_of(backend)->queue, to, from, bytes);
}

static bool download(Backend *backend, void *to, const void *from, size_t bytes, Error *error) {
    Cuda *cuda = cuda_of(backend);
    return staging_download(&cuda->staging, &cuda->queue, to, from, bytes) || queue_report(&cuda->queue, error);
}

static bool synchronize(Backend *backend, Error *error) {
    return queue_drain(&cuda_of(backend)->queue) || queue_report(&cuda_of(backend)->queue, error);
}

// Operations

// The body of an operation: calls `launch` with the launcher and the other arguments, unless an error has stuck.
#define RUN(backend, launch, ...)                                                                                      \
    do {                                                                                                               \
        Cuda *running = cuda_of(backend);                                                                              \
        if (!running->queue.failed) {                                                                                  \
            queue_begin_launches(&running->queue);                                                                     \
            (launch)(&running->launcher, __VA_ARGS__);                                                                 \
            queue_count_operation(&running->queue, __func__);                                                          \
        }                                                                                                              \
    } while (0)

static void matmul(Backend *backend, const Matmul *op) {
    Cuda *cuda = cuda_of(backend);
    if (cuda->queue.failed)
        return;
    Error error;
    queue_begin_launches(&cuda->queue);
    Matmul dense = launch_expand(&cuda->launcher, op);
    MatmulResult result = multiplier_run(cuda->multiplier, &cuda->launcher, &dense, &error);
    if (result == MATMUL_FAILED) {
        // An earlier kernel's fault makes cuBLASLt fail too, and is the better thing to report.
        queue_count_operation(&cuda->queue, __func__);
        queue_drain(&cuda->queue);
        queue_fail(&cuda->queue, &error);
        return;
    }
    if (result == MATMUL_UNSUPPORTED) {
        if (cuda->plain_products++ == 0)
            notify(cuda,
                   "cuBLASLt has no algorithm for a %d x %d x %d product in %s; such products use a slower kernel",
                   op->m, op->n, op->k, dtype_name(backend->dtype));
        launch_plain_matmul(&cuda->launcher, &dense);
    }
    queue_count_operation(&cuda->queue, __func__);
}

static void column_sums(Backend *backend, float *sums, const void *in, int rows, int width) {
    RUN(backend, launch_column_sums, sums, in, rows, width);
}

static void copy_columns(Backend *backend, const CopyColumns *op) {
    RUN(backend, launch_copy_columns, op);
}

static void gather(Backend *backend, const Gather *op) {
    RUN(backend, launch_gather, op);
}

static void scatter(Backend *backend, const Scatter *op) {
    RUN(backend, launch_scatter, op);
}

static void norm(Backend *backend, const Norm *op) {
    RUN(backend, launch_norm, op);
}

static void norm_backward(Backend *backend, const NormBackward *op) {
    RUN(backend, launch_norm_backward, op);
}

static void head_norm(Backend *backend, const HeadNorm *op) {
    RUN(backend, launch_head_norm, op);
}

static void head_norm_backward(Backend *backend, const HeadNormBackward *op) {
    RUN(backend, launch_head_norm_backward, op);
}

static void rope(Backend *backend, const Rope *op) {
    RUN(backend, launch_rope, op);
}

static void attention(Backend *backend, const Attention *op) {
    bool flash = cuda_of(backend)->use_flash && flash_supports(backend->dtype, op);
    RUN(backend, flash ? launch_flash_attention : launch_plain_attention, op);
}

static void attention_backward(Backend *backend, const AttentionBackward *op) {
    bool flash = cuda_of(backend)->use_flash && flash_supports_backward(backend->dtype, op);
    RUN(backend, flash ? launch_flash_attention_backward : launch_plain_attention_backward, op);
}

static void activation(Backend *backend, const Activation *op) {
    RUN(backend, launch_activation, op);
}

static void activation_backward(Backend *backend, const ActivationBackward *op) {
    RUN(backend, launch_activation_backward, op);
}

static void convolution(Backend *backend, const Convolution *op) {
    RUN(backend, launch_convolution, op);
}

static void convolution_backward(Backend *backend, const ConvolutionBackward *op) {
    RUN(backend, launch_convolution_backward, op);
}

static void delta_rule(Backend *backend, const DeltaRule *op) {
    RUN(backend, launch_delta_rule, op);
}

static void delta_rule_backward(Backend *backend, const DeltaRuleBackward *op) {
    RUN(backend, launch_delta_states, &op->forward);
    RUN(backend, launch_delta_rule_backward, op);
}

static void cached_attention(Backend *backend, const CachedAttention *op) {
    RUN(backend, launch_cached_attention, op);
}

static void cached_convolution(Backend *backend, const CachedConvolution *op) {
    RUN(backend, launch_cached_convolution, op);
}

static void cached_delta_rule(Backend *backend, const CachedDeltaRule *op) {
    RUN(backend, launch_cached_delta_rule, op);
}

static void dropout(Backend *backend, const ApplyDropout *op) {
    RUN(backend, launch_dropout, op);
}

static void cross_entropy(Backend *backend, const CrossEntropy *op) {
    RUN(backend, launch_cross_entropy, op);
}

static void sum(Backend *backend, double *total, const float *values, int64_t count) {
    RUN(backend, launch_sum, total, values, count, false);
}

static void sum_squares(Backend *backend, double *total, const float *values, int64_t count) {
    RUN(backend, launch_sum, total, values, count, true);
}

static void adamw(Backend *backend, const AdamW *op) {
    RUN(backend, launch_adamw, op);
}

// Opening and closing

static void close_backend(Backend *backend) {
    Cuda *cuda = cuda_of(backend);
    bool drained = queue_drain(&cuda->queue);
    multiplier_close(cuda->multiplier, !drained);
    if (drained) {
        cudaFree(cuda->scratch);
        staging_close(&cuda->staging);
    }
    queue_close(&cuda->queue);
    free(cuda);
}

static const BackendOps CUDA_OPS = {
    .close = close_backend,
    .allocate = allocate,
    .release = release,
    .available_memory = available_memory,
    .upload = upload,
    .download = download,
    .synchronize = synchronize,
    .copy = copy,
    .zero = zero,
    .matmul = matmul,
    .thin_matmul = matmul,
    .column_sums = column_sums,
    .copy_columns = copy_columns,
    .gather = gather,
    .scatter = scatter,
    .norm = norm,
    .norm_backward = norm_backward,
    .head_norm = head_norm,
    .head_norm_backward = head_norm_backward,
    .rope = rope,
    .attention = attention,
    .attention_backward = attention_backward,
    .activation = activation,
    .activation_backward = activation_backward,
    .convolution = convolution,
    .convolution_backward = convolution_backward,
    .delta_rule = delta_rule,
    .delta_rule_backward = delta_rule_backward,
    .cached_attention = cached_attention,
    .cached_convolution = cached_convolution,
    .cached_delta_rule = cached_delta_rule,
    .dropout = dropout,
    .cross_entropy = cross_entropy,
    .sum = sum,
    .sum_squares = sum_squares,
    .adamw = adamw,
};

typedef struct {
    struct cudaDeviceProp properties;
    int capability, kernels_capability; // times ten
} Gpu;

static bool select_gpu(int index, Gpu *gpu, Error *error) {
    char action[32];
    snprintf(action, sizeof action, "opening GPU %d", index);
    if (!cuda_succeeded(cudaSetDevice(index), action, error) ||
        !cuda_succeeded(cudaGetDeviceProperties(&gpu->properties, index), action, error))
        return false;
    gpu->capability = gpu->properties.major * 10 + gpu->properties.minor;
    cudaError_t status = kernels_capability(&gpu->kernels_capability);
    if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction ||
        status == cudaErrorUnsupportedPtxVersion)
        return fail(error, ERROR_DEVICE_FAILED, "this build has no kernels for GPU %d (%s): run make CUDA_ARCHS=%d",
                    index, gpu->properties.name, gpu->capability);
    return cuda_succeeded(status, action, error);
}

static bool acquire(Cuda *cuda, Error *error) {
    CudaQueue *queue = &cuda->queue;
    if (!queue_open(queue, cuda->options.gpu) || !staging_open(&cuda->staging, queue) ||
        !queue_check(queue, cudaMalloc(&cuda->scratch, KERNEL_SCRATCH_BYTES), "allocating its workspace"))
        return queue_report(queue, error);
    cuda->launcher = (Launcher){queue->stream, cuda->base.dtype, cuda->scratch};
    cuda->multiplier = multiplier_open(cuda->base.tf32, error);
    return cuda->multiplier != NULL;
}

static DType choose_dtype(const Cuda *cuda, const Gpu *gpu) {
    if (cuda->options.dtype != DTYPE_BF16 || gpu->capability >= BF16_CAPABILITY)
        return cuda->options.dtype;
    notify(cuda, "GPU %d (%s) has no bf16 arithmetic, so it computes in fp32; fp16 would be faster", cuda->options.gpu,
           gpu->properties.name);
    return DTYPE_F32;
}

static bool check_attention(Cuda *cuda, Heads heads, Error *error) {
    if (!flash_supports_heads(cuda->base.dtype, heads)) {
        notify(cuda, "Tensor-core attention does not take heads of size %d, so the slower plain kernel is used",
               heads.size);
        return true;
    }
    AttentionVerdict verdict;
    if (!attention_check(&cuda->base, &cuda->launcher, heads, cuda->options.bidirectional, &verdict, error))
        return false;
    cuda->use_flash = verdict.passed;
    if (!verdict.passed)
        notify(cuda, "Tensor-core attention failed its check on GPU %d (%s), so the slower plain kernel is used",
               cuda->options.gpu, verdict.reason);
    return true;
}

static bool choose_attention(Cuda *cuda, const Gpu *gpu, Error *error) {
    const Heads *shapes = cuda->options.heads;
    cuda->use_flash = gpu->kernels_capability >= FLASH_CAPABILITY;
    if (cuda->base.dtype == DTYPE_F32 || gpu->capability < FLASH_CAPABILITY || shapes[0].size == 0)
        return true;
    if (!cuda->use_flash)
        notify(cuda, "This build is for older GPUs and has no tensor-core attention: run make CUDA_ARCHS=%d",
               gpu->capability);
    for (int i = 0; i < MAX_HEAD_SHAPES && shapes[i].size > 0 && cuda->use_flash; i++)
        if (!check_attention(cuda, shapes[i], error))
            return false;
    return true;
}

Backend *cuda_backend_create(const CudaOptions *options, Error *error) {
    Gpu gpu;
    if (!select_gpu(options->gpu, &gpu, error))
        return NULL;
    Cuda *cuda = calloc(1, sizeof *cuda);
    if (!cuda) {
        fail_memory(error);
        return NULL;
    }
    cuda->options = *options;
    bool tf32 = options->tf32 && options->dtype == DTYPE_F32 && gpu.capability >= TF32_CAPABILITY;
    cuda->base = cuda_profile(choose_dtype(cuda, &gpu), tf32, (int64_t)gpu.properties.totalGlobalMem);
    cuda->base.ops = &CUDA_OPS;
    cuda->base.fastest_dtype = gpu.capability >= BF16_CAPABILITY ? DTYPE_BF16 : DTYPE_F16;
    if (acquire(cuda, error) && choose_attention(cuda, &gpu, error))
        return &cuda->base;
    close_backend(&cuda->base);
    return NULL;
}

static void send_notice(void *link, const char *message) {
    link_send_event(link, "notice", NULL, "%s", message);
}

Backend *cuda_backend_open(const Placement *placement, Error *error) {
    CudaOptions options = {.gpu = (int)json_integer(link_start(placement->link), "gpu", placement->local_rank),
                           .dtype = placement->precision,
                           .tf32 = placement->tf32,
                           .bidirectional = placement->bidirectional,
                           .notice = send_notice,
                           .notice_context = placement->link};
    memcpy(options.heads, placement->heads, sizeof options.heads);
    return cuda_backend_create(&options, error);
}

cudaStream_t cuda_backend_stream(Backend *backend) {
    return cuda_of(backend)->queue.stream;
}

int64_t cuda_backend_plain_products(Backend *backend) {
    return cuda_of(backend)->plain_products;
}

void cuda_backend_await(Backend *backend, cudaEvent_t event) {
    CudaQueue *queue = &cuda_of(backend)->queue;
    if (!queue->failed)
        queue_check(queue, cudaStreamWaitEvent(queue->stream, event, 0), "waiting for another stream");
}

void cuda_backend_watch(Backend *backend, CudaWatcher watcher, void *context) {
    cuda_of(backend)->queue.watcher = watcher;
    cuda_of(backend)->queue.watcher_context = context;
}

void cuda_backend_note_collectives(Backend *backend, bool in_flight) {
    cuda_of(backend)->queue.beside_collectives = in_flight;
}
