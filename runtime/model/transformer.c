#include "runtime/model/transformer.h"

#include <math.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/pulse.h"
#include "runtime/model/linear.h"

// One layer's part in a pass.
typedef struct {
    int index;
    const Layer *weights;
    const LayerActivations *saved;
    LinearCall qkv, attention_output, mlp_input, mlp_output;
} Block;

static Block block_of(const Pass *pass, int index) {
    const Layer *weights = &pass->model->layout->layers[index];
    const LayerActivations *saved = &pass->activations->layers[index];
    return (Block){
        .index = index,
        .weights = weights,
        .saved = saved,
        .qkv = {&weights->qkv, &saved->into_qkv, index, SITE_LORA_QKV},
        .attention_output = {&weights->attention_output, &saved->into_attention_output, index,
                             SITE_LORA_ATTENTION_OUTPUT},
        .mlp_input = {&weights->mlp_input, &saved->into_mlp_input, index, SITE_LORA_MLP_INPUT},
        .mlp_output = {&weights->mlp_output, &saved->into_mlp_output, index, SITE_LORA_MLP_OUTPUT},
    };
}

static const ModelConfig *config_of(const Pass *pass) {
    return &pass->model->layout->config;
}

static void announce(StageHook hook, int stage) {
    if (hook.call)
        hook.call(hook.context, stage);
}

static bool is_gated(const Pass *pass) {
    return config_of(pass)->family != FAMILY_GPT2;
}

// The dropout on what joins the residual stream just before a layer; the final norm counts as one more layer.
static Dropout dropout_before(const Pass *pass, int layer) {
    return layer == 0 ? pass_dropout(pass, config_of(pass)->embedding_dropout, 0, SITE_EMBEDDING)
                      : pass_dropout(pass, config_of(pass)->residual_dropout, layer - 1, SITE_MLP_OUTPUT);
}

static Dropout dropout_after_attention(const Pass *pass, int layer) {
    return pass_dropout(pass, config_of(pass)->residual_dropout, layer, SITE_ATTENTION_OUTPUT);
}

static void normalize(const Pass *pass, NormLayer norm, Norm op) {
    op.weight = model_values(pass->model, norm.weight);
    op.bias = model_values(pass->model, norm.bias);
    op.kind = norm.bias ? NORM_LAYER : NORM_RMS;
    op.epsilon = config_of(pass)->norm_epsilon;
    op.rows = pass->batch.tokens;
    op.width = config_of(pass)->width;
    pass->model->backend->ops->norm(pass->model->backend, &op);
}

static Attention attention_of(const Pass *pass, const Block *block) {
    const ModelConfig *config = config_of(pass);
    float scale = config->scale_attention ? 1 / sqrtf((float)config->heads.size) : 1;
    return (Attention){.out = block->saved->into_attention_output.input,
                       .log_sum_exp = block->saved->log_sum_exp,
                       .qkv = block->saved->qkv,
                       .starts = pass->batch.starts,
                       .rows = pass->batch.tokens,
                       .examples = pass->batch.examples,
                       .longest = pass->batch.longest,
                       .window = config->windows[block->index],
                       .scale = config->scale_attention_by_layer ? scale / (float)(block->index + 1) : scale,
                       .heads = config->heads,
                       .dropout = pass_dropout(pass, config->attention_dropout, block->index, SITE_ATTENTION)};
}

static void rotate(const Pass *pass, void *qkv, bool inverse) {
    if (pass->rope_angles)
        RUN(pass, rope, Rope, .qkv = qkv, .angles = pass->rope_angles, .positions = pass->batch.positions,
            .inverse = inverse, .rows = pass->batch.tokens, .heads = config_of(pass)->heads);
}

// The MLP's output is left in `branch` for the next norm to add, which saves a pass over the residual stream.
// When `recomputing`, the block's input is already there and its output is not needed.
static void block_forward(const Pass *pass, const Block *block, bool recomputing) {
    const Model *model = pass->model;
    const ModelConfig *config = config_of(pass);
    const LayerActivations *saved = block->saved;
    void *branch = pass->activations->branch;

    Norm entry = {.out = saved->into_qkv.input, .stats = saved->input_stats, .residual = saved->input};
    if (block->index > 0 && !recomputing) {
        entry.residual = saved[-1].middle;
        entry.branch = branch;
        entry.dropout = dropout_before(pass, block->index);
        entry.sum = saved->input;
    }
    normalize(pass, block->weights->attention_norm, entry);
    linear_forward(pass, block->qkv, saved->raw_qkv);
    if (block->weights->query_norm.weight)
        RUN(pass, head_norm, HeadNorm, .out = saved->qkv, .stats = saved->head_stats, .qkv = saved->raw_qkv,
            .query_weight = model_values(model, block->weights->query_norm.weight),
            .key_weight = model_values(model, block->weights->key_norm.weight), .epsilon = config->norm_epsilon,
            .rows = pass->batch.tokens, .heads = config->heads);
    rotate(pass, saved->qkv, false);
    Attention attention = attention_of(pass, block);
    model->backend->ops->attention(model->backend, &attention);
    linear_forward(pass, block->attention_output, branch);

    normalize(pass, block->weights->mlp_norm,
              (Norm){.out = saved->into_mlp_input.input,
                     .sum = saved->middle,
                     .stats = saved->middle_stats,
                     .residual = saved->input,
                     .branch = branch,
                     .dropout = dropout_after_attention(pass, block->index)});
    linear_forward(pass, block->mlp_input, saved->inner);
    RUN(pass, activation, Activation, .out = saved->into_mlp_output.input, .in = saved->inner,
        .kind = config->activation, .gated = is_gated(pass), .rows = pass->batch.tokens, .width = config->mlp_width);
    linear_forward(pass, block->mlp_output, recomputing ? NULL : branch);
}

// Leaves the final hidden states in `branch`.
static void forward(const Pass *pass) {
    const Model *model = pass->model;
    const Layout *layout = model->layout;
    const Activations *activations = pass->activations;
    int tokens = pass->batch.tokens, width = layout->config.width, layers = layout->config.layers;

    void *embedded = activations->layers[0].input;
    announce(pass->before_weights, 0);
    RUN(pass, gather, Gather, .out = embedded, .table = model_values(model, layout->embedding),
        .indices = pass->batch.ids, .extra_table = model_values(model, layout->position_embedding),
        .extra_indices = pass->batch.positions, .rows = tokens, .width = width);
    if (dropout_before(pass, 0).probability > 0)
        RUN(pass, dropout, ApplyDropout, .out = embedded, .in = embedded, .rows = tokens, .width = width,
            .dropout = dropout_before(pass, 0));
    for (int index = 0; index < layers; index++) {
        Block block = block_of(pass, index);
        announce(pass->before_weights, index + 1);
        block_forward(pass, &block, false);
    }
    announce(pass->before_weights, layers + 1);
    normalize(pass, layout->final_norm,
              (Norm){.out = activations->branch,
                     .sum = activations->final_input,
                     .stats = activations->final_stats,
                     .residual = activations->layers[layers - 1].middle,
                     .branch = activations->branch,
                     .dropout = dropout_before(pass, layers)});
}

// The head and the loss for targets first .. first + rows, and with `training` their backward pass into `d_branch`.
static void head_slice(const Pass *pass, int first, int rows, bool training, float scale) {
    const Model *model = pass->model;
    const Activations *activations = pass->activations;
    const Tensor *head = model->layout->head;
    const int32_t *target_rows = pass->batch.target_rows + first;
    int width = head->columns, padded = (int)round_up(head->rows, VOCABULARY_MULTIPLE);
    void *input = activations->head_input, *logits = activations->logits;

    RUN(pass, gather, Gather, .out = input, .table = activations->branch, .indices = target_rows, .rows = rows,
        .width = width);
    RUN(pass, matmul, Matmul, .out = logits, .a = input, .b = model_values(model, head), .transpose_b = true, .m = rows,
        .n = padded, .k = width, .out_stride = padded, .a_stride = width, .b_stride = width, .alpha = 1);
    RUN(pass, cross_entropy, CrossEntropy, .logits = logits, .losses = activations->losses + first,
        .predicted = training ? NULL : activations->predicted + first, .labels = pass->batch.labels + first,
        .backward = training, .scale = scale, .rows = rows, .vocabulary = head->rows, .stride = padded);
    if (!training)
        return;
    if (head->trainable)
        RUN(pass, matmul, Matmul, .out = model_grads(model, head), .a = logits, .transpose_a = true, .b = input,
            .m = padded, .n = width, .k = rows, .out_stride = width, .a_stride = padded, .b_stride = width,
            .accumulate = true, .out_f32 = true, .alpha = 1);
    RUN(pass, matmul, Matmul, .out = input, .a = logits, .b = model_values(model, head), .m = rows, .n = width,
        .k = padded, .out_stride = width, .a_stride = padded, .b_stride = width, .alpha = 1);
    model->backend->ops->scatter(model->backend, activations->d_branch, input, target_rows, rows, width);
}

// Slices are of even size, since a short last one would read the whole head for little work.
static void head(const Pass *pass, bool training, float scale) {
    int targets = pass->batch.targets, most = pass->activations->shape.head_rows;
    for (int first = 0, rows; first < targets; first += rows) {
        int left = targets - first;
        rows = (int)min_i64(round_up(divide_up(left, divide_up(left, most)), 16), min_i64(left, most));
        head_slice(pass, first, rows, training, scale);
    }
}

void transformer_evaluate(const Pass *pass) {
    forward(pass);
    head(pass, false, 0);
}

// Adds to `d_residual`, and returns the gradient of the branch that joined the stream through `op.dropout`.
static const void *normalize_backward(const Pass *pass, NormLayer norm, NormBackward op) {
    op.d_residual = pass->activations->d_residual;
    op.d_branch = op.dropout.probability > 0 ? pass->activations->d_branch : NULL;
    op.weight = model_values(pass->model, norm.weight);
    op.weight_grad = model_grads(pass->model, norm.weight);
    op.bias_grad = model_grads(pass->model, norm.bias);
    op.kind = norm.bias ? NORM_LAYER : NORM_RMS;
    op.rows = pass->batch.tokens;
    op.width = config_of(pass)->width;
    pass->model->backend->ops->norm_backward(pass->model->backend, &op);
    return op.d_branch ? op.d_branch : op.d_residual;
}

// Takes the gradient of the block's MLP output, and returns that of the branch before the block if `continues`.
static const void *block_backward(const Pass *pass, const Block *block, const void *d_branch, bool continues) {
    const Model *model = pass->model;
    const ModelConfig *config = config_of(pass);
    const Activations *activations = pass->activations;
    const LayerActivations *saved = block->saved;
    const Layer *weights = block->weights;
    void *d_normed = activations->branch;

    linear_backward(pass, block->mlp_output, d_branch, activations->d_input);
    RUN(pass, activation_backward, ActivationBackward, .d_in = saved->inner, .in = saved->inner,
        .d_out = activations->d_input, .kind = config->activation, .gated = is_gated(pass), .rows = pass->batch.tokens,
        .width = config->mlp_width);
    linear_backward(pass, block->mlp_input, saved->inner, d_normed);
    d_branch = normalize_backward(pass, weights->mlp_norm,
                                  (NormBackward){.d_out = d_normed,
                                                 .input = saved->middle,
                                                 .stats = saved->middle_stats,
                                                 .accumulate = true,
                                                 .dropout = dropout_after_attention(pass, block->index)});

    linear_backward(pass, block->attention_output, d_branch, activations->d_input);
    RUN(pass, attention_backward, AttentionBackward, .forward = attention_of(pass, block), .d_qkv = activations->d_qkv,
        .d_out = activations->d_input, .row_dots = activations->row_dots);
    rotate(pass, activations->d_qkv, true);
    if (weights->query_norm.weight)
        RUN(pass, head_norm_backward, HeadNormBackward, .d_qkv = activations->d_qkv,
            .query_weight_grad = model_grads(model, weights->query_norm.weight),
            .key_weight_grad = model_grads(model, weights->key_norm.weight), .qkv = saved->raw_qkv,
            .query_weight = model_values(model, weights->query_norm.weight),
            .key_weight = model_values(model, weights->key_norm.weight), .stats = saved->head_stats,
            .rows = pass->batch.tokens, .heads = config->heads);
    continues = continues || weights->attention_norm.weight->trainable;
    linear_backward(pass, block->qkv, activations->d_qkv, continues ? d_normed : NULL);
    if (!continues)
        return NULL;
    return normalize_backward(pass, weights->attention_norm,
                              (NormBackward){.d_out = d_normed,
                                             .input = saved->input,
                                             .stats = saved->input_stats,
                                             .accumulate = true,
                                             .dropout = dropout_before(pass, block->index)});
}

static void embedding_backward(const Pass *pass, const Tensor *table, RowGroups groups, const void *d_embedded) {
    if (groups.count > 0)
        RUN(pass, scatter_add, ScatterAdd, .table_grad = model_grads(pass->model, table), .d_out = d_embedded,
            .keys = groups.keys, .starts = groups.starts, .rows = groups.rows, .groups = groups.count,
            .width = table->columns);
}

// Backward need go no further than this.
static int lowest_trained_stage(const Layout *layout) {
    const Tensor *tensor = layout->tensors;
    while (!tensor->trainable)
        tensor++;
    return tensor->stage;
}

void transformer_train(const Pass *pass, float scale) {
    Backend *backend = pass->model->backend;
    const Layout *layout = pass->model->layout;
    const Activations *activations = pass->activations;
    int layers = layout->config.layers, lowest = lowest_trained_stage(layout);

    pulse_enter("forward");
    forward(pass);
    pulse_enter("backward");
    backend->ops->zero(backend, activations->d_branch,
                       (size_t)pass->batch.tokens * layout->config.width * dtype_size(backend->dtype));
    head(pass, true, scale);
    const void *d_branch = normalize_backward(pass, layout->final_norm,
                                              (NormBackward){.d_out = activations->d_branch,
                                                             .input = activations->final_input,
                                                             .stats = activations->final_stats,
                                                             .dropout = dropout_before(pass, layers)});
    for (int stage = layers; stage >= 1 && stage >= lowest; stage--) {
        announce(pass->after_gradients, stage + 1);
        Block block = block_of(pass, stage - 1);
        // The last layer's activations are still in the shared buffers.
        if (activations->shape.kind == PASS_RECOMPUTING && stage < layers)
            block_forward(pass, &block, true);
        d_branch = block_backward(pass, &block, d_branch, stage > lowest);
    }
    embedding_backward(pass, layout->embedding, pass->batch.by_id, d_branch);
    embedding_backward(pass, layout->position_embedding, pass->batch.by_position, d_branch);
    announce(pass->after_gradients, 0);
}
