#include "runtime/model/layers/norm.h"

const Tensor *norm_add_weight(NetworkBuilder *builder, NormPlan plan) {
    StartKind start = plan.offset == 0 ? START_ONES : START_ZEROS;
    return builder_add_tensor(builder, plan.module, "weight", vector_shape(plan.width, start));
}

NormLayer norm_add(NetworkBuilder *builder, NormPlan plan) {
    NormLayer norm = {norm_add_weight(builder, plan), .offset = plan.offset, .vectors = plan.vectors};
    if (builder_anatomy(builder)->norm == NORM_LAYER)
        norm.bias = builder_add_tensor(builder, plan.module, "bias", vector_shape(plan.width, START_ZEROS));
    norm.stats = builder_add_floats(builder, 2 * plan.vectors, LIFETIME_SAVED);
    return norm;
}

NormLayer norm_add_usual(NetworkBuilder *builder, const char *module) {
    return norm_add(builder,
                    (NormPlan){module, builder->layout->config.width, 1, builder_anatomy(builder)->norm_offset});
}

void norm_forward(const Pass *pass, const NormLayer *norm, Norm op) {
    op.stats = pass_buffer(pass, norm->stats);
    op.weight = pass_values(pass, norm->weight);
    op.bias = pass_values(pass, norm->bias);
    op.kind = pass->layout->config.family->anatomy->norm;
    op.epsilon = pass->layout->config.norm_epsilon;
    op.weight_offset = norm->offset;
    op.rows = pass->batch.tokens * norm->vectors;
    op.width = norm->weight->columns;
    pass->backend->ops->norm(pass->backend, &op);
}

void norm_backward(const Pass *pass, const NormLayer *norm, NormBackward op) {
    op.weight_grad = pass_grads(pass, norm->weight);
    op.bias_grad = pass_grads(pass, norm->bias);
    op.weight = pass_values(pass, norm->weight);
    op.stats = pass_buffer(pass, norm->stats);
    op.kind = pass->layout->config.family->anatomy->norm;
    op.weight_offset = norm->offset;
    op.rows = pass->batch.tokens * norm->vectors;
    op.width = norm->weight->columns;
    pass->backend->ops->norm_backward(pass->backend, &op);
}
