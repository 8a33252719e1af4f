#include "runtime/model/inspect.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/pulse.h"
#include "runtime/model/network.h"
#include "runtime/model/weights/lora_selection.h"

bool model_has_own_head(const ModelConfig *config, const TensorSet *weights) {
    const StoredTensor *head = tensor_set_find(weights, HEAD_TENSOR),
                       *embedding = origin_find_embedding(config, weights);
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

// Which tensors of a set the model has a place for.
typedef struct {
    const TensorSet *set; // may be NULL
    bool *used;
} TensorUsage;

static bool usage_start(TensorUsage *usage, const TensorSet *set, Error *error) {
    usage->set = set;
    return (usage->used = calloc((set ? set->count : 0) + 1, sizeof *usage->used)) || fail_memory(error);
}

static void use(TensorUsage *usage, const StoredTensor *stored) {
    if (stored)
        usage->used[stored - usage->set->tensors] = true;
}

// With save_embedding_layers, PEFT stores a saved module thrice: as itself, as a copy, and as it was before.
static void use_from_adapter(TensorUsage *usage, const Layout *layout, const Tensor *tensor) {
    static const char *const COPIES[] = {".modules_to_save", ".original_module"};
    char own[2 * TENSOR_NAME_SIZE], copy[3 * TENSOR_NAME_SIZE];
    layout_saved_name(layout, tensor, own, sizeof own);
    const StoredTensor *stored = tensor_set_find(usage->set, own);
    use(usage, stored);
    const char *role = strrchr(own, '.');
    for (size_t i = 0; stored && i < COUNT_OF(COPIES); i++) {
        snprintf(copy, sizeof copy, "%.*s%s%s", (int)(role - own), own, COPIES[i], role);
        use(usage, tensor_set_find(usage->set, copy));
    }
}

// Older releases of Transformers stored these constants, and it passes over them.
static bool is_buffer(const char *name) {
    static const char *const BUFFERS[] = {"attn.bias", "attn.masked_bias", "rotary_emb.inv_freq"};
    for (size_t i = 0; i < COUNT_OF(BUFFERS); i++)
        if (lora_name_matches(BUFFERS[i], name, true))
            return true;
    return false;
}

static UnusedTensors list_unused(const TensorUsage *usage) {
    UnusedTensors unused = {0};
    for (size_t i = 0; usage->set && i < usage->set->count; i++) {
        const char *name = usage->set->tensors[i].name;
        if (!usage->used[i] && !is_buffer(name) && unused.count++ < COUNT_OF(unused.names))
            unused.names[unused.count - 1] = name;
    }
    return unused;
}

// Dropping a part of the adapter proper would train another model than the one that was saved.
static bool check_adapter_is_whole(const TensorUsage *usage, Error *error) {
    for (size_t i = 0; usage->set && i < usage->set->count; i++) {
        const char *name = usage->set->tensors[i].name;
        if (!usage->used[i] && (strstr(name, ".lora_") || strstr(name, ".modules_to_save.")))
            return fail(error, ERROR_BAD_MODEL,
                        "the adapter has the tensor %s, which its settings do not call for in this model", name);
    }
    return true;
}

static bool find_unused(const ModelSource *source, const Layout *layout, ModelSummary *summary, Error *error) {
    TensorUsage weights = {0}, adapter = {0};
    bool valid = usage_start(&weights, source->weights, error) && usage_start(&adapter, source->adapter, error);
    if (valid) {
        for (const Tensor *tensor = layout->tensors; tensor < layout->tensors + layout->tensor_count; tensor++) {
            use(&weights, origin_find_in_base(source, layout, tensor));
            use_from_adapter(&adapter, layout, tensor);
        }
        // A tied head has no tensor of its own in the layout.
        use(&weights, tensor_set_find(source->weights, HEAD_TENSOR));
        use(&adapter, tensor_set_find(source->adapter, ADAPTER_HEAD_TENSOR));
        summary->unused_weights = list_unused(&weights);
        summary->unused_in_adapter = list_unused(&adapter);
        valid = check_adapter_is_whole(&adapter, error);
    }
    free(weights.used);
    free(adapter.used);
    return valid;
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
        summary->replaces_frozen |= !tensor->trainable && origin_find_in_adapter(source, layout, tensor);
        if (tensor == layout->embedding && !tensor->trainable)
            summary->frozen_embedding = stored;
    }
    return find_unused(source, layout, summary, error);
}

bool model_inspect(const ModelSource *source, AddHead *add_head, ModelSummary *summary, Error *error) {
    Network network;
    bool valid = network_build(source->config, source->lora, add_head, &network, error) &&
                 summarize(source, &network.layout, summary, error);
    network_free(&network);
    return valid;
}
