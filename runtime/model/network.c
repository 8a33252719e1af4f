#include "runtime/model/network.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_LORA_RANK = 1 << 16 };

static bool select_lora(NetworkBuilder *builder, const LoraSpec *lora, Error *error) {
    Layout *layout = builder->layout;
    if (lora->r < 1 || lora->r > MAX_LORA_RANK)
        return fail_field(error, ERROR_BAD_MODEL, "lora.r", "LoRA's r must be from 1 to %d", MAX_LORA_RANK);
    double rank = (double)lora->r;
    layout->has_lora = true;
    layout->lora_rank = (int)lora->r;
    layout->lora_scale = (float)(lora->lora_alpha / (lora->use_rslora ? sqrt(rank) : rank));
    layout->lora_dropout = (float)lora->lora_dropout;
    return (builder->lora = lora_selection_create(lora, &layout->config, error)) != NULL;
}

static bool add_body_and_head(Network *network, NetworkBuilder *builder, AddHead *add_head, Error *error) {
    if (!builder_start(builder) || !body_add(&network->body, builder))
        return false;
    network->layout.head = add_head(builder);
    network->cost.per_target += (double)tensor_elements(network->layout.head);
    return (!builder->lora || lora_selection_check(builder->lora, network->layout.classifies, error)) &&
           !builder->failed;
}

bool network_build(const ModelConfig *config, const LoraSpec *lora, AddHead *add_head, Network *network, Error *error) {
    *network = (Network){.layout = {.config = *config, .input_major = config->family->anatomy->input_major}};
    NetworkBuilder builder = {&network->layout, &network->buffers, &network->cost, &network->pooler, .error = error};
    bool built = (!lora || select_lora(&builder, lora, error)) && add_body_and_head(network, &builder, add_head, error);
    if (builder.lora)
        lora_selection_free(builder.lora);
    return built;
}

void network_free(Network *network) {
    body_free(&network->body);
    free(network->buffers.requests);
    free(network->buffers.caches);
    layout_free(&network->layout);
}

double network_example_cost(const Network *network, int length, int targets) {
    const NetworkCost *cost = &network->cost;
    return (cost->per_token + cost->per_token_pair * length) * length + cost->per_target * targets;
}

double network_batch_cost(const Network *network) {
    enum { EQUIVALENT_TOKENS = 48 };
    return network_example_cost(network, EQUIVALENT_TOKENS, EQUIVALENT_TOKENS);
}
