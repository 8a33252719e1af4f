#include "runtime/train/state.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/pulse.h"
#include "runtime/model/origin.h"
#include "runtime/model/rope.h"
#include "runtime/model/tensor_writer.h"
#include "runtime/train/optimizer.h"

// An fp32 array with a value for each trainable element. The moments have PyTorch's names.
typedef struct {
    const char *suffix;
    float *shard; // NULL for weights that are their own master
} StateArray;

enum { MOMENTS = 2 };

static void list_moments(const Trainer *trainer, StateArray moments[MOMENTS]) {
    moments[0] = (StateArray){".exp_avg", trainer->shard.first};
    moments[1] = (StateArray){".exp_avg_sq", trainer->shard.second};
}

static TensorEntry entry_of(const Layout *layout, const Tensor *tensor, StateArray array) {
    TensorEntry entry = {.tensor = tensor};
    layout_saved_name(layout, tensor, entry.name, sizeof entry.name);
    size_t length = strlen(entry.name);
    snprintf(entry.name + length, sizeof entry.name - length, "%s", array.suffix);
    return entry;
}

static void load_piece(Trainer *trainer, const Tensor *tensor, const Origin *origin, int64_t first, int64_t count) {
    Backend *backend = trainer->backend;
    void *to = model_advance(&trainer->model, model_values(&trainer->model, tensor), first);
    if (backend->host_memory && backend->dtype == DTYPE_F32) {
        origin_read(origin, first, count, to);
        return;
    }
    float *values = trainer->staging;
    void *narrowed = values + STAGING_FLOATS;
    origin_read(origin, first, count, values);
    dtype_from_floats(narrowed, backend->dtype, values, (size_t)count);
    backend->ops->upload(backend, to, narrowed, count * dtype_size(backend->dtype));
    if (!tensor->trainable || !trainer->shard.master)
        return;
    OwnedPart part = optimizer_owned_part(trainer, tensor);
    int64_t begin = max_i64(first, part.first), end = min_i64(first + count, part.first + part.count);
    if (begin < end)
        backend->ops->upload(backend, trainer->shard.master + part.offset + (begin - part.first),
                             values + (begin - first), (end - begin) * sizeof *values);
}

static bool load_weights(Trainer *trainer, const ModelSource *source, Error *error) {
    const Layout *layout = trainer->model.layout;
    int64_t pieces = 0;
    for (int i = 0; i < layout->tensor_count; i++) {
        const Tensor *tensor = &layout->tensors[i];
        pulse_set_progress(i, layout->tensor_count, "tensors");
        Origin origin;
        bool opened = origin_open(source, layout, tensor, trainer->spec->args.seed, &origin, error);
        for (int64_t first = 0; opened && first < tensor_elements(tensor); first += STAGING_FLOATS)
            // Ranks that share the frozen weights take turns at loading them.
            if (tensor->trainable || !trainer->frozen_is_shared ||
                pieces++ % trainer->group->world == trainer->group->rank)
                load_piece(trainer, tensor, &origin, first, min_i64(STAGING_FLOATS, tensor_elements(tensor) - first));
        origin_close(&origin);
        if (!opened)
            return false;
    }
    return true;
}

static bool load_moment(Trainer *trainer, const TensorSet *set, const Tensor *tensor, StateArray moment, Error *error) {
    TensorEntry entry = entry_of(trainer->model.layout, tensor, moment);
    const StoredTensor *stored = tensor_set_find(set, entry.name);
    if (!stored || !stored->is_float || stored->rows != tensor->rows || stored->columns != tensor->columns)
        return fail(error, ERROR_BAD_CHECKPOINT, "the checkpoint lacks the tensor %s, or its shape differs",
                    entry.name);
    OwnedPart part = optimizer_owned_part(trainer, tensor);
    for (int64_t done = 0; done < part.count; done += STAGING_FLOATS) {
        int64_t count = min_i64(STAGING_FLOATS, part.count - done);
        stored_tensor_read(stored, part.first + done, count, trainer->staging);
        trainer->backend->ops->upload(trainer->backend, moment.shard + part.offset + done, trainer->staging,
                                      count * sizeof(float));
        pulse_advance();
    }
    return true;
}

static void load_rope_angles(Trainer *trainer) {
    const ModelConfig *config = &trainer->inputs->config;
    int size = config->heads.size, at_once = STAGING_FLOATS / size;
    for (int first = 0; trainer->rope_angles && first < trainer->longest; first += at_once) {
        int count = (int)min_i64(at_once, trainer->longest - first);
        rope_angles(&config->rope, size, first, count, trainer->staging);
        trainer->backend->ops->upload(trainer->backend, trainer->rope_angles + (int64_t)first * size, trainer->staging,
                                      sizeof(float) * count * size);
    }
}

bool state_load(Trainer *trainer, const TensorSet *trained, const TensorSet *moments, Error *error) {
    const Layout *layout = trainer->model.layout;
    ModelSource source = trainer->inputs->source;
    source.trained = trained;
    if (!load_weights(trainer, &source, error))
        return false;
    StateArray arrays[MOMENTS];
    list_moments(trainer, arrays);
    for (int i = 0; moments && i < MOMENTS * layout->tensor_count; i++) {
        const Tensor *tensor = &layout->tensors[i % layout->tensor_count];
        if (tensor->trainable && !load_moment(trainer, moments, tensor, arrays[i / layout->tensor_count], error))
            return false;
    }
    load_rope_angles(trainer);
    double barrier = 0; // shared weights are whole only once every rank is here
    return trainer->backend->ops->synchronize(trainer->backend, error) && trainer_sum(trainer, &barrier, 1, error);
}

static bool compare_replicas(Trainer *trainer, Error *error) {
    if (trainer->group->world == 1)
        return true;
    Hasher hasher;
    hasher_start(&hasher);
    int64_t bytes = trainer->model.layout->trainable_count * (int64_t)dtype_size(trainer->backend->dtype);
    for (int64_t done = 0, piece; done < bytes; done += piece) {
        piece = min_i64(STAGING_FLOATS * sizeof(float), bytes - done);
        const void *values = trainer_view(trainer, (char *)trainer->model.trainable + done, (size_t)piece, error);
        if (!values)
            return false;
        hasher_add(&hasher, values, (size_t)piece);
    }
    Digest digest = hasher_digest(&hasher);
    digest.hex[13] = '\0'; // 52 bits, which a double holds
    double checksums[MAX_RANKS] = {0};
    checksums[trainer->group->rank] = (double)strtoll(digest.hex, NULL, 16);
    if (!trainer_sum(trainer, checksums, trainer->group->world, error))
        return false;
    for (int rank = 1; rank < trainer->group->world; rank++)
        if (checksums[rank] != checksums[0])
            return fail(error, ERROR_REPLICA_MISMATCH,
                        "after step %lld the weights of rank %d differ from those of rank 0, so they were not saved; "
                        "memory or the link between devices may be faulty",
                        (long long)trainer->progress.step, rank);
    return true;
}

// `writer` is NULL on the ranks that only contribute their shards.
static bool write_array(Trainer *trainer, TensorWriter *writer, StateArray array, Error *error) {
    const Layout *layout = trainer->model.layout;
    const float *whole = array.shard ? optimizer_gather(trainer, array.shard, error) : trainer->model.trainable;
    if (!whole)
        return false;
    for (int i = 0; writer && i < layout->tensor_count; i++) {
        const Tensor *tensor = &layout->tensors[i];
        pulse_set_progress(i, layout->tensor_count, "tensors");
        for (int64_t first = 0; tensor->trainable && first < tensor_elements(tensor); first += STAGING_FLOATS) {
            int64_t count = min_i64(STAGING_FLOATS, tensor_elements(tensor) - first);
            const float *values = trainer_view(trainer, whole + tensor->offset + first, count * sizeof *values, error);
            if (!values || !tensor_writer_add(writer, values, count, error))
                return false;
        }
    }
    if (whole == trainer->model.grads)
        optimizer_zero_grads(trainer);
    return true;
}

static bool write_arrays(Trainer *trainer, TensorWriter *writer, const StateArray *arrays, int count, Error *error) {
    for (int i = 0; i < count; i++)
        if (!write_array(trainer, writer, arrays[i], error))
            return false;
    return true;
}

static bool write_file(Trainer *trainer, const char *path, const StateArray *arrays, int count, WrittenFile *file,
                       Error *error) {
    *file = (WrittenFile){0};
    if (!trainer_is_first(trainer))
        return write_arrays(trainer, NULL, arrays, count, error);
    const Layout *layout = trainer->model.layout;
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
                   write_arrays(trainer, &writer, arrays, count, error);
    free(entries);
    if (!written) {
        tensor_writer_abandon(&writer);
        return false;
    }
    *file = (WrittenFile){hasher_digest(&writer.hasher), writer.bytes};
    return tensor_writer_finish(&writer, error);
}

bool state_write_weights(Trainer *trainer, const char *path, WrittenFile *file, Error *error) {
    return compare_replicas(trainer, error) &&
           write_file(trainer, path, &(StateArray){"", trainer->shard.master}, 1, file, error);
}

bool state_write_moments(Trainer *trainer, const char *path, WrittenFile *file, Error *error) {
    StateArray arrays[MOMENTS];
    list_moments(trainer, arrays);
    return write_file(trainer, path, arrays, MOMENTS, file, error);
}
