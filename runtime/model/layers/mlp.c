// Two linear layers around an activation, which may be gated.
#include "runtime/model/layers/linear.h"
#include "runtime/model/layers/sublayer.h"

// F is the MLP's width.
typedef struct {
    Linear input, output; // the activation writes the output's input
    BufferId inner;       // [T, F], or [T, 2F] when gated; backward puts its gradient here
    BufferId d_activated; // [T, F]
} MlpSublayer;

static BufferId add(void *state, NetworkBuilder *builder, const SublayerPlan *plan, const LayerConfig *config) {
    MlpSublayer *self = state;
    const ModelConfig *model = &builder->layout->config;
    int width = config->mlp.width;
    self->input = linear_add(builder, (LinearPlan){.modules = plan->input,
                                                   .inputs = model->width,
                                                   .parts = {width, builder_anatomy(builder)->gated ? width : 0},
                                                   .bias = config->mlp.bias,
                                                   .deviation = model->deviation,
                                                   .site = SITE_LORA_MLP_INPUT});
    self->inner = builder_add_buffer(builder, self->input.outputs, LIFETIME_SAVED);
    self->output = linear_add(builder, (LinearPlan){.modules = plan->output,
                                                    .inputs = width,
                                                    .parts = {model->width},
                                                    .bias = config->mlp.bias,
                                                    .deviation = model->output_deviation,
                                                    .site = SITE_LORA_MLP_OUTPUT});
    self->d_activated = builder_add_buffer(builder, width, LIFETIME_SCRATCH);
    return self->input.input;
}

// A gated one has the gate, and then what that multiplies.
static Activation activation_of(const MlpSublayer *self, const Pass *pass) {
    int width = self->output.inputs, stride = self->input.outputs;
    return (Activation){.out = pass_buffer(pass, self->output.input),
                        .in = pass_buffer(pass, self->inner),
                        .up = stride > width ? pass_columns(pass, self->inner, width) : NULL,
                        .kind = pass->layout->config.activation,
                        .rows = pass->batch.tokens,
                        .width = width,
                        .in_stride = stride,
                        .up_stride = stride};
}

static void forward(const void *state, const Pass *pass, void *out) {
    const MlpSublayer *self = state;
    Activation activation = activation_of(self, pass);
    linear_forward(pass, &self->input, pass_buffer(pass, self->inner));
    pass->backend->ops->activation(pass->backend, &activation);
    linear_forward(pass, &self->output, out);
}

static void backward(const void *state, const Pass *pass, const void *d_out, void *d_input) {
    const MlpSublayer *self = state;
    void *inner = pass_buffer(pass, self->inner), *d_activated = pass_buffer(pass, self->d_activated);
    Activation activation = activation_of(self, pass);
    linear_backward(pass, &self->output, d_out, d_activated);
    RUN(pass, activation_backward, ActivationBackward, .forward = activation, .d_in = inner,
        .d_up = (void *)activation.up, .d_out = d_activated);
    linear_backward(pass, &self->input, inner, d_input);
}

const SublayerOps MLP_SUBLAYER = {sizeof(MlpSublayer),    SITE_MLP_OUTPUT, add, forward, backward,
                                  .shares_prefixes = true};
