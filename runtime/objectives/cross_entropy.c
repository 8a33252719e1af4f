#include "runtime/objectives/cross_entropy.h"

static CrossEntropy describe(const Pass *pass, Logits logits, float smoothing) {
    return (CrossEntropy){.logits = logits.values,
                          .losses = pass->activations->losses + logits.first,
                          .labels = pass->batch.labels + logits.first,
                          .smoothing = smoothing,
                          .cap = logits.cap,
                          .rows = logits.rows,
                          .vocabulary = logits.columns,
                          .stride = logits.stride};
}

static void predict_slice(const Pass *pass, Logits logits, const void *smoothing) {
    CrossEntropy op = describe(pass, logits, *(const float *)smoothing);
    op.predicted = pass->activations->predicted + logits.first;
    pass->backend->ops->cross_entropy(pass->backend, &op);
}

void cross_entropy_predict(const Pass *pass, float smoothing) {
    head_forward(pass, (LogitsUse){predict_slice, &smoothing});
}

bool cross_entropy_fetch(const Pass *pass, float smoothing, float *losses, Error *error) {
    const WholeBatch *whole = &pass->batch.whole;
    cross_entropy_predict(pass, smoothing);
    if (!pass->backend->ops->download(pass->backend, losses, pass->activations->losses,
                                      pass->batch.targets * sizeof *losses, error))
        return false;
    for (int target = whole->targets - 1; target >= 0; target--)
        losses[target] = losses[whole->computed_targets[target]];
    return true;
}

typedef struct {
    float scale, smoothing;
    const float *weights; // for each computed target, on the device
} LossGradient;

static void differentiate_slice(const Pass *pass, Logits logits, const void *context) {
    const LossGradient *gradient = context;
    CrossEntropy op = describe(pass, logits, gradient->smoothing);
    op.backward = true;
    op.scale = gradient->scale;
    op.weights = gradient->weights + logits.first;
    pass->backend->ops->cross_entropy(pass->backend, &op);
}

void cross_entropy_backward(const Pass *pass, float scale, float *weights) {
    const WholeBatch *whole = &pass->batch.whole;
    for (int target = 0; target < whole->targets; target++) {
        float weight = weights[target];
        weights[target] = 0;
        weights[whole->computed_targets[target]] += weight;
    }
    float *on_device = pass->activations->target_weights;
    pass->backend->ops->upload(pass->backend, on_device, weights, pass->batch.targets * sizeof *weights);
    head_train(pass, (LogitsUse){differentiate_slice, &(LossGradient){scale, .weights = on_device}});
}

bool cross_entropy_train(const ObjectiveBatch *batch, ObjectiveStep step, Error *error) {
    (void)error;
    const Pass *pass = &batch->pass;
    LossGradient gradient = {step.scale, (float)batch->settings->args->label_smoothing_factor,
                             pass->batch.target_counts};
    head_train(pass, (LogitsUse){differentiate_slice, &gradient});
    if (pass->batch.targets > 0)
        pass->backend->ops->sum(pass->backend, step.device_loss, pass->activations->losses, pass->batch.targets);
    return true;
}
