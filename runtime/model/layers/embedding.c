#include "runtime/model/layers/embedding.h"

Inflow embedding_add(NetworkBuilder *builder) {
    Layout *layout = builder->layout;
    const ModelConfig *config = &layout->config;
    const Anatomy *anatomy = config->family->anatomy;
    layout->embedding = builder_add_tensor(builder, anatomy->embedding, "weight", token_table_shape(config));
    if (anatomy->position_embedding)
        layout->position_embedding =
            builder_add_tensor(builder, anatomy->position_embedding, "weight",
                               matrix_shape(config->context, config->width, START_NORMAL, config->deviation));
    return (Inflow){NO_BUFFER, dropout_at(config->embedding_dropout, 0, SITE_EMBEDDING)};
}

void embedding_forward(const Pass *pass, const Junction *first) {
    const Layout *layout = pass->layout;
    void *out = pass_buffer(pass, first->stream);
    int tokens = pass->batch.tokens, width = layout->config.width;
    RUN(pass, gather, Gather, .out = out, .table = pass_values(pass, layout->embedding), .indices = pass->batch.ids,
        .extra_table = pass_values(pass, layout->position_embedding), .extra_indices = pass->batch.positions,
        .rows = tokens, .width = width);
    Dropout dropout = pass_dropout(pass, first->inflow.dropout);
    if (dropout.probability > 0)
        RUN(pass, dropout, ApplyDropout, .out = out, .in = out, .rows = tokens, .width = width, .dropout = dropout);
}

static void add_to_rows(const Pass *pass, const Tensor *table, RowGroups groups, const void *d_out) {
    if (groups.count > 0)
        RUN(pass, scatter_add, ScatterAdd, .table_grad = pass_grads(pass, table), .d_out = d_out, .keys = groups.keys,
            .starts = groups.starts, .rows = groups.rows, .groups = groups.count, .width = table->columns);
}

void embedding_backward(const Pass *pass, const void *d_out) {
    add_to_rows(pass, pass->layout->embedding, pass->batch.by_id, d_out);
    add_to_rows(pass, pass->layout->position_embedding, pass->batch.by_position, d_out);
}
