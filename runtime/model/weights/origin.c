#include "runtime/model/weights/origin.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/pulse.h"
#include "runtime/common/base/random.h"

const StoredTensor *origin_find_embedding(const ModelConfig *config, const TensorSet *weights) {
    char name[TENSOR_NAME_SIZE];
    snprintf(name, sizeof name, "%s%s.weight", model_prefix(config), config->family->anatomy->embedding);
    const StoredTensor *stored = names_find_in_model(weights, config, name);
    return !stored && config->tied ? names_find_in_model(weights, config, HEAD_TENSOR) : stored;
}

// A tied pair may be stored under either name.
static const Tensor *base_tensor(const ModelSource *source, const Layout *layout, const Tensor *tensor) {
    return tensor == layout->head && source->config->tied ? layout->embedding : tensor;
}

const StoredTensor *origin_find_in_base(const ModelSource *source, const Layout *layout, const Tensor *tensor) {
    return base_tensor(source, layout, tensor) == layout->embedding
               ? origin_find_embedding(source->config, source->weights)
               : names_find_in_model(source->weights, source->config, tensor->name);
}

static bool check_shape(const ModelSource *source, const Tensor *tensor, const StoredTensor *stored, Error *error) {
    if (!stored->is_float)
        return fail(error, ERROR_BAD_MODEL, "the tensor %s is not fp32, bf16 or fp16; other types are not implemented",
                    stored->name);
    bool grows = tensor->per_token && source->new_tokens > 0 && stored->rows >= source->first_new_token &&
                 stored->rows < tensor->rows;
    if (stored->dimensions == tensor->dimensions && stored->columns == tensor->columns &&
        (stored->rows == tensor->rows || grows))
        return true;
    if (tensor->dimensions == 1)
        return fail(error, ERROR_BAD_MODEL, "the tensor %s has %lld values in %d dimensions, but the config gives [%d]",
                    stored->name, (long long)(stored->rows * stored->columns), stored->dimensions, tensor->columns);
    if (stored->dimensions != tensor->dimensions)
        return fail(error, ERROR_BAD_MODEL, "the tensor %s has %d dimensions, but the config gives %d", stored->name,
                    stored->dimensions, tensor->dimensions);
    return fail(error, ERROR_BAD_MODEL, "the tensor %s has the shape [%lld, %lld], but the config gives [%d, %d]",
                stored->name, (long long)stored->rows, (long long)stored->columns, tensor->rows, tensor->columns);
}

// PEFT loads whatever an adapter stores over the base, frozen or not. Of a tied pair it loads the head last.
const StoredTensor *origin_find_in_adapter(const ModelSource *source, const Layout *layout, const Tensor *tensor) {
    bool tied = tensor == layout->head && tensor == layout->embedding;
    const StoredTensor *head =
        tied ? names_find_in_adapter(source->adapter, source->config, MODEL_HEAD_MODULE, "weight") : NULL;
    return head ? head : names_find_adapted(source->adapter, source->config, tensor, "");
}

bool origin_find(const ModelSource *source, const Layout *layout, const Tensor *tensor, const StoredTensor **stored,
                 Error *error) {
    bool trained = source->trained && tensor->trainable;
    *stored = trained ? tensor_set_find(source->trained, name_in_checkpoint(layout, tensor).text)
                      : origin_find_in_adapter(source, layout, tensor);
    if (!*stored && trained)
        return fail(error, ERROR_BAD_CHECKPOINT, "the checkpoint lacks the tensor %s", tensor->name);
    if (!*stored && source->adapter && tensor->is_adapter)
        return fail(error, ERROR_BAD_MODEL, "the adapter lacks the tensor " ADAPTER_PREFIX "%s", tensor->name);
    if (!*stored && source->weights && !tensor->is_adapter && !(*stored = origin_find_in_base(source, layout, tensor)))
        return fail(error, ERROR_BAD_MODEL, "the weights lack the tensor %s, which the config calls for",
                    name_in_model(source->config, tensor->name).text);
    return !*stored || check_shape(source, tensor, *stored, error);
}

static bool average_old_rows(Origin *origin, int rows, Error *error) {
    int width = origin->tensor->columns;
    double *sums = calloc((size_t)width, sizeof *sums);
    if (!sums || !(origin->mean_row = calloc((size_t)width, sizeof *origin->mean_row))) {
        free(sums);
        return fail_memory(error);
    }
    for (int64_t row = 0; row < rows; row++) {
        stored_tensor_read(origin->stored, row * width, width, origin->mean_row);
        for (int column = 0; column < width; column++)
            sums[column] += origin->mean_row[column];
        pulse_advance();
    }
    for (int column = 0; column < width; column++)
        origin->mean_row[column] = (float)(sums[column] / rows);
    free(sums);
    return true;
}

bool origin_open(const ModelSource *source, const Layout *layout, const Tensor *tensor, uint64_t seed, Origin *origin,
                 Error *error) {
    const Tensor *base = base_tensor(source, layout, tensor);
    *origin = (Origin){.layout = layout, .tensor = base, .key = random_derive(seed, RANDOM_WEIGHTS)};
    for (const char *c = base->name; *c; c++)
        origin->key = random_derive(origin->key, (uint64_t)*c);
    if (!origin_find(source, layout, tensor, &origin->stored, error))
        return false;
    if (!origin->stored || !tensor->per_token || source->new_tokens == 0)
        return true;
    // Trained rows of the added tokens are kept.
    if (origin->stored != origin_find_in_base(source, layout, tensor) && origin->stored->rows == tensor->rows)
        return true;
    int end = origin->stored->rows < tensor->rows ? tensor->rows : source->first_new_token + source->new_tokens;
    origin->new_begin = (int64_t)source->first_new_token * tensor->columns;
    origin->new_end = (int64_t)end * tensor->columns;
    return average_old_rows(origin, source->first_new_token, error);
}

// Box and Muller's transform gives elements 2i and 2i + 1 together.
static void draw_normal(uint64_t key, float deviation, int64_t first, int64_t count, float *out) {
    for (int64_t index = first - first % 2; index < first + count; index += 2) {
        uint64_t bits = random_derive(key, (uint64_t)index);
        float radius = deviation * sqrtf(-2 * logf((float)((bits >> 40) + 1) * 0x1p-24F));
        float angle = (float)(bits & 0xffffff) * (float)(2 * M_PI * 0x1p-24), sine, cosine;
        sincosf(angle, &sine, &cosine);
        if (index >= first)
            out[index - first] = radius * cosine;
        if (index + 1 < first + count)
            out[index + 1 - first] = radius * sine;
    }
}

// From 0 up to 2.
static float draw_uniform(uint64_t key, int64_t index) {
    return (float)(random_derive(key, (uint64_t)index) >> 40) * 0x1p-23F;
}

static float draw_other(const Origin *origin, int64_t index) {
    const Tensor *tensor = origin->tensor;
    if (tensor->start == START_UNIFORM)
        return tensor->start_scale * (draw_uniform(origin->key, index) - 1);
    if (tensor->start == START_LOG_RATE)
        return logf(0.01F + 7.995F * draw_uniform(origin->key, index));
    return tensor->start == START_ONES;
}

static void draw(const Origin *origin, int64_t first, int64_t count, float *out) {
    const Tensor *tensor = origin->tensor;
    if (tensor->start == START_NORMAL)
        draw_normal(origin->key, tensor->start_scale, first, count, out);
    else
        for (int64_t i = 0; i < count; i++)
            out[i] = draw_other(origin, first + i);

    int64_t padding = origin->layout->config.padding_token;
    if ((tensor == origin->layout->embedding || tensor == origin->layout->layer_embedding) && padding != NO_TOKEN)
        for (int64_t i = max_i64(first, padding * tensor->columns);
             i < min_i64(first + count, (padding + 1) * tensor->columns); i++)
            out[i - first] = 0;
}

void origin_read(const Origin *origin, int64_t first, int64_t count, float *out) {
    const StoredTensor *stored = origin->stored;
    if (!stored)
        draw(origin, first, count, out);
    else if (first < stored->rows * stored->columns)
        stored_tensor_read(stored, first, min_i64(count, stored->rows * stored->columns - first), out);
    for (int64_t i = max_i64(first, origin->new_begin); i < min_i64(first + count, origin->new_end); i++)
        out[i - first] = origin->mean_row[i % origin->tensor->columns];
    pulse_advance();
}

void origin_close(Origin *origin) {
    if (origin->stored)
        stored_tensor_release(origin->stored);
    free(origin->mean_row);
    origin->mean_row = NULL;
}
