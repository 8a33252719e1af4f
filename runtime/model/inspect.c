#include "runtime/model/inspect.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/pulse.h"
#include "runtime/model/origin.h"

static const char HEAD_TENSOR[] = MODEL_HEAD_MODULE ".weight";

const char *model_embedding_module(const ModelConfig *config) {
    return config->family == FAMILY_GPT2 ? "wte" : "embed_tokens";
}

const StoredTensor *model_find_embedding(const ModelConfig *config, const TensorSet *weights) {
    char name[TENSOR_NAME_SIZE];
    snprintf(name, sizeof name, "%s%s.weight", layout_prefix(config), model_embedding_module(config));
    const StoredTensor *stored = origin_find_named(weights, config, name);
    return !stored && config->tied ? tensor_set_find(weights, HEAD_TENSOR) : stored;
}

bool model_has_own_head(const ModelConfig *config, const TensorSet *weights) {
    const StoredTensor *head = tensor_set_find(weights, HEAD_TENSOR),
                       *embedding = model_find_embedding(config, weights);
    if (!head || !embedding || head == embedding)
        return false;
    if (!head->is_float || !embedding->is_float || head->rows != embedding->rows || head->columns != embedding->columns)
        return true;
    enum { PIECE = 4096 };
    float of_head[PIECE], of_embedding[PIECE];
    for (int64_t first = 0, total = head->rows * head->columns; first < total; first += PIECE) {
        int64_t count = min_i64(PIECE, total - first);
        stored_tensor_read(head, first, count, of_head);
        stored_tensor_read(embedding, first, count, of_embedding);
        for (int64_t i = 0; i < count; i++)
            if (of_head[i] != of_embedding[i])
                return true;
        pulse_advance();
    }
    return false;
}

// Once an embedding was resized, PEFT stores a saved module thrice: as itself, as a copy, and as it was before.
static bool stands_for(const char *stored, const char *tensor) {
    static const char *const INFIXES[] = {"", ".modules_to_save", ".original_module"};
    const char *last = strrchr(tensor, '.');
    for (size_t i = 0; last && i < COUNT_OF(INFIXES); i++) {
        char name[2 * TENSOR_NAME_SIZE];
        snprintf(name, sizeof name, ADAPTER_PREFIX "%.*s%s%s", (int)(last - tensor), tensor, INFIXES[i], last);
        if (strcmp(stored, name) == 0)
            return true;
    }
    return false;
}

// Dropping part of an adapter would silently train another model than the one that was saved.
static bool check_adapter_is_used(const TensorSet *adapter, const Layout *layout, Error *error) {
    for (size_t i = 0; adapter && i < adapter->count; i++) {
        const char *name = adapter->tensors[i].name;
        bool used = false;
        for (int t = 0; t < layout->tensor_count && !used; t++) {
            const Tensor *tensor = &layout->tensors[t];
            if (!tensor->trainable || !stands_for(name, tensor->name))
                continue;
            char own[2 * TENSOR_NAME_SIZE];
            layout_saved_name(layout, tensor, own, sizeof own);
            used = tensor_set_find(adapter, own);
        }
        if (!used)
            return fail(error, ERROR_BAD_MODEL,
                        "the adapter has the tensor %s, which its settings do not call for in this model", name);
    }
    return true;
}

static bool summarize(const ModelSource *source, const Layout *layout, ModelSummary *summary, Error *error) {
    *summary = (ModelSummary){.embedding_trains = layout->embedding->trainable, .head_trains = layout->head->trainable};
    for (int i = 0; i < layout->tensor_count; i++) {
        const Tensor *tensor = &layout->tensors[i];
        const StoredTensor *stored;
        if (!origin_find(source, layout, tensor, &stored, error))
            return false;
        summary->parameters += tensor_elements(tensor);
        summary->trainable_parameters += tensor->trainable ? tensor_elements(tensor) : 0;
    }
    return check_adapter_is_used(source->adapter, layout, error);
}

bool model_inspect(const ModelSource *source, ModelSummary *summary, Error *error) {
    Layout layout;
    bool valid =
        layout_build(source->config, source->lora, &layout, error) && summarize(source, &layout, summary, error);
    layout_free(&layout);
    return valid;
}
