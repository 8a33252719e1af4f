#include "runtime/train/state.h"

#include <stdio.h>
#include <string.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/pulse.h"

TensorEntry state_entry(const Layout *layout, const Tensor *tensor, StateArray array) {
    static const char *const SUFFIXES[STATE_ARRAYS] = {"", ".exp_avg", ".exp_avg_sq"}; // PyTorch's
    TensorEntry entry = {name_in_checkpoint(layout, tensor), .tensor = tensor};
    size_t length = strlen(entry.name.text);
    snprintf(entry.name.text + length, sizeof entry.name.text - length, "%s", SUFFIXES[array]);
    return entry;
}

// The master copy starts from the values as they are in the files, and not from the rounded weights.
static void load_master(void *context, TensorPiece piece, const float *values) {
    const Optimizer *optimizer = context;
    Backend *backend = optimizer->engine->backend;
    if (!piece.tensor->trainable || !optimizer->shard[STATE_MASTER])
        return;
    OwnedPart part = optimizer_owned_part(optimizer, piece.tensor, STATE_MASTER);
    int64_t begin = max_i64(piece.first, part.first), end = min_i64(piece.first + piece.count, part.first + part.count);
    if (begin < end)
        backend->ops->upload(backend, part.values + (begin - part.first), values + (begin - piece.first),
                             (end - begin) * sizeof *values);
}

static bool load_moment(const Team *team, const Optimizer *optimizer, const TensorSet *set, const Tensor *tensor,
                        StateArray moment, Error *error) {
    TensorEntry entry = state_entry(&optimizer->engine->network->layout, tensor, moment);
    const StoredTensor *stored = tensor_set_find(set, entry.name.text);
    if (!stored || !stored->is_float || stored->rows != tensor->rows || stored->columns != tensor->columns)
        return fail(error, ERROR_BAD_CHECKPOINT, "the checkpoint lacks the tensor %s, or its shape differs",
                    entry.name.text);
    OwnedPart part = optimizer_owned_part(optimizer, tensor, moment);
    for (int64_t done = 0; done < part.count; done += STAGING_FLOATS) {
        int64_t count = min_i64(STAGING_FLOATS, part.count - done);
        stored_tensor_read(stored, part.first + done, count, team->staging);
        team->backend->ops->upload(team->backend, part.values + done, team->staging, count * sizeof(float));
        pulse_advance();
    }
    stored_tensor_release(stored);
    return true;
}

bool state_load(const Team *team, Optimizer *optimizer, const ModelSource *source, uint64_t seed,
                const TensorSet *moments, Error *error) {
    const Engine *engine = optimizer->engine;
    const Layout *layout = &engine->network->layout;
    WeightLoad load = {.source = source,
                       .seed = seed,
                       .rank = team->group->rank,
                       .frozen_is_shared = engine->frozen_is_shared,
                       .on_rounding = load_master,
                       .context = optimizer};
    windows_forget(&optimizer->windows);
    if (!engine_load(engine, &load, error))
        return false;
    for (StateArray moment = STATE_FIRST_MOMENT; moments && moment < STATE_ARRAYS; moment++)
        for (const Tensor *tensor = layout->tensors; tensor < layout->tensors + layout->tensor_count; tensor++)
            if (tensor->trainable && !load_moment(team, optimizer, moments, tensor, moment, error))
                return false;
    // Shared weights are whole only once every rank is here.
    return team->backend->ops->synchronize(team->backend, error) && team_meet(team, error);
}
