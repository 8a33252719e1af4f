#include "runtime/model/layers/qkv.h"

#include "runtime/model/layers/norm.h"

static void plan_runs(Qkv *qkv, QkvOrder order, bool keys_are_values) {
    int queries = qkv->heads.query, keys = qkv->heads.key_value;
    if (order == QKV_BY_HEAD) {
        for (int kind = 0; kind < 3; kind++)
            qkv->runs[kind] = (HeadRun){queries, .from = kind, .from_step = 3, .to = kind * queries};
    } else if (order == QKV_WITH_GATES) {
        qkv->runs[0] = (HeadRun){queries, .from_step = 2};
        qkv->runs[1] = (HeadRun){queries, .from = 1, .from_step = 2, .are_gates = true};
        qkv->runs[2] = (HeadRun){2 * keys, .from = 2 * queries, .from_step = 1, .to = queries};
    } else if (keys_are_values && keys > 0) {
        qkv->runs[0] = (HeadRun){queries + keys, .from_step = 1};
        qkv->runs[1] = (HeadRun){keys, .from = queries, .from_step = 1, .to = queries + keys};
    }
}

static Linear add_projection(NetworkBuilder *builder, const SublayerPlan *plan, const AttentionConfig *config,
                             Heads heads) {
    const ModelConfig *model = &builder->layout->config;
    int queries = heads.query * heads.size, keys = heads.key_value * heads.size;
    bool gated = builder_anatomy(builder)->qkv_order == QKV_WITH_GATES;
    return linear_add(builder,
                      (LinearPlan){.modules = plan->input,
                                   .inputs = model->width,
                                   .parts = {gated ? 2 * queries : queries, keys, config->keys_are_values ? 0 : keys},
                                   .bias = config->qkv_bias,
                                   .deviation = model->deviation,
                                   .site = SITE_LORA_QKV});
}

static void add_head_norms(Qkv *qkv, NetworkBuilder *builder) {
    const Family *family = builder->layout->config.family;
    Heads heads = qkv->heads;
    float offset = family->anatomy->norm_offset;
    qkv->query_norm = norm_add_weight(builder, (NormPlan){family->query_norm, heads.size, heads.query, offset});
    if (heads.key_value > 0)
        qkv->key_norm = norm_add_weight(builder, (NormPlan){family->key_norm, heads.size, heads.key_value, offset});
    qkv->ordered = builder_add_buffer(builder, heads_width(heads), LIFETIME_SAVED);
    HeadNorm shape = {.normalizes_values = family->anatomy->normalizes_values, .heads = heads};
    qkv->head_stats = builder_add_floats(builder, normalized_heads(&shape), LIFETIME_SAVED);
}

Qkv qkv_add(NetworkBuilder *builder, const SublayerPlan *plan, const AttentionConfig *config, Lifetime out_lifetime) {
    QkvOrder order = builder_anatomy(builder)->qkv_order;
    Qkv qkv = {.heads = config->heads, .rope = config->rope};
    if (config->sharing == KEYS_BORROWED)
        qkv.heads.key_value = 0;
    plan_runs(&qkv, order, config->keys_are_values);
    qkv.projection = add_projection(builder, plan, config, qkv.heads);
    qkv.ordered = qkv.out = builder_add_buffer(builder, heads_width(qkv.heads), out_lifetime);
    if (builder->layout->config.family->query_norm)
        add_head_norms(&qkv, builder);
    qkv.projected =
        qkv.runs[0].count ? builder_add_buffer(builder, qkv.projection.outputs, LIFETIME_FORWARD) : qkv.ordered;
    if (order == QKV_WITH_GATES)
        qkv.gates = builder_add_buffer(builder, qkv.heads.query * qkv.heads.size, LIFETIME_SAVED);
    return qkv;
}

// The copy of a run into `ordered`.
static CopyColumns copy_of(const Pass *pass, const Qkv *qkv, HeadRun run, void *ordered) {
    int size = qkv->heads.size;
    return (CopyColumns){.to =
                             pass_offset(pass, run.are_gates ? pass_buffer(pass, qkv->gates) : ordered, run.to * size),
                         .from = pass_columns(pass, qkv->projected, run.from * size),
                         .scale = 1,
                         .rows = pass->batch.tokens,
                         .runs = run.count,
                         .width = size,
                         .to_stride = run.are_gates ? run.count * size : heads_width(qkv->heads),
                         .to_step = size,
                         .from_stride = qkv->projection.outputs,
                         .from_step = run.from_step * size};
}

static HeadNorm head_norm_of(const Pass *pass, const Qkv *qkv) {
    const ModelConfig *model = &pass->layout->config;
    return (HeadNorm){.out = pass_buffer(pass, qkv->out),
                      .stats = pass_buffer(pass, qkv->head_stats),
                      .qkv = pass_buffer(pass, qkv->ordered),
                      .query_weight = pass_values(pass, qkv->query_norm),
                      .key_weight = pass_values(pass, qkv->key_norm),
                      .epsilon = model->norm_epsilon,
                      .weight_offset = model->family->anatomy->norm_offset,
                      .normalizes_values = model->family->anatomy->normalizes_values,
                      .rows = pass->batch.tokens,
                      .heads = qkv->heads};
}

static void rotate(const Pass *pass, const Qkv *qkv, void *heads, bool inverse) {
    if (qkv->rope != NO_ROPE)
        RUN(pass, rope, Rope, .qkv = heads, .angles = pass->rope_angles[qkv->rope], .positions = pass->batch.angle_rows,
            .inverse = inverse, .rows = pass->batch.tokens, .rotated = pass->layout->config.ropes[qkv->rope].size,
            .heads = qkv->heads);
}

void qkv_forward(const Pass *pass, const Qkv *qkv) {
    linear_forward(pass, &qkv->projection, pass_buffer(pass, qkv->projected));
    for (int i = 0; i < MAX_HEAD_RUNS && qkv->runs[i].count; i++) {
        CopyColumns copy = copy_of(pass, qkv, qkv->runs[i], pass_buffer(pass, qkv->ordered));
        pass->backend->ops->copy_columns(pass->backend, &copy);
    }
    if (qkv->query_norm) {
        HeadNorm norm = head_norm_of(pass, qkv);
        pass->backend->ops->head_norm(pass->backend, &norm);
    }
    rotate(pass, qkv, pass_buffer(pass, qkv->out), false);
}

// Gives the gradient of the projection's output, in that one's buffer. Runs may have read the same heads, so they add.
static const void *undo_runs(const Pass *pass, const Qkv *qkv, void *d_ordered) {
    pass_zero(pass, pass_buffer(pass, qkv->projected), qkv->projection.outputs);
    for (int i = 0; i < MAX_HEAD_RUNS && qkv->runs[i].count; i++)
        pass_copy_back(pass, copy_of(pass, qkv, qkv->runs[i], d_ordered), true);
    return pass_buffer(pass, qkv->projected);
}

void qkv_backward(const Pass *pass, const Qkv *qkv, void *d_out, void *d_input) {
    rotate(pass, qkv, d_out, true);
    if (qkv->query_norm)
        RUN(pass, head_norm_backward, HeadNormBackward, .forward = head_norm_of(pass, qkv), .d_qkv = d_out,
            .query_weight_grad = pass_grads(pass, qkv->query_norm), .key_weight_grad = pass_grads(pass, qkv->key_norm));
    linear_backward(pass, &qkv->projection, qkv->runs[0].count ? undo_runs(pass, qkv, d_out) : d_out, d_input);
}
