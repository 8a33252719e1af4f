#include "runtime/model/layers/head.h"

#include "runtime/common/base/arithmetic.h"
#include "runtime/model/layers/pooler.h"
#include "runtime/model/weights/names.h"

const Tensor *head_add_vocabulary(NetworkBuilder *builder) {
    Layout *layout = builder->layout;
    ModelConfig *config = &layout->config;
    // PEFT trains a copy of each module in modules_to_save, which parts a tied pair.
    if (layout->has_lora && (builder_trains(builder, MODEL_HEAD_MODULE) || layout->embedding->trainable))
        config->tied = false;
    return config->tied ? layout->embedding
                        : builder_add_tensor(builder, MODEL_HEAD_MODULE, "weight",
                                             token_table_shape(config, config->vocabulary, config->width));
}

const Tensor *head_add_classifier(NetworkBuilder *builder) {
    Layout *layout = builder->layout;
    const ModelConfig *config = &layout->config;
    ClassifierPlan plan = model_classifier(config);
    Tensor weight = matrix_shape(config->classes, config->width, START_NORMAL, config->deviation);
    Tensor bias = vector_shape(config->classes, START_ZEROS);
    layout->classifies = weight.per_class = bias.per_class = true;
    if (plan.dense)
        pooler_add(builder->pooler, builder, plan);
    const Tensor *head = builder_add_tensor(builder, plan.output, "weight", weight);
    if (plan.dense)
        layout->head_bias = builder_add_tensor(builder, plan.output, "bias", bias);
    return head;
}

// Where a slice's rows begin in the hidden states or in their gradient. A pooler has one buffer for both.
static void *slice_of(const Pass *pass, void *hidden, int first) {
    void *rows = pass->pooler ? pass_buffer(pass, pass->pooler->out) : hidden;
    return pass_offset(pass, rows, (int64_t)first * pass->layout->head->columns);
}

static Logits slice_forward(const Pass *pass, int first, int rows) {
    const Activations *activations = pass->activations;
    const Tensor *head = pass->layout->head;
    int width = head->columns, padded = tensor_padded_rows(head);
    PackedMatrix packed;
    pass_multiply(pass, &(Matmul){.out = activations->logits,
                                  .a = slice_of(pass, activations->branch, first),
                                  .b = pass_values(pass, head),
                                  .transpose_b = true,
                                  .m = rows,
                                  .n = padded,
                                  .k = width,
                                  .out_stride = padded,
                                  .a_stride = width,
                                  .b_stride = width,
                                  .alpha = 1,
                                  .bias = pass_values(pass, pass->layout->head_bias),
                                  .packed_b = pass_packed(pass, head, &packed)});
    float cap = pass->layout->classifies ? 0 : pass->layout->config.soft_cap;
    return (Logits){activations->logits, first, rows, head->rows, padded, cap};
}

static void slice_backward(const Pass *pass, Logits d_logits) {
    const Tensor *head = pass->layout->head;
    const void *input = slice_of(pass, pass->activations->branch, d_logits.first);
    void *d_input = slice_of(pass, pass->activations->d_branch, d_logits.first);
    int rows = d_logits.rows, padded = d_logits.stride, width = head->columns;
    PackedMatrix packed;
    float *bias_grad = pass_grads(pass, pass->layout->head_bias);
    if (bias_grad)
        pass->backend->ops->column_sums(pass->backend, bias_grad, d_logits.values, rows, padded);
    if (head->trainable)
        RUN(pass, matmul, Matmul, .out = pass_grads(pass, head), .a = d_logits.values, .transpose_a = true, .b = input,
            .m = padded, .n = width, .k = rows, .out_stride = width, .a_stride = padded, .b_stride = width,
            .accumulate = true, .out_f32 = true, .alpha = 1);
    RUN(pass, matmul, Matmul, .out = d_input, .a = d_logits.values, .b = pass_values(pass, head), .m = rows, .n = width,
        .k = padded, .out_stride = width, .a_stride = padded, .b_stride = width, .alpha = 1,
        .packed_b = pass_packed(pass, head, &packed));
}

// Slices are of even size, since a short last one would read the whole head for little work.
static void run_slices(const Pass *pass, LogitsUse use, bool with_backward) {
    int targets = pass->batch.targets, most = pass->activations->shape.head_rows, stage = pass->layout->head->stage;
    weights_acquire(pass->weights, stage, with_backward ? ACQUIRE_BACKWARD : ACQUIRE_FORWARD);
    bool pools = pass->pooler && targets > 0;
    if (pools)
        pooler_forward(pass, pass->pooler);
    for (int first = 0, rows; first < targets; first += rows) {
        int left = targets - first;
        rows = (int)min_i64(round_up(divide_up(left, divide_up(left, most)), 16), min_i64(left, most));
        Logits logits = slice_forward(pass, first, rows);
        use.call(pass, logits, use.context);
        if (with_backward)
            slice_backward(pass, logits);
    }
    if (pools && with_backward)
        pooler_backward(pass, pass->pooler);
    weights_release(pass->weights, stage, RELEASE_READ);
}

void head_forward(const Pass *pass, LogitsUse use) {
    run_slices(pass, use, false);
}

void head_train(const Pass *pass, LogitsUse use) {
    run_slices(pass, use, true);
}
