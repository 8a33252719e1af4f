#include "runtime/model/layers/block.h"

#include <stdlib.h>

static const SublayerOps *const KINDS[] = {
    [SUBLAYER_ATTENTION] = &ATTENTION_SUBLAYER,
    [SUBLAYER_DELTA_NET] = &DELTA_NET_SUBLAYER,
    [SUBLAYER_MLP] = &MLP_SUBLAYER,
    [SUBLAYER_LAYER_INPUT] = &LAYER_INPUT_SUBLAYER,
};

// The head reads only the targets' rows, so an MLP that ends the body need not see the others. Where the stream goes
// around it, or is scaled after it, they are left out one junction later.
static bool ends_body(const NetworkBuilder *builder, const SublayerPlan *plan, const BlockPlan *block) {
    const ModelConfig *model = &builder->layout->config;
    bool is_last = plan + 1 == block->sublayers + MAX_SUBLAYERS || !plan[1].input[0];
    return builder->layer == model->layer_count - 1 && plan->kind == SUBLAYER_MLP && is_last && !block->scalar &&
           !model->parallel;
}

static bool add_sublayer(Block *block, NetworkBuilder *builder, const SublayerPlan *plan, const LayerConfig *config,
                         Inflow *flow) {
    const ModelConfig *model = &builder->layout->config;
    bool first = block->count == 0;
    Sublayer *sublayer = &block->sublayers[block->count++];
    sublayer->ops = KINDS[plan->kind];
    if (!(sublayer->state = calloc(1, sublayer->ops->state_size)))
        return fail_memory(builder->error);
    builder_enter_sublayer(builder);
    builder->layout->needs_every_token |= !sublayer->ops->shares_prefixes || model_is_encoder(model);
    builder->only_targets = ends_body(builder, plan, config->block);
    sublayer->entry = junction_add(builder, (JunctionPlan){.norm = plan->norm,
                                                           .inflow = *flow,
                                                           .lifetime = first ? LIFETIME_BLOCK_INPUT : LIFETIME_SAVED,
                                                           .parallel = model->parallel && !first,
                                                           .narrows = builder->only_targets});
    sublayer->input = sublayer->ops->add(sublayer->state, builder, plan, config);
    if (plan->output_norm) {
        sublayer->output_norm = norm_add_usual(builder, plan->output_norm);
        sublayer->output = builder_add_buffer(builder, model->width, LIFETIME_SAVED);
        sublayer->d_output = builder_add_buffer(builder, model->width, LIFETIME_SCRATCH);
    }
    Dropout dropout =
        builder_add_dropout(builder, plan->is_undropped ? 0 : model->residual_dropout, sublayer->ops->output_site);
    *flow = model_is_encoder(model)
                ? (Inflow){sublayer->input, dropout, {.scope = builder->scope, .module = plan->norm}}
                : (Inflow){.stream = sublayer->entry.stream, .dropout = dropout};
    return true;
}

bool block_add(Block *block, NetworkBuilder *builder, const LayerConfig *config, Inflow *flow) {
    for (int i = 0; i < MAX_SUBLAYERS && config->block->sublayers[i].input[0]; i++) {
        const SublayerPlan *plan = &config->block->sublayers[i];
        bool absent = plan->kind == SUBLAYER_LAYER_INPUT && builder->layout->config.layer_inputs.width == 0;
        if (!absent && !add_sublayer(block, builder, plan, config, flow))
            return false;
    }
    if (config->block->scalar) {
        Tensor shape = vector_shape(1, START_ONES);
        shape.is_constant = true;
        block->scalar = builder_add_parameter(builder, config->block->scalar, shape);
        *flow = (Inflow){.stream = NO_BUFFER};
    }
    return true;
}

void block_free(Block *block) {
    for (int i = 0; i < block->count; i++)
        free(block->sublayers[i].state);
}

static Pass pass_of(const Pass *pass, const Sublayer *sublayer) {
    return sublayer->entry.narrows ? pass_over_targets(pass) : *pass;
}

// Without `needs_branch`, only what backward reads is certain to be computed.
static void sublayer_forward(const Pass *pass, const Sublayer *sublayer, bool needs_branch) {
    void *branch = pass->activations->branch, *output = pass_buffer(pass, sublayer->output);
    sublayer->ops->forward(sublayer->state, pass, output ? output : (needs_branch ? branch : NULL));
    if (output)
        norm_forward(pass, &sublayer->output_norm, (Norm){.out = branch, .residual = output});
}

static void run_sublayers(const Pass *pass, const Block *block, bool recomputing) {
    for (int i = 0; i < block->count; i++) {
        const Sublayer *sublayer = &block->sublayers[i];
        junction_forward(pass, &sublayer->entry, pass_buffer(pass, sublayer->input), recomputing && i == 0);
        Pass own = pass_of(pass, sublayer);
        if (own.batch.tokens > 0)
            sublayer_forward(&own, sublayer, !recomputing || i + 1 < block->count);
    }
}

static void multiply_by_scalar(const Pass *pass, const Block *block, void *values) {
    int width = pass->layout->config.width;
    RUN(pass, copy_columns, CopyColumns, .to = values, .from = values, .factor = pass_values(pass, block->scalar),
        .scale = 1, .rows = pass->batch.tokens, .runs = 1, .width = width, .to_stride = width, .from_stride = width);
}

void block_forward(const Pass *pass, const Block *block) {
    run_sublayers(pass, block, false);
    if (!block->scalar)
        return;
    const void *stream = pass_buffer(pass, block->sublayers[block->count - 1].entry.stream);
    pass_add(pass, pass->activations->branch, stream, pass->layout->config.width, 1);
    multiply_by_scalar(pass, block, pass->activations->branch);
}

void block_recompute(const Pass *pass, const Block *block) {
    run_sublayers(pass, block, true);
}

static void sublayer_backward(const Pass *pass, const Sublayer *sublayer, const void *d_branch, void *d_input) {
    void *d_output = pass_buffer(pass, sublayer->d_output);
    if (d_output)
        norm_backward(
            pass, &sublayer->output_norm,
            (NormBackward){.d_residual = d_output, .d_out = d_branch, .input = pass_buffer(pass, sublayer->output)});
    sublayer->ops->backward(sublayer->state, pass, d_output ? d_output : d_branch, d_input);
}

const void *block_backward(const Pass *pass, const Block *block, const void *d_branch, bool continues) {
    if (block->scalar) // without dropout, this is `d_branch` too
        multiply_by_scalar(pass, block, pass->activations->d_residual);
    for (int i = block->count - 1; i >= 0; i--) {
        const Sublayer *sublayer = &block->sublayers[i];
        bool reaches_norm = i > 0 || continues || pass_grads(pass, sublayer->entry.norm.weight);
        void *d_normed = reaches_norm ? pass->activations->branch : NULL;
        Pass own = pass_of(pass, sublayer);
        sublayer_backward(&own, sublayer, d_branch, d_normed);
        d_branch = reaches_norm ? junction_backward(pass, &sublayer->entry, d_normed, false) : NULL;
    }
    return d_branch;
}
