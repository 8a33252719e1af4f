#include "runtime/model/body.h"

#include <stdlib.h>

enum { EMBEDDING_STAGE = 0 };

// The final norm counts as one more layer.
static int stage_of(int layer) {
    return layer + 1;
}

bool body_add(Body *body, NetworkBuilder *builder) {
    const ModelConfig *config = &builder->layout->config;
    if (!(body->blocks = calloc((size_t)config->layer_count, sizeof *body->blocks)))
        return fail_memory(builder->error);
    body->block_count = config->layer_count;
    body->buffers = builder->buffers;
    Inflow flow = embedding_add(&body->embedding, builder);
    for (int layer = 0; layer < body->block_count; layer++) {
        builder_enter_block(builder, layer);
        if (!block_add(&body->blocks[layer], builder, &config->layers[layer], &flow))
            return false;
    }
    builder_leave_blocks(builder);
    body->exit = junction_add(
        builder,
        (JunctionPlan){.norm = config->family->anatomy->final_norm, .inflow = flow, .lifetime = LIFETIME_SAVED});
    builder_leave_body(builder);
    return true;
}

void body_free(Body *body) {
    for (int layer = 0; layer < body->block_count; layer++)
        block_free(&body->blocks[layer]);
    free(body->blocks);
}

void body_forward(const Body *body, const Pass *pass) {
    const Weights *weights = pass->weights;
    weights_acquire(weights, EMBEDDING_STAGE);
    embedding_forward(pass, &body->embedding);
    weights_release(weights, EMBEDDING_STAGE, RELEASE_READ);

    for (int layer = 0; layer < body->block_count; layer++) {
        weights_acquire(weights, stage_of(layer));
        block_forward(pass, &body->blocks[layer]);
        weights_release(weights, stage_of(layer), RELEASE_READ);
    }

    weights_acquire(weights, stage_of(body->block_count));
    junction_forward(pass, &body->exit, pass->activations->branch, false);
    weights_release(weights, stage_of(body->block_count), RELEASE_READ);
}

// Backward need go no further than this.
static int lowest_trained_stage(const Layout *layout) {
    const Tensor *tensor = layout->tensors;
    while (!tensor->trainable)
        tensor++;
    return tensor->stage;
}

static void zero_shared_gradients(const Body *body, const Pass *pass) {
    for (BufferId id = 1; id < body->buffers->count; id++)
        if (body->buffers->requests[id].lifetime == LIFETIME_GRADIENT)
            pass_zero(pass, pass_buffer(pass, id), body->buffers->requests[id].width);
}

void body_backward(const Body *body, const Pass *pass) {
    const Weights *weights = pass->weights;
    int last = body->block_count - 1, lowest = lowest_trained_stage(pass->layout);
    zero_shared_gradients(body, pass);
    weights_acquire(weights, stage_of(body->block_count));
    const void *d_branch = junction_backward(pass, &body->exit, pass->activations->d_branch, true);
    weights_release(weights, stage_of(body->block_count), RELEASE_GRADIENTS);

    for (int layer = last; layer >= 0 && stage_of(layer) >= lowest; layer--) {
        weights_acquire(weights, stage_of(layer));
        // The last block's activations are still in the shared buffers.
        if (pass->activations->shape.kind == PASS_RECOMPUTING && layer < last)
            block_recompute(pass, &body->blocks[layer]);
        d_branch = block_backward(pass, &body->blocks[layer], d_branch, stage_of(layer) > lowest);
        weights_release(weights, stage_of(layer), RELEASE_GRADIENTS);
    }

    weights_acquire(weights, EMBEDDING_STAGE);
    if (lowest == EMBEDDING_STAGE)
        embedding_backward(pass, &body->embedding, d_branch);
    weights_release(weights, EMBEDDING_STAGE, RELEASE_GRADIENTS);
}
