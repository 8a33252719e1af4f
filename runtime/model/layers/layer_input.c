// Lets in the layer's own input, which the embedding made, through a gate that the stream sets.
#include "runtime/model/layers/linear.h"
#include "runtime/model/layers/sublayer.h"

// P is the width of a layer's input.
typedef struct {
    Linear gate, output; // the activation writes the output's input
    SharedBuffer inputs; // [T, layers * P]
    int first_column;    // of this layer's
    BufferId gates;      // [T, P]; backward puts its gradient here
    BufferId d_gated;    // [T, P]
} LayerInputSublayer;

static BufferId add(void *state, NetworkBuilder *builder, const SublayerPlan *plan, const LayerConfig *config) {
    (void)config;
    LayerInputSublayer *self = state;
    const ModelConfig *model = &builder->layout->config;
    int width = model->layer_inputs.width;
    self->inputs = builder->layer_inputs;
    self->first_column = builder->layer * width;
    self->gate = linear_add(builder, (LinearPlan){.modules = plan->input,
                                                  .inputs = model->width,
                                                  .parts = {width},
                                                  .deviation = model->deviation,
                                                  .site = SITE_LORA_LAYER_INPUT_GATE});
    self->gates = builder_add_buffer(builder, width, LIFETIME_SAVED);
    self->output = linear_add(builder, (LinearPlan){.modules = plan->output,
                                                    .inputs = width,
                                                    .parts = {model->width},
                                                    .deviation = model->output_deviation,
                                                    .site = SITE_LORA_LAYER_INPUT_OUTPUT});
    self->d_gated = builder_add_buffer(builder, width, LIFETIME_SCRATCH);
    return self->gate.input;
}

static Activation gating_of(const LayerInputSublayer *self, const Pass *pass) {
    const ModelConfig *model = &pass->layout->config;
    return (Activation){.out = pass_buffer(pass, self->output.input),
                        .in = pass_buffer(pass, self->gates),
                        .up = pass_columns(pass, self->inputs.values, self->first_column),
                        .kind = model->activation,
                        .rows = pass->batch.tokens,
                        .width = self->gate.outputs,
                        .in_stride = self->gate.outputs,
                        .up_stride = model->layer_count * self->gate.outputs};
}

static void forward(const void *state, const Pass *pass, void *out) {
    const LayerInputSublayer *self = state;
    linear_forward(pass, &self->gate, pass_buffer(pass, self->gates));
    Activation gating = gating_of(self, pass);
    pass->backend->ops->activation(pass->backend, &gating);
    linear_forward(pass, &self->output, out);
}

static void backward(const void *state, const Pass *pass, const void *d_out, void *d_input) {
    const LayerInputSublayer *self = state;
    void *gates = pass_buffer(pass, self->gates), *d_gated = pass_buffer(pass, self->d_gated);
    linear_backward(pass, &self->output, d_out, d_gated);
    RUN(pass, activation_backward, ActivationBackward, .forward = gating_of(self, pass), .d_in = gates,
        .d_up = pass_columns(pass, self->inputs.gradient, self->first_column), .d_out = d_gated);
    linear_backward(pass, &self->gate, gates, d_input);
}

const SublayerOps LAYER_INPUT_SUBLAYER = {sizeof(LayerInputSublayer), SITE_LAYER_INPUT_OUTPUT, add, forward, backward,
                                          .shares_prefixes = true};
