#include "runtime/programs/worker/worker.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/answer/replying.h"
#include "runtime/common/base/pulse.h"
#include "runtime/programs/worker/precision.h"
#include "runtime/train/export_task.h"
#include "runtime/train/loop.h"
#include "runtime/train/saving.h"

typedef struct {
    const Platform *platform;
    Spec spec;
    Placement placement;
    Inputs inputs;
    Backend *backend;
    Collectives alone;
    Trainer trainer;
    Ending ending;
} Worker;

static void leave_with_supervisor(void) {
    _exit(EXIT_FAILURE);
}

static bool read_placement(Link *link, const Spec *spec, Placement *placement, Error *error) {
    const cJSON *start = link_start(link);
    const Arguments *args = &spec->args;
    int64_t rank = json_integer(start, "rank", 0), world = json_integer(start, "world", 1);
    if (rank < 0 || rank >= world || world > MAX_RANKS)
        return fail(error, ERROR_INTERNAL, "cannot be rank %lld of %lld; the limit is %d ranks", (long long)rank,
                    (long long)world, MAX_RANKS);
    *placement = (Placement){
        .rank = (int)rank,
        .world = (int)world,
        .local_rank = (int)json_integer(start, "local_rank", rank),
        .local_world = (int)json_integer(start, "local_world", world),
        .threads = (int)json_integer(start, "threads", 1),
        .stall_seconds = spec->stall_timeout_seconds,
        .precision = precision_asked(args),
        .tf32 = args->tf32,
        .link = link,
    };
    return true;
}

static bool open_training_files(Worker *worker, Error *error) {
    const Placement *placement = &worker->placement;
    const cJSON *start = link_start(placement->link);
    // A first attempt follows preparation, which has just hashed the files.
    bool fresh = json_integer(start, "attempt", 1) <= 1 && cJSON_GetArraySize(json_get(start, "checkpoints")) == 0;
    Verification verification = placement->local_rank > 0 ? VERIFY_NONE : (fresh ? VERIFY_TOUCHED : VERIFY_ALL);
    return inputs_open_weights(&worker->inputs, verification, error) &&
           inputs_open_tokens(&worker->inputs, verification, error);
}

// One for each size of head, of which there is at most one for each type of layer.
static void list_head_shapes(const ModelConfig *config, Heads shapes[MAX_HEAD_SHAPES]) {
    for (const LayerConfig *layer = config->layers; layer < config->layers + config->layer_count; layer++)
        if (layer->type != LAYER_LINEAR)
            shapes[shapes[0].size && shapes[0].size != layer->attention.heads.size] = layer->attention.heads;
}

static bool open_backend(Worker *worker, Error *error) {
    Placement *placement = &worker->placement;
    list_head_shapes(&worker->inputs.config, placement->heads);
    placement->bidirectional = model_is_encoder(&worker->inputs.config);
    if (!(worker->backend = worker->platform->open_backend(placement, error)))
        return false;
    pulse_advance(); // or the time that this took would count against the next phase
    return true;
}

static bool train(Worker *worker, Error *error) {
    Placement *placement = &worker->placement;
    Trainer *trainer = &worker->trainer;
    Team *team = &trainer->team;
    trainer->spec = &worker->spec;
    trainer->inputs = &worker->inputs;
    team->link = placement->link;
    if (!open_training_files(worker, error) || !open_backend(worker, error))
        return false;
    team->backend = worker->backend;
    pulse_enter("connecting");
    worker->alone.world = 1;
    team->group =
        placement->world == 1 ? &worker->alone : worker->platform->open_collectives(placement, team->backend, error);
    return team->group && precision_settle(&worker->spec.args, placement, team->backend, team->group, error) &&
           training_loop(trainer, &worker->ending, error);
}

static bool export(Worker *worker, Error *error) {
    return export_task_run(worker->placement.link, &worker->spec, &worker->inputs, &worker->ending.artifacts_step,
                           error);
}

static bool answer(Worker *worker, Error *error) {
    worker->placement.only_answers = true;
    return open_backend(worker, error) &&
           replying_run(worker->placement.link, &worker->spec, &worker->inputs, worker->backend, error);
}

static bool do_task(Worker *worker, const char *task, Error *error) {
    return (strcmp(task, "export") == 0 ? export : strcmp(task, "answer") == 0 ? answer : train)(worker, error);
}

static void report_ending(Link *link, Ending ending) {
    cJSON *message = channel_message(ending.paused ? "paused" : "done");
    if (!ending.paused)
        cJSON_AddNumberToObject(message, "step", (double)ending.artifacts_step);
    link_send(link, message);
}

static void close_worker(Worker *worker) {
    const Team *team = &worker->trainer.team;
    save_abandon(&worker->trainer);
    if (team->group && team->group != &worker->alone)
        team->group->ops->close(team->group);
    if (team->backend)
        training_close(&worker->trainer);
    if (worker->backend)
        worker->backend->ops->close(worker->backend);
    inputs_close(&worker->inputs);
    spec_free(&worker->spec);
}

int worker_main(const Platform *platform) {
    static Worker worker;
    Error error;
    Link *link = link_open(CHANNEL_DESCRIPTOR, leave_with_supervisor, &error);
    if (!link) {
        fprintf(stderr, "%s\n", error.message);
        return EXIT_FAILURE;
    }
    worker.platform = platform;
    bool succeeded = spec_load(json_get(link_start(link), "spec"), &worker.spec, &error) &&
                     read_placement(link, &worker.spec, &worker.placement, &error) &&
                     inputs_open(json_string(link_start(link), "job_folder", "."), &worker.inputs, &error) &&
                     do_task(&worker, json_string(link_start(link), "task", ""), &error);
    // The outcome goes first: closing a broken device or communicator may never return.
    if (succeeded) {
        report_ending(link, worker.ending);
    } else {
        fprintf(stderr, "%s: %s\n", error_code_name(error.code), error.message);
        link_send_error(link, &error);
    }
    close_worker(&worker);
    link_close(link);
    return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}
