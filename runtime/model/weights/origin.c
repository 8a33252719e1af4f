#include "runtime/model/weights/origin.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/pulse.h"
#include "runtime/model/weights/fresh.h"

const StoredTensor *origin_find_embedding(const ModelConfig *config, const TensorSet *weights) {
    char name[TENSOR_NAME_SIZE];
    snprintf(name, sizeof name, "%s%s.weight", model_prefix(config), config->family->anatomy->embedding);
    const StoredTensor *stored = names_find_in_model(weights, config, name);
    return !stored && config->tied ? names_find_in_model(weights, config, HEAD_TENSOR) : stored;
}

// A tied pair may be stored under either name.
static const Tensor *base_tensor(const ModelSource *source, const Layout *layout, const Tensor *tensor) {
    return tensor == layout->head && tensor->per_token && source->config->tied ? layout->embedding : tensor;
}

const StoredTensor *origin_find_in_base(const ModelSource *source, const Layout *layout, const Tensor *tensor) {
    return base_tensor(source, layout, tensor) == layout->embedding
               ? origin_find_embedding(source->config, source->weights)
               : names_find_in_model(source->weights, source->config, tensor->name);
}

// Whether the tensor's 4-bit form is its transpose: that is always [outputs, inputs].
static bool is_transposed(const Layout *layout, const Tensor *tensor) {
    return layout->input_major && tensor->is_linear;
}

static bool check_shape(const ModelSource *source, const Layout *layout, const Tensor *tensor,
                        const StoredTensor *stored, Error *error) {
    StoredTensor turned = *stored;
    if (stored->nf4 && is_transposed(layout, tensor)) {
        turned.rows = stored->columns;
        turned.columns = stored->rows;
        stored = &turned;
    }
    if (!stored->is_float)
        return fail(
            error, ERROR_BAD_MODEL,
            "the tensor %s is not fp32, bf16, fp16, or NF4 with its quant_state; other types are not implemented",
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
    if (!trained && tensor->per_class && source->fresh_head) {
        *stored = NULL;
        return true;
    }
    *stored = trained ? tensor_set_find(source->trained, name_in_checkpoint(layout, tensor).text)
                      : origin_find_in_adapter(source, layout, tensor);
    if (!*stored && trained)
        return fail(error, ERROR_BAD_CHECKPOINT, "the checkpoint lacks the tensor %s", tensor->name);
    if (!*stored && source->adapter && tensor->is_adapter)
        return fail(error, ERROR_BAD_MODEL, "the adapter lacks the tensor " ADAPTER_PREFIX "%s", tensor->name);
    // The model's own head means nothing after a seeded layer.
    bool may_be_fresh = tensor->is_optional && (source->fresh_head || source->adapter);
    if (!*stored && source->weights && !tensor->is_adapter &&
        !(*stored = origin_find_in_base(source, layout, tensor)) && !may_be_fresh)
        return fail(error, ERROR_BAD_MODEL, "the weights lack the tensor %s, which the config calls for",
                    name_in_model(source->config, tensor->name).text);
    return !*stored || check_shape(source, layout, tensor, *stored, error);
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

static bool place_new_rows(Origin *origin, const ModelSource *source, const Tensor *tensor, Error *error) {
    if (!origin->stored || !tensor->per_token || source->new_tokens == 0)
        return true;
    // Trained rows of the added tokens are kept.
    if (origin->stored != origin_find_in_base(source, origin->layout, tensor) && origin->stored->rows == tensor->rows)
        return true;
    int end = origin->stored->rows < tensor->rows ? tensor->rows : source->first_new_token + source->new_tokens;
    origin->new_begin = (int64_t)source->first_new_token * tensor->columns;
    origin->new_end = (int64_t)end * tensor->columns;
    return average_old_rows(origin, source->first_new_token, error);
}

static bool is_to_quantize(const ModelSource *source, const Tensor *tensor) {
    return source->quantization && tensor->is_linear &&
           !quantization_skips(source->quantization, name_of_module(tensor).text);
}

Storage origin_storage(const ModelSource *source, const Tensor *tensor, const StoredTensor *stored) {
    if (tensor->trainable || (tensor->per_token && source->new_tokens > 0))
        return STORAGE_F32;
    if (stored && stored->nf4 && tensor->is_linear)
        return stored->nf4->values.scale_book ? STORAGE_NESTED_NF4 : STORAGE_NF4;
    if (is_to_quantize(source, tensor))
        return source->quantization->bnb_4bit_use_double_quant ? STORAGE_NESTED_NF4 : STORAGE_NF4;
    return (Storage)(stored ? stored->dtype : source->unread_dtype);
}

// Piece by piece. A matrix of [inputs, outputs] is quantized as its transpose, and so is read whole first.
static bool quantize(const Origin *origin, void *memory, bool nested, Error *error) {
    enum { PIECE = 1 << 17 };
    const Tensor *tensor = origin->tensor;
    int64_t total = tensor_elements(tensor), blocks = divide_up(total, NF4_BLOCK);
    bool transposes = is_transposed(origin->layout, tensor);
    float *piece = malloc((size_t)(PIECE + blocks + (transposes ? total : 0)) * sizeof *piece);
    if (!piece)
        return fail_memory(error);
    Nf4Writer writer = {memory, piece + PIECE, total, nested};
    float *whole = writer.scales + blocks;
    if (transposes)
        origin_read(origin, 0, total, whole);
    for (int64_t first = 0; first < total; first += PIECE) {
        int64_t count = min_i64(PIECE, total - first);
        if (transposes)
            for (int64_t i = first; i < first + count; i++)
                piece[i - first] = whole[i % tensor->rows * tensor->columns + i / tensor->rows];
        else
            origin_read(origin, first, count, piece);
        nf4_write(&writer, first, count, piece);
    }
    nf4_finish(&writer);
    free(piece);
    return true;
}

static bool pack(Origin *origin, Storage storage, Error *error) {
    int64_t count = tensor_elements(origin->tensor);
    bool nested = storage == STORAGE_NESTED_NF4;
    if (!(origin->packed = calloc(1, (size_t)storage_bytes(storage, count))))
        return fail_memory(error);
    if (origin->nf4.codes)
        nf4_copy(origin->packed, &origin->nf4, count);
    else if (!quantize(origin, origin->packed, nested, error))
        return false;
    origin->nf4 = nf4_at(origin->packed, count, nested);
    pulse_advance();
    return true;
}

bool origin_open(const ModelSource *source, const Layout *layout, const Tensor *tensor, uint64_t seed, Origin *origin,
                 Error *error) {
    *origin = (Origin){.layout = layout, .tensor = base_tensor(source, layout, tensor), .seed = seed};
    if (!origin_find(source, layout, tensor, &origin->stored, error))
        return false;
    if (origin->stored && origin->stored->nf4 && tensor->is_linear)
        origin->nf4 = origin->stored->nf4->values;
    Storage storage = origin_storage(source, tensor, origin->stored);
    return storage_is_nf4(storage) ? pack(origin, storage, error) : place_new_rows(origin, source, tensor, error);
}

static void expand(const Origin *origin, int64_t first, int64_t count, float *out) {
    const Tensor *tensor = origin->tensor;
    if (is_transposed(origin->layout, tensor))
        for (int64_t i = first; i < first + count; i++)
            nf4_read(&origin->nf4, i % tensor->columns * tensor->rows + i / tensor->columns, 1, out++);
    else
        nf4_read(&origin->nf4, first, count, out);
}

void origin_read(const Origin *origin, int64_t first, int64_t count, float *out) {
    const StoredTensor *stored = origin->stored;
    if (origin->nf4.codes)
        expand(origin, first, count, out);
    else if (!stored)
        fresh_draw(origin->layout, origin->tensor, origin->seed, first, count, out);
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
    free(origin->packed);
    *origin = (Origin){0};
}
