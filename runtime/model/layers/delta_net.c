// The gated delta net: linear attention behind a short convolution, with a gated norm on each head's result.
#include "runtime/device/delta_workspace.h"
#include "runtime/model/layers/linear.h"
#include "runtime/model/layers/norm.h"
#include "runtime/model/layers/sublayer.h"

// Q is the width of a row of queries, keys and values, and V that of its values. A projected row has those, then V
// gates for the results, then the delta rule's own two for each value head.
//
// Backward makes `mixed` and `normed` again, which costs little beside keeping them for every layer.
typedef struct {
    DeltaNetConfig config;
    int qkv_width, value_width;
    Linear projection, output; // the gate writes the output's input
    const Tensor *taps, *log_rate, *step_bias;
    NormLayer norm;
    BufferId projected, d_projected;
    BufferId mixed, d_mixed;     // [T, Q] after the convolution
    BufferId results, d_results; // [T, V]
    BufferId normed;             // [T, V]; backward puts its gradient here
    BufferId workspace;
    CacheId history, states;
} DeltaNetSublayer;

static void add_tensors(DeltaNetSublayer *self, NetworkBuilder *builder) {
    const Anatomy *anatomy = builder_anatomy(builder);
    DeltaHeads heads = self->config.heads;
    Tensor taps = matrix_shape(self->qkv_width, self->config.taps, START_NORMAL, builder->layout->config.deviation);
    taps.dimensions = 3;
    self->taps = builder_add_tensor(builder, anatomy->delta_net.convolution, "weight", taps);
    Tensor log_rate = vector_shape(heads.value, START_LOG_RATE);
    log_rate.decays = true; // as in Trainer, which spares only biases and norms
    self->log_rate = builder_add_parameter(builder, anatomy->delta_net.log_rate, log_rate);
    self->step_bias =
        builder_add_parameter(builder, anatomy->delta_net.step_bias, vector_shape(heads.value, START_ONES));
    self->norm = norm_add(builder, (NormPlan){anatomy->delta_net.norm, heads.value_size, heads.value, 0});
}

static void add_buffers(DeltaNetSublayer *self, NetworkBuilder *builder) {
    self->projected = builder_add_buffer(builder, self->projection.outputs, LIFETIME_SAVED);
    self->mixed = builder_add_buffer(builder, self->qkv_width, LIFETIME_FORWARD);
    self->results = builder_add_buffer(builder, self->value_width, LIFETIME_SAVED);
    self->normed = builder_add_buffer(builder, self->value_width, LIFETIME_FORWARD);
    self->workspace = builder_add_floats(builder, delta_workspace_width(self->config.heads), LIFETIME_FORWARD);
    self->d_projected = builder_add_buffer(builder, self->projection.outputs, LIFETIME_SCRATCH);
    self->d_mixed = builder_add_buffer(builder, self->qkv_width, LIFETIME_SCRATCH);
    self->d_results = builder_add_buffer(builder, self->value_width, LIFETIME_SCRATCH);
    self->history = builder_add_cache(builder, (CacheRequest){.width = (int64_t)self->config.taps * self->qkv_width});
    self->states = builder_add_cache(
        builder, (CacheRequest){(int64_t)self->config.heads.key_size * self->value_width, .is_fp32 = true});
}

static BufferId add(void *state, NetworkBuilder *builder, const SublayerPlan *plan, const LayerConfig *config) {
    (void)config;
    DeltaNetSublayer *self = state;
    const ModelConfig *model = &builder->layout->config;
    DeltaHeads heads = model->delta_net.heads;
    self->config = model->delta_net;
    self->value_width = heads.value * heads.value_size;
    self->qkv_width = 2 * heads.key * heads.key_size + self->value_width;
    self->projection =
        linear_add(builder, (LinearPlan){.modules = plan->input,
                                         .inputs = model->width,
                                         .parts = {self->qkv_width, self->value_width, heads.value, heads.value},
                                         .deviation = model->deviation,
                                         .site = SITE_LORA_DELTA_NET_INPUT});
    add_tensors(self, builder);
    add_buffers(self, builder);
    self->output = linear_add(builder, (LinearPlan){.modules = plan->output,
                                                    .inputs = self->value_width,
                                                    .parts = {model->width},
                                                    .deviation = model->output_deviation,
                                                    .site = SITE_LORA_DELTA_NET_OUTPUT});
    builder->cost->per_token += 4.0 * self->value_width * heads.key_size;
    return self->projection.input;
}

static Convolution convolution_of(const DeltaNetSublayer *self, const Pass *pass) {
    return (Convolution){.out = pass_buffer(pass, self->mixed),
                         .in = pass_buffer(pass, self->projected),
                         .weight = pass_values(pass, self->taps),
                         .positions = pass->batch.positions,
                         .kind = pass->layout->config.activation,
                         .rows = pass->batch.tokens,
                         .width = self->qkv_width,
                         .in_stride = self->projection.outputs,
                         .taps = self->config.taps};
}

static DeltaRule rule_of(const DeltaNetSublayer *self, const Pass *pass) {
    return (DeltaRule){.out = pass_buffer(pass, self->results),
                       .qkv = pass_buffer(pass, self->mixed),
                       .gates = pass_columns(pass, self->projected, self->qkv_width + self->value_width),
                       .log_rate = pass_values(pass, self->log_rate),
                       .step_bias = pass_values(pass, self->step_bias),
                       .starts = pass->batch.starts,
                       .workspace = pass_buffer(pass, self->workspace),
                       .rows = pass->batch.tokens,
                       .examples = pass->batch.examples,
                       .gate_stride = self->projection.outputs,
                       .heads = self->config.heads};
}

static Activation gating_of(const DeltaNetSublayer *self, const Pass *pass) {
    return (Activation){.out = pass_buffer(pass, self->output.input),
                        .in = pass_columns(pass, self->projected, self->qkv_width),
                        .up = pass_buffer(pass, self->normed),
                        .kind = ACTIVATION_SILU,
                        .rows = pass->batch.tokens,
                        .width = self->value_width,
                        .in_stride = self->projection.outputs,
                        .up_stride = self->value_width};
}

static void convolve(const DeltaNetSublayer *self, const Pass *pass) {
    Convolution convolution = convolution_of(self, pass);
    pass->backend->ops->convolution(pass->backend, &convolution);
}

static void mix_and_recall(const DeltaNetSublayer *self, const Pass *pass) {
    DeltaRule rule = rule_of(self, pass);
    if (pass_generates(pass)) {
        void *const *caches = pass->activations->caches;
        RUN(pass, cached_convolution, CachedConvolution, convolution_of(self, pass), pass_pieces(pass),
            caches[self->history]);
        RUN(pass, cached_delta_rule, CachedDeltaRule, rule, pass_pieces(pass), caches[self->states]);
    } else {
        convolve(self, pass);
        pass->backend->ops->delta_rule(pass->backend, &rule);
    }
}

static void normalize(const DeltaNetSublayer *self, const Pass *pass) {
    norm_forward(pass, &self->norm,
                 (Norm){.out = pass_buffer(pass, self->normed), .residual = pass_buffer(pass, self->results)});
}

static void forward(const void *state, const Pass *pass, void *out) {
    const DeltaNetSublayer *self = state;
    Activation gating = gating_of(self, pass);
    linear_forward(pass, &self->projection, pass_buffer(pass, self->projected));
    mix_and_recall(self, pass);
    normalize(self, pass);
    pass->backend->ops->activation(pass->backend, &gating);
    linear_forward(pass, &self->output, out);
}

static void backward(const void *state, const Pass *pass, const void *d_out, void *d_input) {
    const DeltaNetSublayer *self = state;
    void *d_results = pass_buffer(pass, self->d_results), *d_normed = pass_buffer(pass, self->normed);
    void *d_mixed = pass_buffer(pass, self->d_mixed), *d_projected = pass_buffer(pass, self->d_projected);
    void *d_gated = d_results;
    linear_backward(pass, &self->output, d_out, d_gated);
    normalize(self, pass);
    RUN(pass, activation_backward, ActivationBackward, .forward = gating_of(self, pass),
        .d_in = pass_columns(pass, self->d_projected, self->qkv_width), .d_up = d_normed, .d_out = d_gated);
    norm_backward(
        pass, &self->norm,
        (NormBackward){.d_residual = d_results, .d_out = d_normed, .input = pass_buffer(pass, self->results)});
    convolve(self, pass);
    RUN(pass, delta_rule_backward, DeltaRuleBackward, .forward = rule_of(self, pass), .d_qkv = d_mixed,
        .d_gates = pass_columns(pass, self->d_projected, self->qkv_width + self->value_width),
        .log_rate_grad = pass_grads(pass, self->log_rate), .step_bias_grad = pass_grads(pass, self->step_bias),
        .d_out = d_results);
    RUN(pass, convolution_backward, ConvolutionBackward, .forward = convolution_of(self, pass), .d_in = d_projected,
        .weight_grad = pass_grads(pass, self->taps), .d_out = d_mixed);
    linear_backward(pass, &self->projection, d_projected, d_input);
}

const SublayerOps DELTA_NET_SUBLAYER = {sizeof(DeltaNetSublayer), SITE_ATTENTION_OUTPUT, add, forward, backward,
                                        .shares_prefixes = false};
