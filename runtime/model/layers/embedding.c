#include "runtime/model/layers/embedding.h"

#include <math.h>

static void add_layer_inputs(Embedding *embedding, NetworkBuilder *builder) {
    const ModelConfig *config = &builder->layout->config;
    const Anatomy *anatomy = builder_anatomy(builder);
    int width = config->layer_count * config->layer_inputs.width;
    builder->layout->layer_embedding =
        builder_add_tensor(builder, anatomy->layer_inputs.embedding, "weight",
                           token_table_shape(config, config->layer_inputs.vocabulary, width));
    embedding->projection = linear_add(builder, (LinearPlan){.modules = (ModuleNames){anatomy->layer_inputs.projection},
                                                             .inputs = config->width,
                                                             .parts = {width},
                                                             .deviation = config->deviation,
                                                             .site = SITE_LORA_LAYER_INPUTS});
    embedding->norm = norm_add(builder, (NormPlan){anatomy->layer_inputs.norm, config->layer_inputs.width,
                                                   config->layer_count, anatomy->norm_offset});
    embedding->projected = builder_add_buffer(builder, width, LIFETIME_SAVED);
    embedding->spare = builder_add_buffer(builder, width, LIFETIME_FORWARD);
    embedding->inputs = builder->layer_inputs = builder_add_shared(builder, width);
}

Inflow embedding_add(Embedding *embedding, NetworkBuilder *builder) {
    Layout *layout = builder->layout;
    const ModelConfig *config = &layout->config;
    const Anatomy *anatomy = builder_anatomy(builder);
    layout->embedding = builder_add_tensor(builder, anatomy->embedding, "weight",
                                           token_table_shape(config, config->vocabulary, config->width));
    if (anatomy->position_embedding)
        layout->position_embedding =
            builder_add_tensor(builder, anatomy->position_embedding, "weight",
                               matrix_shape(config->first_position + config->context, config->width,
                                            config->sinusoids ? START_SINUSOIDS : START_NORMAL, config->deviation));
    if (anatomy->type_embedding) {
        layout->type_embedding =
            builder_add_tensor(builder, anatomy->type_embedding, "weight",
                               matrix_shape(config->token_types, config->width, START_NORMAL, config->deviation));
        embedding->types = builder_add_buffer(builder, config->width, LIFETIME_PASS);
    }
    if (config->layer_inputs.width > 0)
        add_layer_inputs(embedding, builder);
    Dropout dropout = builder_add_dropout(builder, config->embedding_dropout, SITE_EMBEDDING);
    return anatomy->embedding_norm
               ? (Inflow){embedding->types, .norm = {builder->scope, anatomy->embedding_norm, dropout}}
               : (Inflow){NO_BUFFER, .dropout = dropout};
}

// The root of the width, rounded to the compute type as it was when the models were trained.
static float table_scale(const Pass *pass, int width) {
    float scale = sqrtf((float)width), rounded;
    dtype_from_floats(&rounded, pass->backend->dtype, &scale, 1);
    dtype_to_floats(&scale, &rounded, pass->backend->dtype, 1);
    return scale;
}

static void layer_inputs_forward(const Pass *pass, const Embedding *embedding) {
    const ModelConfig *config = &pass->layout->config;
    void *inputs = pass_buffer(pass, embedding->inputs.values), *rows = pass_buffer(pass, embedding->spare);
    void *projected = pass_buffer(pass, embedding->projected);
    int width = embedding->projection.outputs;
    PackedMatrix packed;
    pass_scale(pass, pass_buffer(pass, embedding->projection.input), pass->activations->branch, config->width, 1);
    linear_forward(pass, &embedding->projection, projected);
    pass_scale(pass, projected, projected, width, 1 / sqrtf((float)config->width));
    norm_forward(pass, &embedding->norm, (Norm){.out = inputs, .residual = projected});
    RUN(pass, gather, Gather, .out = rows, .table = pass_values(pass, pass->layout->layer_embedding),
        .indices = pass->batch.ids, .rows = pass->batch.tokens, .width = width,
        .packed_table = pass_packed(pass, pass->layout->layer_embedding, &packed));
    pass_add(pass, inputs, rows, width, table_scale(pass, config->layer_inputs.width));
    pass_scale(pass, inputs, inputs, width, (float)M_SQRT1_2);
}

void embedding_forward(const Pass *pass, const Embedding *embedding) {
    const Layout *layout = pass->layout;
    void *out = pass->activations->branch;
    int width = layout->config.width;
    PackedMatrix packed;
    RUN(pass, gather, Gather, .out = out, .table = pass_values(pass, layout->embedding), .indices = pass->batch.ids,
        .extra_table = pass_values(pass, layout->position_embedding), .extra_indices = pass->batch.positions,
        .rows = pass->batch.tokens, .width = width, .packed_table = pass_packed(pass, layout->embedding, &packed));
    if (layout->type_embedding)
        RUN(pass, gather, Gather, .out = pass_buffer(pass, embedding->types),
            .table = pass_values(pass, layout->type_embedding), .indices = pass->batch.types,
            .rows = pass->batch.tokens, .width = width);
    if (layout->config.family->anatomy->scales_embedding)
        pass_scale(pass, out, out, width, table_scale(pass, width));
    if (layout->layer_embedding)
        layer_inputs_forward(pass, embedding);
}

static void add_to_rows(const Pass *pass, const Tensor *table, RowGroups groups, const void *d_out) {
    if (groups.count > 0 && pass_grads(pass, table))
        RUN(pass, scatter, Scatter, .table = pass_grads(pass, table), .in = d_out, .groups = groups,
            .width = table->columns, .is_weight_grad = true);
}

// Leaves the main embedding's share of the gradient in Activations.branch.
static void layer_inputs_backward(const Pass *pass, const Embedding *embedding) {
    const ModelConfig *config = &pass->layout->config;
    void *d_inputs = pass_buffer(pass, embedding->inputs.gradient), *d_projected = pass_buffer(pass, embedding->spare);
    int width = embedding->projection.outputs;
    pass_scale(pass, d_inputs, d_inputs, width, (float)M_SQRT1_2);
    norm_backward(
        pass, &embedding->norm,
        (NormBackward){.d_residual = d_projected, .d_out = d_inputs, .input = pass_buffer(pass, embedding->projected)});
    pass_scale(pass, d_projected, d_projected, width, 1 / sqrtf((float)config->width));
    linear_backward(pass, &embedding->projection, d_projected, pass->activations->branch);
    pass_scale(pass, d_inputs, d_inputs, width, table_scale(pass, config->layer_inputs.width));
    add_to_rows(pass, pass->layout->layer_embedding, pass->batch.by_id, d_inputs);
}

void embedding_backward(const Pass *pass, const Embedding *embedding, const void *d_out) {
    const Layout *layout = pass->layout;
    void *sum = pass->activations->branch;
    int width = layout->config.width;
    if (layout->layer_embedding) {
        layer_inputs_backward(pass, embedding);
        pass_add(pass, sum, d_out, width, 1);
        d_out = sum;
    }
    if (layout->config.family->anatomy->scales_embedding) {
        pass_scale(pass, sum, d_out, width, table_scale(pass, width));
        d_out = sum;
    }
    add_to_rows(pass, layout->embedding, pass->batch.by_id, d_out);
    add_to_rows(pass, layout->position_embedding, pass->batch.by_position, d_out);
    add_to_rows(pass, layout->type_embedding, pass->batch.by_type, d_out);
}
