#include "runtime/train/state.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/pulse.h"
#include "runtime/model/weights/tensor_writer.h"

// An fp32 array with a value for each trainable element. The moments have PyTorch's names.
typedef struct {
    const char *suffix;
    float *shard; // NULL for weights that are their own master
} StateArray;

enum { MOMENTS = 2 };

static void list_moments(const Optimizer *optimizer, StateArray moments[MOMENTS]) {
    moments[0] = (StateArray){".exp_avg", optimizer->shard.first};
    moments[1] = (StateArray){".exp_avg_sq", optimizer->shard.second};
}

static TensorEntry entry_of(const Layout *layout, const Tensor *tensor, StateArray array) {
    TensorEntry entry = {name_in_checkpoint(layout, tensor), .tensor = tensor};
    size_t length = strlen(entry.name.text);
    snprintf(entry.name.text + length, sizeof entry.name.text - length, "%s", array.suffix);
    return entry;
}

// The master copy starts from the values as they are in the files, and not from the rounded weights.
static void load_master(void *context, TensorPiece piece, const float *values) {
    const Optimizer *optimizer = context;
    Backend *backend = optimizer->engine->backend;
    if (!piece.tensor->trainable || !optimizer->shard.master)
        return;
    OwnedPart part = optimizer_owned_part(optimizer, piece.tensor);
    int64_t begin = max_i64(piece.first, part.first), end = min_i64(piece.first + piece.count, part.first + part.count);
    if (begin < end)
        backend->ops->upload(backend, optimizer->shard.master + part.offset + (begin - part.first),
                             values + (begin - piece.first), (end - begin) * sizeof *values);
}

static bool load_moment(const Team *team, const Optimizer *optimizer, const TensorSet *set, const Tensor *tensor,
                        StateArray moment, Error *error) {
    TensorEntry entry = entry_of(&optimizer->engine->network->layout, tensor, moment);
    const StoredTensor *stored = tensor_set_find(set, entry.name.text);
    if (!stored || !stored->is_float || stored->rows != tensor->rows || stored->columns != tensor->columns)
        return fail(error, ERROR_BAD_CHECKPOINT, "the checkpoint lacks the tensor %s, or its shape differs",
                    entry.name.text);
    OwnedPart part = optimizer_owned_part(optimizer, tensor);
    for (int64_t done = 0; done < part.count; done += STAGING_FLOATS) {
        int64_t count = min_i64(STAGING_FLOATS, part.count - done);
        stored_tensor_read(stored, part.first + done, count, team->staging);
        team->backend->ops->upload(team->backend, moment.shard + part.offset + done, team->staging,
                                   count * sizeof(float));
        pulse_advance();
    }
    return true;
}

bool state_load(const Team *team, Optimizer *optimizer, const ModelSource *source, uint64_t seed,
                const TensorSet *moments, Error *error) {
    const Engine *engine = optimizer->engine;
    const Layout *layout = &engine->network->layout;
    WeightLoad load = {.source = source,
                       .seed = seed,
                       .sharers = engine->frozen_is_shared ? team->group->world : 0,
                       .sharer = team->group->rank,
                       .on_rounding = load_master,
                       .context = optimizer};
    if (!engine_load(engine, &load, error))
        return false;
    StateArray arrays[MOMENTS];
    list_moments(optimizer, arrays);
    for (int i = 0; moments && i < MOMENTS * layout->tensor_count; i++) {
        const Tensor *tensor = &layout->tensors[i % layout->tensor_count];
        if (tensor->trainable &&
            !load_moment(team, optimizer, moments, tensor, arrays[i / layout->tensor_count], error))
            return false;
    }
    double barrier = 0; // shared weights are whole only once every rank is here
    return team->backend->ops->synchronize(team->backend, error) && team_sum(team, &barrier, 1, error);
}

static bool compare_replicas(const Team *team, const Engine *engine, int64_t step, Error *error) {
    if (team->group->world == 1)
        return true;
    Hasher hasher;
    hasher_start(&hasher);
    int64_t bytes = engine->network->layout.trainable_bytes;
    for (int64_t done = 0, piece; done < bytes; done += piece) {
        piece = min_i64(STAGING_FLOATS * sizeof(float), bytes - done);
        const void *values = team_view(team, engine->weights.trainable + done, (size_t)piece, error);
        if (!values)
            return false;
        hasher_add(&hasher, values, (size_t)piece);
    }
    Digest digest = hasher_digest(&hasher);
    digest.hex[13] = '\0'; // 52 bits, which a double holds
    double checksums[MAX_RANKS] = {0};
    checksums[team->group->rank] = (double)strtoll(digest.hex, NULL, 16);
    if (!team_sum(team, checksums, team->group->world, error))
        return false;
    for (int rank = 1; rank < team->group->world; rank++)
        if (checksums[rank] != checksums[0])
            return fail(error, ERROR_REPLICA_MISMATCH,
                        "after step %lld the weights of rank %d differ from those of rank 0, so they were not saved; "
                        "memory or the link between devices may be faulty",
                        (long long)step, rank);
    return true;
}

// `writer` is NULL on the ranks that only contribute their shards.
static bool write_array(const Team *team, const Optimizer *optimizer, TensorWriter *writer, StateArray array,
                        Error *error) {
    const Layout *layout = &optimizer->engine->network->layout;
    const Weights *weights = &optimizer->engine->weights;
    const float *whole = array.shard ? optimizer_gather(optimizer, array.shard, error) : (float *)weights->trainable;
    if (!whole)
        return false;
    for (int i = 0; writer && i < layout->tensor_count; i++) {
        const Tensor *tensor = &layout->tensors[i];
        pulse_set_progress(i, layout->tensor_count, "tensors");
        for (int64_t first = 0; tensor->trainable && first < tensor_elements(tensor); first += STAGING_FLOATS) {
            int64_t count = min_i64(STAGING_FLOATS, tensor_elements(tensor) - first);
            const float *values = team_view(team, whole + tensor->offset + first, count * sizeof *values, error);
            if (!values || !tensor_writer_add(writer, values, count * sizeof *values, error))
                return false;
        }
    }
    if (whole == weights->grads)
        optimizer_zero_grads(optimizer);
    return true;
}

static bool write_arrays(const Team *team, const Optimizer *optimizer, TensorWriter *writer, const StateArray *arrays,
                         int count, Error *error) {
    for (int i = 0; i < count; i++)
        if (!write_array(team, optimizer, writer, arrays[i], error))
            return false;
    return true;
}

static bool write_file(const Team *team, const Optimizer *optimizer, const char *path, const StateArray *arrays,
                       int count, WrittenFile *file, Error *error) {
    *file = (WrittenFile){0};
    if (!team_is_first(team))
        return write_arrays(team, optimizer, NULL, arrays, count, error);
    const Layout *layout = &optimizer->engine->network->layout;
    TensorEntry *entries = calloc((size_t)count * layout->tensor_count, sizeof *entries);
    if (!entries)
        return fail_memory(error);
    int listed = 0;
    for (int array = 0; array < count; array++)
        for (int i = 0; i < layout->tensor_count; i++)
            if (layout->tensors[i].trainable)
                entries[listed++] = entry_of(layout, &layout->tensors[i], arrays[array]);
    TensorWriter writer;
    bool written = tensor_writer_start(&writer, path, entries, listed, error) &&
                   write_arrays(team, optimizer, &writer, arrays, count, error);
    free(entries);
    if (!written) {
        tensor_writer_abandon(&writer);
        return false;
    }
    *file = (WrittenFile){hasher_digest(&writer.hasher), writer.bytes};
    return tensor_writer_finish(&writer, error);
}

bool state_write_weights(const Team *team, const Optimizer *optimizer, int64_t step, const char *path,
                         WrittenFile *file, Error *error) {
    return compare_replicas(team, optimizer->engine, step, error) &&
           write_file(team, optimizer, path, &(StateArray){"", optimizer->shard.master}, 1, file, error);
}

bool state_write_moments(const Team *team, const Optimizer *optimizer, const char *path, WrittenFile *file,
                         Error *error) {
    StateArray arrays[MOMENTS];
    list_moments(optimizer, arrays);
    return write_file(team, optimizer, path, arrays, MOMENTS, file, error);
}
