#include "runtime/model/layers/junction.h"

Junction junction_add(NetworkBuilder *builder, const char *norm, Inflow inflow, Lifetime stream_lifetime) {
    const ModelConfig *config = &builder->layout->config;
    Junction junction = {.kind = config->family->anatomy->norm, .inflow = inflow};
    junction.weight = builder_add_tensor(builder, norm, "weight", vector_shape(config->width, START_ONES));
    if (junction.kind == NORM_LAYER)
        junction.bias = builder_add_tensor(builder, norm, "bias", vector_shape(config->width, START_ZEROS));
    junction.stream = builder_add_buffer(builder, config->width, stream_lifetime);
    junction.stats = builder_add_floats(builder, 2, LIFETIME_SAVED);
    return junction;
}

void junction_forward(const Pass *pass, const Junction *junction, void *out, bool has_sum) {
    Norm op = {.out = out,
               .stats = pass_buffer(pass, junction->stats),
               .residual = pass_buffer(pass, junction->stream),
               .weight = pass_values(pass, junction->weight),
               .bias = pass_values(pass, junction->bias),
               .kind = junction->kind,
               .epsilon = pass->layout->config.norm_epsilon,
               .rows = pass->batch.tokens,
               .width = pass->layout->config.width};
    if (!has_sum && junction->inflow.stream != NO_BUFFER) {
        op.sum = pass_buffer(pass, junction->stream);
        op.residual = pass_buffer(pass, junction->inflow.stream);
        op.branch = pass->activations->branch;
        op.dropout = pass_dropout(pass, junction->inflow.dropout);
    }
    pass->backend->ops->norm(pass->backend, &op);
}

const void *junction_backward(const Pass *pass, const Junction *junction, const void *d_out, bool is_last) {
    Dropout dropout = pass_dropout(pass, junction->inflow.dropout);
    void *d_residual = pass->activations->d_residual;
    void *d_branch = dropout.probability > 0 ? pass->activations->d_branch : NULL;
    RUN(pass, norm_backward, NormBackward, .d_residual = d_residual, .d_branch = d_branch,
        .weight_grad = pass_grads(pass, junction->weight), .bias_grad = pass_grads(pass, junction->bias),
        .d_out = d_out, .input = pass_buffer(pass, junction->stream), .weight = pass_values(pass, junction->weight),
        .stats = pass_buffer(pass, junction->stats), .kind = junction->kind, .accumulate = !is_last,
        .rows = pass->batch.tokens, .width = pass->layout->config.width, .dropout = dropout);
    return d_branch ? d_branch : d_residual;
}
