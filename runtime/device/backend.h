// The table of operations that the model is written over. The CPU and CUDA back ends fill it in.
//
// 1. Pointers in operations are device memory. `void *` holds the back end's compute type; arithmetic is fp32.
// 2. Matrices are row-major and dense unless a stride is given. Any size from 1 up is valid, and a pointer is only
//    promised its element's alignment, though buffers and most tensors start on 256 bytes.
// 3. Operations run in order and may finish later. They allocate nothing and report nothing: a failure sticks, and
//    the next `download` or `synchronize` returns it.
// 4. The same operations on the same inputs give the same bits. Gradients of weights are fp32 and are added to.
// 5. The pulse advances as operations finish.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "runtime/common/base/error.h"
#include "runtime/device/dropout.h"
#include "runtime/device/storage.h"

enum { MAX_HEAD_SIZE = 512, MAX_DELTA_HEAD_SIZE = 128, MAX_CONVOLUTION_TAPS = 8 };

// out[m, n] = (accumulate ? out : 0) + alpha * a[m, k] * b[k, n] + bias[n]
typedef struct {
    void *out;
    const void *a, *b;
    const void *bias; // optional; never with `out_f32`, and with `accumulate` only in a 16-bit type
    int m, n, k;
    int out_stride, a_stride, b_stride; // elements from one stored row to the next
    bool transpose_a, transpose_b;      // stored as [k, m], or as [n, k]
    bool accumulate, out_f32;
    float alpha;
    // Optional: stands for `b`, as stored, and gives the bits that its values would give there. A back end without
    // `host_memory` expands all of it into `expanded`; one with it expands a piece at a time, into its own caches.
    const PackedMatrix *packed_b;
    void *expanded;
} Matmul;

// out[row] = table[indices[row]] + extra_table[extra_indices[row]]
typedef struct {
    void *out;
    const void *table, *extra_table; // the extra one is optional
    const int32_t *indices, *extra_indices;
    int rows, width;
    const PackedMatrix *packed_table; // optional, and only with `host_memory`: stands for `table`
    int table_gap;                    // elements from the end of one of its rows to the next
} Gather;

// Group g is the rows listed in rows[starts[g] .. starts[g + 1]). Keys are distinct.
typedef struct {
    const int32_t *keys, *starts, *rows;
    int count;
} RowGroups;

// Gather's backward: table[a group's key] = the sum of its rows of `in`, in their order. Other rows stay as they are.
typedef struct {
    void *table;
    const void *in;
    RowGroups groups;
    int width, table_gap;
    bool is_weight_grad; // so the table is fp32, and is added to
} Scatter;

// to = (accumulate ? to : 0) + scale * factor * from, over `runs` runs of `width` columns in each row. Rows begin a
// stride apart, and runs a step. `to` may be `from`.
typedef struct {
    void *to;
    const void *from;
    const void *factor; // one element; optional
    float scale;
    bool accumulate;
    int rows, runs, width;
    int to_stride, to_step, from_stride, from_step;
} CopyColumns;

typedef enum { NORM_LAYER, NORM_RMS } NormKind;

// With a branch: sum = residual + dropout(branch), rounded to the compute type, and out = norm(sum).
// Without: out = norm(residual). `sum` may be `residual`, and `out` may be `branch`.
typedef struct {
    void *out, *sum;
    float *stats; // [rows, 2]: mean (0 for RMS) and reciprocal deviation
    const void *residual, *branch;
    const void *weight, *bias; // [width]; RMS has no bias
    NormKind kind;
    float epsilon;
    float weight_offset; // added to each weight
    int rows, width;
    Dropout dropout;
} Norm;

// d_residual = (accumulate ? d_residual : 0) + the gradient of the norm's input; d_branch = dropout(d_residual).
typedef struct {
    void *d_residual;
    void *d_branch;                 // optional; may be `d_out`
    float *weight_grad, *bias_grad; // each optional
    const void *d_out, *input, *weight;
    const float *stats;
    NormKind kind;
    float weight_offset;
    bool accumulate;
    int rows, width;
    Dropout dropout;
} NormBackward;

// A row of `qkv` is `query` heads, then `key_value` key heads, then as many value heads, each `size` wide. Only
// attention itself needs any keys and values.
typedef struct {
    int query, key_value, size;
} Heads;

static inline int heads_width(Heads heads) {
    return (heads.query + 2 * heads.key_value) * heads.size;
}

// RMS norm over each query and key head. Values are copied through, or normalized without a weight.
typedef struct {
    void *out;    // like qkv
    float *stats; // [rows, normalized heads] reciprocal deviations
    const void *qkv;
    const void *query_weight, *key_weight; // [size]
    float epsilon, weight_offset;
    bool normalizes_values;
    int rows;
    Heads heads;
} HeadNorm;

static inline HOST_AND_DEVICE int normalized_heads(const HeadNorm *op) {
    return op->heads.query + (op->normalizes_values ? 2 : 1) * op->heads.key_value;
}

typedef struct {
    HeadNorm forward;                           // as it ran; its `out` is not read
    void *d_qkv;                                // in: the gradient of `out`; out: that of `qkv`
    float *query_weight_grad, *key_weight_grad; // each optional
} HeadNormBackward;

// Rotates the pairs (i, i + rotated / 2) of each query and key head in place. The inverse is the backward pass.
typedef struct {
    void *qkv;
    const float *angles;      // [positions, rotated]: rotated / 2 cosines, then as many sines
    const int32_t *positions; // [rows]
    bool inverse;
    int rows;
    int rotated; // even, and at most a head's size
    Heads heads;
} Rope;

// For examples whose first tokens have no rows in the batch, since another example's rows stand for them. An example's
// rows are then its last positions, and the keys and values of all its positions are here instead of in `qkv`.
typedef struct {
    const void *keys_values; // [tokens, 2 * key_value * size]; NULL if every token has a row
    const int32_t *starts;   // [examples + 1]: example e is tokens starts[e] .. starts[e + 1]
    int tokens;
} WholeExamples;

// Attention within each example. Query head h uses key head h / (query / key_value).
typedef struct {
    void *out;          // [rows, query * size]
    float *log_sum_exp; // [rows, query], of the scaled scores before dropout
    const void *qkv;
    const int32_t *starts; // [examples + 1]: example e is rows starts[e] .. starts[e + 1], of which it has one or more
    WholeExamples whole;   // optional; never with dropout or `bidirectional`
    int rows, examples;
    int longest;        // in tokens
    int window;         // a token sees itself and the window - 1 before it; 0 means all before it
    bool bidirectional; // it sees its whole example instead; only without a window
    float scale;
    Heads heads; // size is at most MAX_HEAD_SIZE
    Dropout dropout;
} Attention;

typedef struct {
    Attention forward; // as it ran; its outputs are read
    void *d_qkv;       // overwritten; with whole examples, only its queries
    const void *d_out;
    float *row_dots;     // [rows, query] of scratch
    void *d_keys_values; // overwritten; only with whole examples, and shaped like their keys and values
} AttentionBackward;

typedef enum {
    ACTIVATION_GELU_TANH,
    ACTIVATION_GELU,
    ACTIVATION_SILU,
    ACTIVATION_SIGMOID,
    ACTIVATION_TANH,
    ACTIVATION_RELU
} ActivationKind;

// out = f(in) * up, all [rows, width].
typedef struct {
    void *out;
    const void *in, *up; // `up` is optional
    ActivationKind kind;
    int rows, width, in_stride, up_stride;
} Activation;

typedef struct {
    Activation forward; // as it ran; its output is not read
    void *d_in, *d_up;  // each shaped like what it is the gradient of, and may be that
    const void *d_out;
} ActivationBackward;

// out = f(the sum over t of weight[column, t] * in[row - (taps - 1 - t), column]). Rows before an example are zero.
typedef struct {
    void *out;                // [rows, width]
    const void *in;           // [rows, width], with rows `in_stride` apart
    const void *weight;       // [width, taps]
    const int32_t *positions; // [rows], within each example
    ActivationKind kind;
    int rows, width, in_stride, taps; // at most MAX_CONVOLUTION_TAPS
} Convolution;

typedef struct {
    Convolution forward; // as it ran; its output is not read
    void *d_in;          // shaped like `in`; overwritten
    float *weight_grad;  // optional
    void *d_out;         // used as scratch
} ConvolutionBackward;

// A row of `qkv` is `key` query heads and `key` key heads, each `key_size` wide, then `value` value heads.
typedef struct {
    int key, value;           // value head h uses query and key head h / (value / key)
    int key_size, value_size; // at most MAX_DELTA_HEAD_SIZE
} DeltaHeads;

// The gated delta rule, for each value head of each example, with a state S of [key_size, value_size] that starts at 0:
//   q and k are divided by sqrt(their sum of squares + 1e-6), and q also by sqrt(key_size)
//   beta = sigmoid(b);  g = -exp(log_rate) * softplus(a + step_bias)
//   S = exp(g) * S;  S += k (beta * (v - S'k))';  out = S'q
typedef struct {
    void *out; // [rows, value * value_size]
    const void *qkv;
    const void *gates;                // [rows, 2 * value]: every b, then every a, with rows `gate_stride` apart
    const void *log_rate, *step_bias; // [value]
    const int32_t *starts;            // as for attention
    float *workspace;                 // [rows, delta_workspace_width(heads)]; backward expects nothing in it
    int rows, examples, gate_stride;
    DeltaHeads heads;
} DeltaRule;

typedef struct {
    DeltaRule forward;                     // as it ran; its output is not read
    void *d_qkv, *d_gates;                 // shaped like `qkv` and `gates`; overwritten
    float *log_rate_grad, *step_bias_grad; // each optional
    const void *d_out;
} DeltaRuleBackward;

// A pass that generates has a piece of each of some sequences. What earlier passes left of a sequence lies in its
// slot of a cache, in an order that is the back end's own. A cache need not be cleared: position 0 starts a slot anew.
typedef struct {
    const int32_t *starts;            // [count + 1]: piece p is rows starts[p] .. starts[p + 1]
    const int32_t *slots, *positions; // [rows]; a piece has a slot to itself, and goes on where that one's last ended
    int rows, count, longest;
    int furthest; // the highest position
} Pieces;

enum { CACHE_PAGE = 64 };

// Causal attention, as above, to the keys and values of a ring that has the last `capacity` positions of each slot.
typedef struct {
    void *out;
    const void *qkv;
    void *cache; // [slots, capacity * 2 * key_value * size]
    bool stores; // the rows' keys and values go in first; without it, they must be there already
    Pieces pieces;
    int capacity; // a multiple of CACHE_PAGE, with room for all that a piece's rows see
    int window;
    float scale;
    Heads heads;
} CachedAttention;

typedef struct {
    Convolution convolution; // whose rows before a piece are not zero, but those of the slot
    Pieces pieces;
    void *history; // [slots, taps * width]
} CachedConvolution;

typedef struct {
    DeltaRule rule; // whose states start from those of the slots; it needs no workspace
    Pieces pieces;
    float *states; // [slots, value * key_size * value_size]
} CachedDeltaRule;

// out = (accumulate ? out : 0) + dropout(in). `out` may be `in`.
typedef struct {
    void *out;
    const void *in;
    bool accumulate;
    int rows, width;
    Dropout dropout;
} ApplyDropout;

// Columns from `vocabulary` up to `stride` are padding: they stay out of the softmax and get a zero gradient.
typedef struct {
    void *logits;       // [rows, stride]; with `backward`, overwritten by scale * the gradient of the row's loss
    float *losses;      // [rows]; not finite if any logit of the row is NaN, or +infinity without a cap
    int32_t *predicted; // [rows], optional: the first column with the largest logit (under a cap, within rounding)
    const int32_t *labels;
    bool backward;
    float scale;
    const float *weights; // [rows], optional: a factor for each row's loss, and so for its gradient
    float smoothing;      // the share of the target that is spread evenly over the vocabulary
    float cap;            // unless 0, the softmax is of cap * tanh(logits / cap)
    int rows, vocabulary, stride;
} CrossEntropy;

// With g = grads * grad_scale:
//   first = beta1 * first + (1 - beta1) * g;  second = beta2 * second + (1 - beta2) * g * g
//   master = master * decay - step_size * first / (sqrt(second) / second_correction + epsilon)
// Then `weights` gets `master` rounded, and `grads` gets zeros. In fp32, `weights` and `master` are the same memory.
typedef struct {
    void *weights;
    float *master, *grads, *first, *second;
    int64_t count;
    float grad_scale, decay, step_size, second_correction, epsilon;
    float beta1, beta2, one_minus_beta1, one_minus_beta2; // the differences are taken in double
} AdamW;

typedef struct Backend Backend;

typedef struct {
    void (*close)(Backend *backend);
    // Only with `bf16_products`, which it ends.
    void (*keep_to_fp32)(Backend *backend);

    // Zeroed, and aligned to 256 bytes. NULL when the device is full, after which the back end is still usable.
    void *(*allocate)(Backend *backend, size_t bytes);
    void (*release)(Backend *backend, void *memory, size_t bytes);
    // What the device has free now.
    int64_t (*available_memory)(Backend *backend);

    // `from` may be reused at once. Does not wait for earlier operations.
    void (*upload)(Backend *backend, void *to, const void *from, size_t bytes);
    // These two wait for all earlier operations.
    bool (*download)(Backend *backend, void *to, const void *from, size_t bytes, Error *error);
    bool (*synchronize)(Backend *backend, Error *error);
    void (*copy)(Backend *backend, void *to, const void *from, size_t bytes);
    void (*zero)(Backend *backend, void *memory, size_t bytes);

    void (*matmul)(Backend *backend, const Matmul *op);
    // The same product, for a few rows and without `transpose_a`. It may round differently.
    void (*thin_matmul)(Backend *backend, const Matmul *op);
    // sums[column] += in[0 .. rows, column]
    void (*column_sums)(Backend *backend, float *sums, const void *in, int rows, int width);
    void (*copy_columns)(Backend *backend, const CopyColumns *op);
    void (*gather)(Backend *backend, const Gather *op);
    void (*scatter)(Backend *backend, const Scatter *op);
    void (*norm)(Backend *backend, const Norm *op);
    void (*norm_backward)(Backend *backend, const NormBackward *op);
    void (*head_norm)(Backend *backend, const HeadNorm *op);
    void (*head_norm_backward)(Backend *backend, const HeadNormBackward *op);
    void (*rope)(Backend *backend, const Rope *op);
    void (*attention)(Backend *backend, const Attention *op);
    void (*attention_backward)(Backend *backend, const AttentionBackward *op);
    void (*activation)(Backend *backend, const Activation *op);
    void (*activation_backward)(Backend *backend, const ActivationBackward *op);
    void (*convolution)(Backend *backend, const Convolution *op);
    void (*convolution_backward)(Backend *backend, const ConvolutionBackward *op);
    void (*delta_rule)(Backend *backend, const DeltaRule *op);
    void (*delta_rule_backward)(Backend *backend, const DeltaRuleBackward *op);
    void (*cached_attention)(Backend *backend, const CachedAttention *op);
    void (*cached_convolution)(Backend *backend, const CachedConvolution *op);
    void (*cached_delta_rule)(Backend *backend, const CachedDeltaRule *op);
    void (*dropout)(Backend *backend, const ApplyDropout *op);
    void (*cross_entropy)(Backend *backend, const CrossEntropy *op);
    // *total += the sum of the values, or of their squares. Not finite if any value is not.
    void (*sum)(Backend *backend, double *total, const float *values, int64_t count);
    void (*sum_squares)(Backend *backend, double *total, const float *values, int64_t count);
    void (*adamw)(Backend *backend, const AdamW *op);
} BackendOps;

// The first member of each back end's own state.
struct Backend {
    const BackendOps *ops;
    const char *device; // "cpu" or "cuda"
    DType dtype;
    DType fastest_dtype;   // on this device
    bool tf32;             // only with fp32
    bool bf16_products;    // only with fp32: `matmul`, but not `thin_matmul`, rounds its factors to bf16
    bool host_memory;      // the host may read and write device memory directly
    int head_rows;         // target positions per slice of the output head
    int64_t scratch_bytes; // what the back end holds for itself, whatever the batch
};

// As a spec asks for it, and a job reports it.
static inline const char *backend_precision(const Backend *backend) {
    return precision_name(backend->bf16_products ? DTYPE_BF16 : backend->dtype, backend->tf32);
}
