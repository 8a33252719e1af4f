#include "runtime/train/trainer.h"

#include "runtime/common/base/arithmetic.h"

bool trainer_sum_exchange(Trainer *trainer, double *sums, int64_t count, Error *error) {
    if (!collectives_all_reduce(trainer->group, trainer->exchange, count, error))
        return false;
    collectives_join(trainer->group);
    return trainer->backend->ops->download(trainer->backend, sums, trainer->exchange, count * sizeof *sums, error);
}

bool trainer_sum(Trainer *trainer, double *values, int64_t count, Error *error) {
    Backend *backend = trainer->backend;
    for (int64_t first = 0; trainer->group->world > 1 && first < count; first += EXCHANGE_DOUBLES) {
        int64_t piece = min_i64(EXCHANGE_DOUBLES, count - first);
        backend->ops->upload(backend, trainer->exchange, values + first, piece * sizeof *values);
        if (!trainer_sum_exchange(trainer, values + first, piece, error))
            return false;
    }
    return true;
}

const void *trainer_view(Trainer *trainer, const void *device, size_t bytes, Error *error) {
    Backend *backend = trainer->backend;
    collectives_join(trainer->group);
    if (backend->host_memory)
        return backend->ops->synchronize(backend, error) ? device : NULL;
    return backend->ops->download(backend, trainer->staging, device, bytes, error) ? trainer->staging : NULL;
}

Row trainer_row(const Trainer *trainer, const TokenFile *file, int64_t example, int64_t place) {
    int length = token_file_length(file, example), targets = token_file_targets(file, example);
    return (Row){example, {place}, length, targets, row_cost(&trainer->inputs->config, length, targets)};
}

Dealing trainer_dealing(const Trainer *trainer, BatchLimits limits) {
    return (Dealing){limits, batch_cost(&trainer->inputs->config), trainer->group->rank, trainer->group->world};
}

// Joins the all-gathers of the buckets that begin at or before the stage.
static void await_weights(void *context, int stage) {
    const Trainer *trainer = context;
    const Layout *layout = trainer->model.layout;
    int later = 0;
    while (later < layout->bucket_count && layout->buckets[later].first_stage > stage)
        later++;
    collectives_join_first(trainer->group, trainer->weights_gathered - later);
}

bool trainer_begin_pass(Trainer *trainer, bool training, Pass *pass, Error *error) {
    if (!batch_is_valid(trainer->builder))
        return fail(error, ERROR_INPUTS_CHANGED,
                    "a token id is outside the vocabulary: the job's token file is damaged");
    const Activations *activations = training ? &trainer->training : &trainer->evaluation;
    *pass = (Pass){.model = &trainer->model,
                   .activations = activations,
                   .rope_angles = trainer->rope_angles,
                   .before_weights = {await_weights, trainer},
                   .batch = batch_upload(trainer->builder, trainer->backend, activations->batch, training)};
    return true;
}

void trainer_add_row(Trainer *trainer, const Row *row, bool training) {
    uint64_t step_key =
        random_derive(random_derive(trainer->spec->args.seed, RANDOM_DROPOUT), trainer->progress.step + 1);
    int32_t *ids, *labels;
    batch_next(trainer->builder, &ids, &labels);
    token_file_read(training ? trainer->inputs->train : trainer->inputs->eval, row->example, ids, labels);
    batch_add(trainer->builder, row->length, random_derive(step_key, (uint64_t)row->example));
}

bool trainer_check_taken(int64_t rows, Error *error) {
    return rows > 0 ||
           fail(error, ERROR_INPUTS_CHANGED, "an example is longer than planned: the job's token file is damaged");
}

void trainer_report(Trainer *trainer, cJSON *message) {
    if (trainer_is_first(trainer))
        link_send(trainer->link, message);
    else
        cJSON_Delete(message);
}
