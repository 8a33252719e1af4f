#include "runtime/model/inspect.h"

#include <string.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/pulse.h"
#include "runtime/model/families/families.h"
#include "runtime/model/network.h"
#include "runtime/model/weights/leftovers.h"

bool model_has_own_head(const ModelConfig *config, const TensorSet *weights) {
    const StoredTensor *head = names_find_in_model(weights, config, HEAD_TENSOR),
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

static UnusedTensors name_some(const TensorList *list) {
    UnusedTensors unused = {.count = list->count};
    for (size_t i = 0; i < list->count && i < COUNT_OF(unused.names); i++)
        unused.names[i] = list->tensors[i]->name;
    return unused;
}

// Dropping a part of the adapter proper would train another model than the one that was saved.
static bool check_adapter_is_whole(const TensorList *unused, const Family *family, Error *error) {
    for (size_t i = 0; i < unused->count; i++) {
        const char *name = unused->tensors[i]->name;
        if (strstr(name, ".lora_") || strstr(name, ".modules_to_save."))
            return fail(
                error, ERROR_BAD_MODEL, "the adapter has the tensor %s, which %s", name,
                family_carries(family, name + (strstr(name, ADAPTER_PREFIX) == name ? strlen(ADAPTER_PREFIX) : 0))
                    ? "is for a part that the text model does not use; merge the adapter with PEFT, and start from that"
                    : "its settings do not call for in this model");
    }
    return true;
}

static bool find_unused(const ModelSource *source, const Layout *layout, ModelSummary *summary, Error *error) {
    Leftovers leftovers;
    bool valid = leftovers_find(source, layout, &leftovers, error);
    if (valid) {
        summary->carries = leftovers.carried.count > 0;
        summary->unused_weights = name_some(&leftovers.unused);
        summary->unused_in_adapter = name_some(&leftovers.unused_in_adapter);
        valid = check_adapter_is_whole(&leftovers.unused_in_adapter, source->config->family, error);
    }
    leftovers_free(&leftovers);
    return valid;
}

static bool summarize(const ModelSource *source, const Layout *layout, ModelSummary *summary, Error *error) {
    *summary = (ModelSummary){.embedding_trains = layout->embedding->trainable, .head_trains = layout->head->trainable};
    for (int i = 0; i < layout->tensor_count; i++) {
        const Tensor *tensor = &layout->tensors[i];
        const StoredTensor *stored;
        if (!origin_find(source, layout, tensor, &stored, error))
            return false;
        int64_t parameters = tensor->is_constant ? 0 : tensor_elements(tensor);
        summary->parameters += parameters;
        summary->trainable_parameters += tensor->trainable ? parameters : 0;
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
