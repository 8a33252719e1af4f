// Self-attention, with grouped keys and values. A layer may lend those to later ones, and may gate its result.
#include "runtime/model/layers/qkv.h"
#include "runtime/model/layers/sublayer.h"

// Q is the width of a row of queries, keys and values, and A that of its queries.
typedef struct {
    AttentionConfig config;
    Dropout dropout;
    Qkv own;
    Linear output;
    SharedBuffer shared;               // [T, Q - A] the keys and values that it lends or borrows
    BufferId qkv, d_qkv;               // [T, Q]; the first is `own.out` unless it borrows
    BufferId log_sum_exp, row_dots;    // [T, query heads]
    BufferId attended, d_attended;     // [T, A]; the first is the output's input unless there are gates
    BufferId whole_keys, d_whole_keys; // [T, Q - A] with shared prefixes: the keys and values of each example's tokens
    CacheId cache;                     // the lender's, if it borrows
} AttentionSublayer;

static BufferId add(void *state, NetworkBuilder *builder, const SublayerPlan *plan, const LayerConfig *config) {
    AttentionSublayer *self = state;
    const ModelConfig *model = &builder->layout->config;
    Heads heads = config->attention.heads;
    int queries = heads.query * heads.size, width = heads_width(heads);
    bool borrows = config->attention.sharing == KEYS_BORROWED;
    self->config = config->attention;
    self->dropout = builder_add_dropout(builder, self->config.dropout, SITE_ATTENTION);
    self->own = qkv_add(builder, plan, &self->config, borrows ? LIFETIME_FORWARD : LIFETIME_SAVED);
    self->qkv = borrows ? builder_add_buffer(builder, width, LIFETIME_SAVED) : self->own.out;
    CacheRequest cache = {width - queries, .per_position = true, .window = self->config.window};
    self->cache = borrows ? builder->lent_caches[config->type] : builder_add_cache(builder, cache);
    if (self->config.sharing == KEYS_LENT) {
        builder->lent_keys[config->type] = builder_add_shared(builder, width - queries);
        builder->lent_caches[config->type] = self->cache;
    }
    self->shared = builder->lent_keys[config->type];
    self->log_sum_exp = builder_add_floats(builder, heads.query, LIFETIME_SAVED);
    self->output = linear_add(builder, (LinearPlan){.modules = plan->output,
                                                    .inputs = queries,
                                                    .parts = {model->width},
                                                    .bias = self->config.output_bias,
                                                    .saves_input = !self->own.gates,
                                                    .deviation = model->output_deviation,
                                                    .site = SITE_LORA_ATTENTION_OUTPUT});
    self->attended = self->own.gates ? builder_add_buffer(builder, queries, LIFETIME_SAVED) : self->output.input;
    self->d_attended = builder_add_buffer(builder, queries, LIFETIME_SCRATCH);
    self->d_qkv = builder_add_buffer(builder, width, LIFETIME_SCRATCH);
    self->row_dots = builder_add_floats(builder, heads.query, LIFETIME_SCRATCH);
    self->whole_keys = builder_add_for_prefixes(builder, width - queries, LIFETIME_FORWARD);
    self->d_whole_keys = builder_add_for_prefixes(builder, width - queries, LIFETIME_SCRATCH);
    builder->cost->per_token_pair += model_is_encoder(model) ? 2 * queries : queries;
    return self->own.projection.input;
}

// Gathers the keys and values, if the examples share any. Backward does so again, since they are not saved.
static WholeExamples make_whole(const AttentionSublayer *self, const Pass *pass) {
    const WholeBatch *whole = &pass->batch.whole;
    if (!whole->rows)
        return (WholeExamples){0};
    int queries = self->output.inputs;
    void *keys_values = pass_buffer(pass, self->whole_keys);
    RUN(pass, gather, Gather, .out = keys_values, .table = pass_columns(pass, self->qkv, queries),
        .indices = whole->rows, .rows = whole->tokens, .width = heads_width(self->config.heads) - queries,
        .table_gap = queries);
    return (WholeExamples){keys_values, whole->starts, whole->tokens};
}

static void make_whole_backward(const AttentionSublayer *self, const Pass *pass) {
    int queries = self->output.inputs;
    if (pass->batch.whole.rows)
        RUN(pass, scatter, Scatter, .table = pass_columns(pass, self->d_qkv, queries),
            .in = pass_buffer(pass, self->d_whole_keys), .groups = pass->batch.whole.by_row,
            .width = heads_width(self->config.heads) - queries, .table_gap = queries);
}

static Attention attention_of(const AttentionSublayer *self, const Pass *pass, WholeExamples whole) {
    return (Attention){.out = pass_buffer(pass, self->attended),
                       .log_sum_exp = pass_buffer(pass, self->log_sum_exp),
                       .qkv = pass_buffer(pass, self->qkv),
                       .starts = pass->batch.starts,
                       .whole = whole,
                       .rows = pass->batch.tokens,
                       .examples = pass->batch.examples,
                       .longest = pass->batch.longest,
                       .window = self->config.window,
                       .bidirectional = model_is_encoder(&pass->layout->config),
                       .scale = self->config.scale,
                       .heads = self->config.heads,
                       .dropout = pass_dropout(pass, self->dropout)};
}

static Activation gating_of(const AttentionSublayer *self, const Pass *pass) {
    int width = self->output.inputs;
    return (Activation){.out = pass_buffer(pass, self->output.input),
                        .in = pass_buffer(pass, self->own.gates),
                        .up = pass_buffer(pass, self->attended),
                        .kind = ACTIVATION_SIGMOID,
                        .rows = pass->batch.tokens,
                        .width = width,
                        .in_stride = width,
                        .up_stride = width};
}

// The copy from the queries of a buffer of [T, Q], or from its keys and values, into a buffer of their own.
static CopyColumns extraction(const AttentionSublayer *self, const Pass *pass, BufferId to, BufferId from,
                              bool queries) {
    int stride = heads_width(self->config.heads), width = queries ? self->output.inputs : stride - self->output.inputs;
    return (CopyColumns){.to = pass_buffer(pass, to),
                         .from = pass_columns(pass, from, queries ? 0 : self->output.inputs),
                         .scale = 1,
                         .rows = pass->batch.tokens,
                         .runs = 1,
                         .width = width,
                         .to_stride = width,
                         .from_stride = stride};
}

static void share_forward(const AttentionSublayer *self, const Pass *pass) {
    CopyColumns keys = extraction(self, pass, self->shared.values, self->qkv, false);
    if (self->config.sharing == KEYS_LENT) {
        pass->backend->ops->copy_columns(pass->backend, &keys);
    } else if (self->config.sharing == KEYS_BORROWED) {
        pass_copy_back(pass, extraction(self, pass, self->own.out, self->qkv, true), false);
        pass_copy_back(pass, keys, false);
    }
}

// Returns the gradient of the layer's own heads. Backward meets every borrower before the lender.
static void *share_backward(const AttentionSublayer *self, const Pass *pass) {
    CopyColumns keys = extraction(self, pass, self->shared.gradient, self->d_qkv, false);
    if (self->config.sharing == KEYS_LENT)
        pass_copy_back(pass, keys, true);
    if (self->config.sharing != KEYS_BORROWED)
        return pass_buffer(pass, self->d_qkv);
    CopyColumns queries = extraction(self, pass, self->own.out, self->d_qkv, true);
    keys.accumulate = true;
    pass->backend->ops->copy_columns(pass->backend, &keys);
    pass->backend->ops->copy_columns(pass->backend, &queries);
    return queries.to;
}

static void attend(const AttentionSublayer *self, const Pass *pass) {
    Attention op = attention_of(self, pass, make_whole(self, pass));
    if (pass_generates(pass))
        RUN(pass, cached_attention, CachedAttention, .out = op.out, .qkv = op.qkv,
            .cache = pass->activations->caches[self->cache], .stores = self->config.sharing != KEYS_BORROWED,
            .pieces = pass_pieces(pass), .capacity = cache_capacity(pass->activations->shape, op.window),
            .window = op.window, .scale = op.scale, .heads = op.heads);
    else
        pass->backend->ops->attention(pass->backend, &op);
}

static void forward(const void *state, const Pass *pass, void *out) {
    const AttentionSublayer *self = state;
    Activation gating = gating_of(self, pass);
    qkv_forward(pass, &self->own);
    share_forward(self, pass);
    attend(self, pass);
    if (self->own.gates)
        pass->backend->ops->activation(pass->backend, &gating);
    linear_forward(pass, &self->output, out);
}

static void backward(const void *state, const Pass *pass, const void *d_out, void *d_input) {
    const AttentionSublayer *self = state;
    void *d_attended = pass_buffer(pass, self->d_attended), *d_qkv = pass_buffer(pass, self->d_qkv);
    void *d_gated = self->own.gates ? d_qkv : d_attended; // which is free until attention's own backward
    linear_backward(pass, &self->output, d_out, d_gated);
    if (self->own.gates)
        RUN(pass, activation_backward, ActivationBackward, .forward = gating_of(self, pass),
            .d_in = pass_buffer(pass, self->own.gates), .d_up = d_attended, .d_out = d_gated);
    RUN(pass, attention_backward, AttentionBackward, .forward = attention_of(self, pass, make_whole(self, pass)),
        .d_qkv = d_qkv, .d_out = d_attended, .row_dots = pass_buffer(pass, self->row_dots),
        .d_keys_values = pass_buffer(pass, self->d_whole_keys));
    make_whole_backward(self, pass);
    qkv_backward(pass, &self->own, share_backward(self, pass), d_input);
}

const SublayerOps ATTENTION_SUBLAYER = {sizeof(AttentionSublayer), SITE_ATTENTION_OUTPUT, add, forward, backward,
                                        .shares_prefixes = true};
