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
    cross_entropy_predict(pass, smoothing);
    return pass->backend->ops->download(pass->backend, losses, pass->activations->losses,
                                        pass->batch.targets * sizeof *losses, error);
}

static void differentiate_slice(const Pass *pass, Logits logits, const void *context) {
    const LossGradient *gradient = context;
    CrossEntropy op = describe(pass, logits, gradient->smoothing);
    op.backward = true;
    op.scale = gradient->scale;
    op.weights = gradient->weights ? gradient->weights + logits.first : NULL;
    pass->backend->ops->cross_entropy(pass->backend, &op);
}

void cross_entropy_backward(const Pass *pass, LossGradient gradient) {
    head_train(pass, (LogitsUse){differentiate_slice, &gradient});
}

bool cross_entropy_train(const ObjectiveBatch *batch, ObjectiveStep step, Error *error) {
    (void)error;
    const Pass *pass = &batch->pass;
    float smoothing = (float)batch->settings->args->label_smoothing_factor;
    cross_entropy_backward(pass, (LossGradient){step.scale, .smoothing = smoothing});
    if (pass->batch.targets > 0)
        pass->backend->ops->sum(pass->backend, step.device_loss, pass->activations->losses, pass->batch.targets);
    return true;
}
