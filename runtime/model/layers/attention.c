// Causal self-attention, with grouped keys and values, and optionally a norm on each head and rotary positions.
#include "runtime/model/layers/linear.h"
#include "runtime/model/layers/sublayer.h"

// Q is the width of a row of queries, keys and values, and A that of its queries.
typedef struct {
    AttentionConfig config;
    Dropout dropout;
    Linear projection, output;           // attention writes the output's input
    const Tensor *query_norm, *key_norm; // NULL for none
    BufferId projected;                  // [T, Q] before the head norm; `qkv` itself without one
    BufferId head_stats;                 // [T, query + key_value heads]
    BufferId qkv, d_qkv;                 // [T, Q]
    BufferId log_sum_exp, row_dots;      // [T, query heads]
    BufferId d_attended;                 // [T, A]
} AttentionSublayer;

static void add_head_norms(AttentionSublayer *self, NetworkBuilder *builder, const Family *family) {
    Heads heads = self->config.heads;
    self->query_norm = builder_add_tensor(builder, family->query_norm, "weight", vector_shape(heads.size, START_ONES));
    self->key_norm = builder_add_tensor(builder, family->key_norm, "weight", vector_shape(heads.size, START_ONES));
    self->projected = builder_add_buffer(builder, self->projection.outputs, LIFETIME_SAVED);
    self->head_stats = builder_add_floats(builder, heads.query + heads.key_value, LIFETIME_SAVED);
}

static BufferId add(void *state, NetworkBuilder *builder, const SublayerPlan *plan, const LayerConfig *config) {
    AttentionSublayer *self = state;
    const ModelConfig *model = &builder->layout->config;
    Heads heads = config->attention.heads;
    int queries = heads.query * heads.size, keys = heads.key_value * heads.size;
    self->config = config->attention;
    self->dropout = dropout_at(self->config.dropout, builder->layer, SITE_ATTENTION);
    self->projection = linear_add(builder, (LinearPlan){.modules = plan->input,
                                                        .inputs = model->width,
                                                        .parts = {queries, keys, keys},
                                                        .bias = self->config.qkv_bias,
                                                        .deviation = model->deviation,
                                                        .site = SITE_LORA_QKV});
    self->projected = self->qkv = builder_add_buffer(builder, self->projection.outputs, LIFETIME_SAVED);
    if (model->family->query_norm)
        add_head_norms(self, builder, model->family);
    self->log_sum_exp = builder_add_floats(builder, heads.query, LIFETIME_SAVED);
    self->output = linear_add(builder, (LinearPlan){.modules = plan->output,
                                                    .inputs = queries,
                                                    .parts = {model->width},
                                                    .bias = self->config.output_bias,
                                                    .saves_input = true,
                                                    .deviation = model->output_deviation,
                                                    .site = SITE_LORA_ATTENTION_OUTPUT});
    self->d_attended = builder_add_buffer(builder, queries, LIFETIME_SCRATCH);
    self->d_qkv = builder_add_buffer(builder, self->projection.outputs, LIFETIME_SCRATCH);
    self->row_dots = builder_add_floats(builder, heads.query, LIFETIME_SCRATCH);
    builder->cost->per_token_pair += queries;
    return self->projection.input;
}

static Attention attention_of(const AttentionSublayer *self, const Pass *pass) {
    return (Attention){.out = pass_buffer(pass, self->output.input),
                       .log_sum_exp = pass_buffer(pass, self->log_sum_exp),
                       .qkv = pass_buffer(pass, self->qkv),
                       .starts = pass->batch.starts,
                       .rows = pass->batch.tokens,
                       .examples = pass->batch.examples,
                       .longest = pass->batch.longest,
                       .window = self->config.window,
                       .scale = self->config.scale,
                       .heads = self->config.heads,
                       .dropout = pass_dropout(pass, self->dropout)};
}

static void rotate(const AttentionSublayer *self, const Pass *pass, void *qkv, bool inverse) {
    if (pass->rope_angles)
        RUN(pass, rope, Rope, .qkv = qkv, .angles = pass->rope_angles, .positions = pass->batch.positions,
            .inverse = inverse, .rows = pass->batch.tokens, .heads = self->config.heads);
}

static void forward(const void *state, const Pass *pass, void *out) {
    const AttentionSublayer *self = state;
    void *projected = pass_buffer(pass, self->projected), *qkv = pass_buffer(pass, self->qkv);
    linear_forward(pass, &self->projection, projected);
    if (self->query_norm)
        RUN(pass, head_norm, HeadNorm, .out = qkv, .stats = pass_buffer(pass, self->head_stats), .qkv = projected,
            .query_weight = pass_values(pass, self->query_norm), .key_weight = pass_values(pass, self->key_norm),
            .epsilon = pass->layout->config.norm_epsilon, .rows = pass->batch.tokens, .heads = self->config.heads);
    rotate(self, pass, qkv, false);
    Attention attention = attention_of(self, pass);
    pass->backend->ops->attention(pass->backend, &attention);
    linear_forward(pass, &self->output, out);
}

static void backward(const void *state, const Pass *pass, const void *d_out, void *d_input) {
    const AttentionSublayer *self = state;
    void *d_attended = pass_buffer(pass, self->d_attended), *d_qkv = pass_buffer(pass, self->d_qkv);
    linear_backward(pass, &self->output, d_out, d_attended);
    RUN(pass, attention_backward, AttentionBackward, .forward = attention_of(self, pass), .d_qkv = d_qkv,
        .d_out = d_attended, .row_dots = pass_buffer(pass, self->row_dots));
    rotate(self, pass, d_qkv, true);
    if (self->query_norm)
        RUN(pass, head_norm_backward, HeadNormBackward, .d_qkv = d_qkv,
            .query_weight_grad = pass_grads(pass, self->query_norm),
            .key_weight_grad = pass_grads(pass, self->key_norm), .qkv = pass_buffer(pass, self->projected),
            .query_weight = pass_values(pass, self->query_norm), .key_weight = pass_values(pass, self->key_norm),
            .stats = pass_buffer(pass, self->head_stats), .rows = pass->batch.tokens, .heads = self->config.heads);
    linear_backward(pass, &self->projection, d_qkv, d_input);
}

const SublayerOps ATTENTION_SUBLAYER = {sizeof(AttentionSublayer), SITE_ATTENTION_OUTPUT, add, forward, backward};
