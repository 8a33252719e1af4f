#include "runtime/model/weights/leftovers.h"

#include <stdlib.h>

#include "runtime/model/families/families.h"
#include "runtime/model/weights/lora_selection.h"

// Each list starts with a slot for every tensor of its set. Slots are emptied, and then the list is closed up.
static bool list_all(TensorList *list, const TensorSet *set, Error *error) {
    list->count = set ? set->count : 0;
    if (!(list->tensors = calloc(list->count + 1, sizeof(StoredTensor *))))
        return fail_memory(error);
    for (size_t i = 0; i < list->count; i++)
        list->tensors[i] = &set->tensors[i];
    return true;
}

static void strike(TensorList *list, const TensorSet *set, const StoredTensor *stored) {
    if (stored)
        list->tensors[stored - set->tensors] = NULL;
}

// Older releases of Transformers stored these constants, and it passes over them.
static bool is_buffer(const char *name) {
    static const char *const BUFFERS[] = {
        "attn.bias",           "attn.masked_bias",        "attention.bias",           "attention.masked_bias",
        "rotary_emb.inv_freq", "embeddings.position_ids", "embeddings.token_type_ids"};
    for (size_t i = 0; i < COUNT_OF(BUFFERS); i++)
        if (lora_name_matches(BUFFERS[i], name, true))
            return true;
    return false;
}

// `carried` is NULL for an adapter's.
static void close_up(TensorList *list, const Family *family, TensorList *carried) {
    size_t slots = list->count;
    list->count = 0;
    for (size_t i = 0; i < slots; i++) {
        const StoredTensor *stored = list->tensors[i];
        if (stored && carried && stored->is_float && family_carries(family, stored->name))
            carried->tensors[carried->count++] = stored;
        else if (stored && !is_buffer(stored->name) && !family_discards(family, stored->name))
            list->tensors[list->count++] = stored;
    }
}

bool leftovers_find(const ModelSource *source, const Layout *layout, Leftovers *leftovers, Error *error) {
    // With save_embedding_layers, PEFT stores a saved module thrice: as itself, as a copy, and as it was before.
    static const char *const COPIES[] = {".modules_to_save", ".original_module"};
    const TensorSet *weights = source->weights, *adapter = source->adapter;
    const ModelConfig *config = source->config;
    TensorList *of_base = &leftovers->unused, *of_adapter = &leftovers->unused_in_adapter;
    *leftovers = (Leftovers){0};
    if (!list_all(&leftovers->carried, weights, error) || !list_all(of_base, weights, error) ||
        !list_all(of_adapter, adapter, error))
        return false;
    for (const Tensor *tensor = layout->tensors; tensor < layout->tensors + layout->tensor_count; tensor++) {
        const StoredTensor *adapted = names_find_adapted(adapter, config, tensor, "");
        strike(of_base, weights, origin_find_in_base(source, layout, tensor));
        strike(of_adapter, adapter, adapted);
        for (size_t i = 0; adapted && i < COUNT_OF(COPIES); i++)
            strike(of_adapter, adapter, names_find_adapted(adapter, config, tensor, COPIES[i]));
    }
    // A tied head has no tensor of its own in the layout.
    strike(of_base, weights, names_find_in_model(weights, config, HEAD_TENSOR));
    strike(of_adapter, adapter, names_find_in_adapter(adapter, config, MODEL_HEAD_MODULE, "weight"));
    leftovers->carried.count = 0;
    close_up(of_base, config->family, &leftovers->carried);
    close_up(of_adapter, config->family, NULL);
    return true;
}

void leftovers_free(Leftovers *leftovers) {
    free(leftovers->carried.tensors);
    free(leftovers->unused.tensors);
    free(leftovers->unused_in_adapter.tensors);
}
