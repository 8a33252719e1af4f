// The C interface of the .cu files. Each function queues its kernels and leaves a failure to cudaGetLastError.
// How work is split depends on shapes alone, and nothing uses atomics, so results repeat bit for bit.
#pragma once

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "runtime/device/profile.h"

typedef struct {
    cudaStream_t stream;
    DType dtype;
    void *scratch; // KERNEL_SCRATCH_BYTES of device memory for partial sums, which lasts one operation
} Launcher;

void launch_copy_columns(const Launcher *on, const CopyColumns *op);
void launch_gather(const Launcher *on, const Gather *op);
void launch_scatter(const Launcher *on, const Scatter *op);
void launch_rope(const Launcher *on, const Rope *op);
void launch_dropout(const Launcher *on, const ApplyDropout *op);
void launch_activation(const Launcher *on, const Activation *op);
void launch_activation_backward(const Launcher *on, const ActivationBackward *op);
void launch_adamw(const Launcher *on, const AdamW *op);

void launch_norm(const Launcher *on, const Norm *op);
void launch_norm_backward(const Launcher *on, const NormBackward *op);
void launch_head_norm(const Launcher *on, const HeadNorm *op);
void launch_head_norm_backward(const Launcher *on, const HeadNormBackward *op);

void launch_convolution(const Launcher *on, const Convolution *op);
void launch_convolution_backward(const Launcher *on, const ConvolutionBackward *op);
void launch_delta_rule(const Launcher *on, const DeltaRule *op);
// Fills in the workspace, which is all of the forward pass but the outputs. Backward must follow it.
void launch_delta_states(const Launcher *on, const DeltaRule *op);
void launch_delta_rule_backward(const Launcher *on, const DeltaRuleBackward *op);

void launch_cached_attention(const Launcher *on, const CachedAttention *op);
void launch_cached_convolution(const Launcher *on, const CachedConvolution *op);
void launch_cached_delta_rule(const Launcher *on, const CachedDeltaRule *op);

void launch_column_sums(const Launcher *on, float *sums, const void *in, int rows, int width);
void launch_sum(const Launcher *on, double *total, const float *values, int64_t count, bool squares);
void launch_cross_entropy(const Launcher *on, const CrossEntropy *op);

// Expands a packed `b`, if the product has one, and returns the product that is left to do.
Matmul launch_expand(const Launcher *on, const Matmul *op);

// For any type, size and alignment, without tensor cores.
void launch_plain_matmul(const Launcher *on, const Matmul *op);
void launch_plain_attention(const Launcher *on, const Attention *op);
void launch_plain_attention_backward(const Launcher *on, const AttentionBackward *op);

// The compute capability, times ten, that the current device's copy of the kernels was written for.
cudaError_t kernels_capability(int *capability);

// Attention on tensor cores needs kernels of this capability, and a shape that it supports.
enum { FLASH_CAPABILITY = 80 };
bool flash_supports_heads(DType dtype, Heads heads);
bool flash_supports(DType dtype, const Attention *op);
bool flash_supports_backward(DType dtype, const AttentionBackward *op);
void launch_flash_attention(const Launcher *on, const Attention *op);
void launch_flash_attention_backward(const Launcher *on, const AttentionBackward *op);

#ifdef __cplusplus
}
#endif
