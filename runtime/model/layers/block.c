#include "runtime/model/layers/block.h"

#include <stdlib.h>

static const SublayerOps *const KINDS[] = {
    [SUBLAYER_ATTENTION] = &ATTENTION_SUBLAYER,
    [SUBLAYER_MLP] = &MLP_SUBLAYER,
};

bool block_add(Block *block, NetworkBuilder *builder, const LayerConfig *config, Inflow *flow) {
    for (int i = 0; i < MAX_SUBLAYERS && config->block->sublayers[i].norm; i++) {
        const SublayerPlan *plan = &config->block->sublayers[i];
        Sublayer *sublayer = &block->sublayers[block->count++];
        sublayer->ops = KINDS[plan->kind];
        if (!(sublayer->state = calloc(1, sublayer->ops->state_size)))
            return fail_memory(builder->error);
        builder_enter_sublayer(builder);
        sublayer->entry = junction_add(builder, plan->norm, *flow, i == 0 ? LIFETIME_BLOCK_INPUT : LIFETIME_SAVED);
        sublayer->input = sublayer->ops->add(sublayer->state, builder, plan, config);
        *flow = (Inflow){sublayer->entry.stream, dropout_at(builder->layout->config.residual_dropout, builder->layer,
                                                            sublayer->ops->output_site)};
    }
    return true;
}

void block_free(Block *block) {
    for (int i = 0; i < block->count; i++)
        free(block->sublayers[i].state);
}

static void run_sublayers(const Pass *pass, const Block *block, bool recomputing) {
    for (int i = 0; i < block->count; i++) {
        const Sublayer *sublayer = &block->sublayers[i];
        bool has_sum = recomputing && i == 0, needs_output = !recomputing || i + 1 < block->count;
        junction_forward(pass, &sublayer->entry, pass_buffer(pass, sublayer->input), has_sum);
        sublayer->ops->forward(sublayer->state, pass, needs_output ? pass->activations->branch : NULL);
    }
}

void block_forward(const Pass *pass, const Block *block) {
    run_sublayers(pass, block, false);
}

void block_recompute(const Pass *pass, const Block *block) {
    run_sublayers(pass, block, true);
}

const void *block_backward(const Pass *pass, const Block *block, const void *d_branch, bool continues) {
    for (int i = block->count - 1; i >= 0; i--) {
        const Sublayer *sublayer = &block->sublayers[i];
        bool reaches_norm = i > 0 || continues || sublayer->entry.weight->trainable;
        void *d_normed = reaches_norm ? pass->activations->branch : NULL;
        sublayer->ops->backward(sublayer->state, pass, d_branch, d_normed);
        d_branch = reaches_norm ? junction_backward(pass, &sublayer->entry, d_normed, false) : NULL;
    }
    return d_branch;
}
