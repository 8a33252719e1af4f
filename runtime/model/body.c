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
    body->exit = junction_add(builder, (JunctionPlan){.norm = config->family->anatomy->final_norm,
                                                      .inflow = flow,
                                                      .lifetime = LIFETIME_SAVED,
                                                      .narrows = !builder->only_targets});
    builder->only_targets = true;
    builder_leave_body(builder);
    return true;
}

void body_free(Body *body) {
    for (int layer = 0; layer < body->block_count; layer++)
        block_free(&body->blocks[layer]);
    free(body->blocks);
}

// Returns whether there is anything to compute.
static bool acquire(const Pass *pass, int stage, AcquireKind kind) {
    weights_acquire(pass->weights, stage, kind);
    return pass->batch.tokens > 0;
}

static Pass pass_at_exit(const Body *body, const Pass *pass) {
    return body->exit.narrows ? *pass : pass_over_targets(pass);
}

void body_forward(const Body *body, const Pass *pass) {
    Pass leaving = pass_at_exit(body, pass);
    const Weights *weights = pass->weights;
    if (acquire(pass, EMBEDDING_STAGE, ACQUIRE_FORWARD))
        embedding_forward(pass, &body->embedding);
    weights_release(weights, EMBEDDING_STAGE, RELEASE_READ);

    for (int layer = 0; layer < body->block_count; layer++) {
        if (acquire(pass, stage_of(layer), ACQUIRE_FORWARD))
            block_forward(pass, &body->blocks[layer]);
        weights_release(weights, stage_of(layer), RELEASE_READ);
    }

    if (acquire(pass, stage_of(body->block_count), ACQUIRE_FORWARD))
        junction_forward(&leaving, &body->exit, pass->activations->branch, false);
    weights_release(weights, stage_of(body->block_count), RELEASE_READ);
}

static void zero_shared_gradients(const Body *body, const Pass *pass) {
    for (BufferId id = 1; id < body->buffers->count; id++)
        if (body->buffers->requests[id].lifetime == LIFETIME_GRADIENT)
            pass_zero(pass, pass_buffer(pass, id), body->buffers->requests[id].width);
}

void body_backward(const Body *body, const Pass *pass) {
    const Weights *weights = pass->weights;
    int last = body->block_count - 1, lowest = pass->layout->lowest_trained_stage;
    Pass leaving = pass_at_exit(body, pass);
    const void *d_branch = NULL;
    zero_shared_gradients(body, pass);
    if (acquire(pass, stage_of(body->block_count), ACQUIRE_BACKWARD))
        d_branch = junction_backward(&leaving, &body->exit, pass->activations->d_branch, true);
    weights_release(weights, stage_of(body->block_count), RELEASE_GRADIENTS);

    for (int layer = last; layer >= 0 && stage_of(layer) >= lowest; layer--) {
        if (acquire(pass, stage_of(layer), ACQUIRE_BACKWARD)) {
            // The last block's activations are still in the shared buffers.
            if (pass->activations->shape.kind == PASS_RECOMPUTING && layer < last)
                block_recompute(pass, &body->blocks[layer]);
            d_branch = block_backward(pass, &body->blocks[layer], d_branch, stage_of(layer) > lowest);
        }
        weights_release(weights, stage_of(layer), RELEASE_GRADIENTS);
    }

    if (lowest > EMBEDDING_STAGE)
        return;
    if (acquire(pass, EMBEDDING_STAGE, ACQUIRE_BACKWARD))
        embedding_backward(pass, &body->embedding, d_branch);
    weights_release(weights, EMBEDDING_STAGE, RELEASE_GRADIENTS);
}
