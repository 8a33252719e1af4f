#include "runtime/device/cuda/attention_check.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/device/cuda/queue.h"

// One example spans several tiles and ends within one. The other starts within a tile.
enum { LONG_ROWS = 141, ROWS = LONG_ROWS + 19, MOST_QUERY_HEADS = 2, MOST_SIZE = 256 };
// When the examples are given whole, so many of the long one's first tokens have no rows.
enum { SHARED = 125 };
enum { MOST_STATISTICS = ROWS * MOST_QUERY_HEADS, MOST_OUTPUTS = MOST_STATISTICS * MOST_SIZE };
enum { MOST_INPUTS = ROWS * (MOST_QUERY_HEADS + 2) * MOST_SIZE, MOST_KEYS_VALUES = ROWS * 2 * MOST_SIZE };

typedef enum { CAUSAL, BIDIRECTIONAL, WHOLE_EXAMPLES } TrialKind;

// Each array's size is a multiple of 16 bytes, so all are aligned.
typedef struct {
    uint16_t qkv[MOST_INPUTS], d_out[MOST_OUTPUTS];
    uint64_t keys[ROWS];
    int32_t starts[4], starts_after_shared[4];
} TrialInputs;

typedef struct {
    uint16_t out[MOST_OUTPUTS], d_qkv[MOST_INPUTS], d_keys_values[MOST_KEYS_VALUES];
    float log_sum_exp[MOST_STATISTICS], row_dots[MOST_STATISTICS];
} TrialResults;

// The host and the device each have one.
typedef struct {
    TrialInputs inputs;
    TrialResults plain, flash;
} AttentionTrial;

static void fill(uint16_t *array, size_t count, DType dtype, uint64_t key) {
    for (size_t i = 0; i < count; i++) {
        float value = (float)random_bits(key, i) * 0x1p-31F - 1;
        dtype_from_floats(&array[i], dtype, &value, 1);
    }
}

static void make_inputs(TrialInputs *inputs, DType dtype) {
    fill(inputs->qkv, MOST_INPUTS, dtype, random_derive(0, 1));
    fill(inputs->d_out, MOST_OUTPUTS, dtype, random_derive(0, 2));
    for (int row = 0; row < ROWS; row++)
        inputs->keys[row] = random_derive(1, row);
    inputs->starts[1] = LONG_ROWS;
    inputs->starts[2] = ROWS;
    inputs->starts_after_shared[1] = LONG_ROWS - SHARED;
    inputs->starts_after_shared[2] = ROWS - SHARED;
}

// The scale makes the softmax uneven enough that scores in the wrong places would show.
static AttentionBackward pose(const TrialInputs *inputs, TrialResults *results, Heads heads, TrialKind kind) {
    Attention forward = {.out = results->out,
                         .log_sum_exp = results->log_sum_exp,
                         .qkv = inputs->qkv,
                         .starts = inputs->starts,
                         .rows = ROWS,
                         .examples = 2,
                         .longest = LONG_ROWS,
                         .bidirectional = kind == BIDIRECTIONAL,
                         .scale = 4 / sqrtf((float)heads.size),
                         .heads = heads,
                         .dropout = {.probability = 0.1F, .keys = inputs->keys}};
    if (kind == WHOLE_EXAMPLES) {
        // Any numbers will do for the keys and values.
        forward.whole = (WholeExamples){.keys_values = inputs->qkv, .starts = inputs->starts, .tokens = ROWS};
        forward.starts = inputs->starts_after_shared;
        forward.rows = ROWS - SHARED;
        forward.dropout = (Dropout){0};
    }
    return (AttentionBackward){forward, results->d_qkv, inputs->d_out, results->row_dots, results->d_keys_values};
}

// The largest difference as a share of the largest value wanted; NaN if there is one anywhere.
static float disagreement(const void *got, const void *wanted, DType dtype, size_t count) {
    float difference = 0, largest = 0;
    for (size_t offset = 0; offset < count * dtype_size(dtype); offset += dtype_size(dtype)) {
        float a, b;
        dtype_to_floats(&a, (const char *)got + offset, dtype, 1);
        dtype_to_floats(&b, (const char *)wanted + offset, dtype, 1);
        if (isnan(a - b))
            return NAN;
        difference = fmaxf(difference, fabsf(a - b));
        largest = fmaxf(largest, fabsf(b));
    }
    return difference > 0 ? difference / largest : 0;
}

// The two differ by rounding the weights, and then the result: a few units in the last place of the largest values.
static void judge(const AttentionTrial *trial, DType dtype, const Attention *op, AttentionVerdict *verdict) {
    Heads heads = op->heads;
    const TrialResults *got = &trial->flash, *wanted = &trial->plain;
    float tolerance = dtype == DTYPE_BF16 ? 0x1p-5F : 0x1p-8F;
    size_t queries = (size_t)op->rows * heads.query, vectors = (size_t)op->rows * (heads.query + 2 * heads.key_value);
    size_t whole_vectors = (size_t)op->whole.tokens * 2 * heads.key_value;
    const struct {
        const char *name;
        float share;
    } parts[] = {{"output", disagreement(got->out, wanted->out, dtype, queries * heads.size)},
                 {"softmax", disagreement(got->log_sum_exp, wanted->log_sum_exp, DTYPE_F32, queries)},
                 {"gradient", disagreement(got->d_qkv, wanted->d_qkv, dtype, vectors * heads.size)},
                 {"gradient of whole examples",
                  disagreement(got->d_keys_values, wanted->d_keys_values, dtype, whole_vectors * heads.size)}};
    verdict->passed = true;
    for (size_t i = 0; i < COUNT_OF(parts) && verdict->passed; i++)
        if (!(parts[i].share <= tolerance)) {
            verdict->passed = false;
            snprintf(verdict->reason, sizeof verdict->reason, "its %s was off by %.2g of the largest value",
                     parts[i].name, parts[i].share);
        }
}

static bool run(Backend *backend, const Launcher *on, Heads heads, TrialKind kind, AttentionTrial *host,
                AttentionTrial *device, AttentionVerdict *verdict, Error *error) {
    *verdict = (AttentionVerdict){0};
    backend->ops->zero(backend, &device->plain, sizeof device->plain);
    backend->ops->zero(backend, &device->flash, sizeof device->flash);
    AttentionBackward plain = pose(&device->inputs, &device->plain, heads, kind);
    launch_plain_attention(on, &plain.forward);
    launch_plain_attention_backward(on, &plain);
    if (!cuda_succeeded(take_launch_error(), "starting plain attention", error))
        return false;

    AttentionBackward flash = pose(&device->inputs, &device->flash, heads, kind);
    launch_flash_attention(on, &flash.forward);
    launch_flash_attention_backward(on, &flash);
    cudaError_t launched = take_launch_error();
    if (!backend->ops->download(backend, host, device, sizeof *host, error))
        return false;
    if (launched == cudaSuccess)
        judge(host, on->dtype, &flash.forward, verdict);
    else
        snprintf(verdict->reason, sizeof verdict->reason, "it could not start: %s", cudaGetErrorString(launched));
    return true;
}

// An encoder's examples are never given whole.
static bool run_kinds(Backend *backend, const Launcher *on, Heads heads, bool bidirectional, AttentionTrial *host,
                      AttentionTrial *device, AttentionVerdict *verdict, Error *error) {
    make_inputs(&host->inputs, on->dtype);
    backend->ops->upload(backend, &device->inputs, &host->inputs, sizeof host->inputs);
    if (bidirectional)
        return run(backend, on, heads, BIDIRECTIONAL, host, device, verdict, error);
    return run(backend, on, heads, CAUSAL, host, device, verdict, error) &&
           (!verdict->passed || run(backend, on, heads, WHOLE_EXAMPLES, host, device, verdict, error));
}

bool attention_check(Backend *backend, const Launcher *on, Heads heads, bool bidirectional, AttentionVerdict *verdict,
                     Error *error) {
    Heads few = {.query = heads.query > heads.key_value ? MOST_QUERY_HEADS : 1, .key_value = 1, .size = heads.size};
    AttentionTrial *host = calloc(1, sizeof *host), *device = backend->ops->allocate(backend, sizeof *device);
    bool ran = host && device ? run_kinds(backend, on, few, bidirectional, host, device, verdict, error)
                              : backend->ops->synchronize(backend, error) && fail_memory(error);
    backend->ops->release(backend, device, sizeof *device);
    free(host);
    return ran;
}
