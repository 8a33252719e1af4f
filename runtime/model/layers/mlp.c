// Two linear layers around an activation, which may be gated.
#include "runtime/model/layers/linear.h"
#include "runtime/model/layers/sublayer.h"

// F is the MLP's width.
typedef struct {
    MlpConfig config;
    Linear input, output; // the activation writes the output's input
    BufferId inner;       // [T, F], or [T, 2F] when gated; backward puts its gradient here
    BufferId d_activated; // [T, F]
} MlpSublayer;

static BufferId add(void *state, NetworkBuilder *builder, const SublayerPlan *plan, const LayerConfig *config) {
    MlpSublayer *self = state;
    const ModelConfig *model = &builder->layout->config;
    int width = config->mlp.width;
    self->config = config->mlp;
    self->input = linear_add(builder, (LinearPlan){.modules = plan->input,
                                                   .inputs = model->width,
                                                   .parts = {width, self->config.gated ? width : 0},
                                                   .bias = self->config.bias,
                                                   .deviation = model->deviation,
                                                   .site = SITE_LORA_MLP_INPUT});
    self->inner = builder_add_buffer(builder, self->input.outputs, LIFETIME_SAVED);
    self->output = linear_add(builder, (LinearPlan){.modules = plan->output,
                                                    .inputs = width,
                                                    .parts = {model->width},
                                                    .bias = self->config.bias,
                                                    .deviation = model->output_deviation,
                                                    .site = SITE_LORA_MLP_OUTPUT});
    self->d_activated = builder_add_buffer(builder, width, LIFETIME_SCRATCH);
    return self->input.input;
}

static void forward(const void *state, const Pass *pass, void *out) {
    const MlpSublayer *self = state;
    void *inner = pass_buffer(pass, self->inner);
    linear_forward(pass, &self->input, inner);
    RUN(pass, activation, Activation, .out = pass_buffer(pass, self->output.input), .in = inner,
        .kind = self->config.activation, .gated = self->config.gated, .rows = pass->batch.tokens,
        .width = self->config.width);
    linear_forward(pass, &self->output, out);
}

static void backward(const void *state, const Pass *pass, const void *d_out, void *d_input) {
    const MlpSublayer *self = state;
    void *inner = pass_buffer(pass, self->inner), *d_activated = pass_buffer(pass, self->d_activated);
    linear_backward(pass, &self->output, d_out, d_activated);
    RUN(pass, activation_backward, ActivationBackward, .d_in = inner, .in = inner, .d_out = d_activated,
        .kind = self->config.activation, .gated = self->config.gated, .rows = pass->batch.tokens,
        .width = self->config.width);
    linear_backward(pass, &self->input, inner, d_input);
}

const SublayerOps MLP_SUBLAYER = {sizeof(MlpSublayer), SITE_MLP_OUTPUT, add, forward, backward};
