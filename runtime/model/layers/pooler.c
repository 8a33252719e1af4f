#include "runtime/model/layers/pooler.h"

void pooler_add(Pooler *pooler, NetworkBuilder *builder, ClassifierPlan plan) {
    const ModelConfig *config = &builder->layout->config;
    pooler->dense = linear_add(builder, (LinearPlan){.modules = (ModuleNames){plan.dense},
                                                     .inputs = config->width,
                                                     .parts = {config->width},
                                                     .bias = true,
                                                     .is_optional = true,
                                                     .deviation = config->deviation,
                                                     .site = SITE_LORA_POOLER});
    pooler->activation = plan.activation;
    pooler->input_dropout =
        builder_add_dropout(builder, plan.drops_input ? config->head_dropout : 0, SITE_POOLER_INPUT);
    pooler->output_dropout = builder_add_dropout(builder, config->head_dropout, SITE_POOLER_OUTPUT);
    pooler->inner = builder_add_buffer(builder, config->width, LIFETIME_SAVED);
    pooler->out = builder_add_buffer(builder, config->width, LIFETIME_SAVED);
}

static Activation activation_of(const Pass *narrow, const Pooler *pooler) {
    return (Activation){.out = pass_buffer(narrow, pooler->out),
                        .in = pass_buffer(narrow, pooler->inner),
                        .kind = pooler->activation,
                        .rows = narrow->batch.tokens,
                        .width = pooler->dense.outputs,
                        .in_stride = pooler->dense.outputs};
}

void pooler_forward(const Pass *pass, const Pooler *pooler) {
    Pass narrow = pass_over_targets(pass);
    Activation activation = activation_of(&narrow, pooler);
    void *input = pass_buffer(pass, pooler->dense.input);
    pass_scale(&narrow, input, pass->activations->branch, pooler->dense.inputs, 1);
    pass_drop(&narrow, input, pooler->input_dropout);
    linear_forward(&narrow, &pooler->dense, pass_buffer(pass, pooler->inner));
    pass->backend->ops->activation(pass->backend, &activation);
    pass_drop(&narrow, activation.out, pooler->output_dropout);
}

void pooler_backward(const Pass *pass, const Pooler *pooler) {
    Pass narrow = pass_over_targets(pass);
    void *inner = pass_buffer(pass, pooler->inner), *d_out = pass_buffer(pass, pooler->out);
    pass_drop(&narrow, d_out, pooler->output_dropout);
    RUN(pass, activation_backward, ActivationBackward, .forward = activation_of(&narrow, pooler), .d_in = inner,
        .d_out = d_out);
    linear_backward(&narrow, &pooler->dense, inner, pass->activations->d_branch);
    pass_drop(&narrow, pass->activations->d_branch, pooler->input_dropout);
}
