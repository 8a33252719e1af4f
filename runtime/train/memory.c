#include "runtime/train/memory.h"

#include <stdio.h>
#include <stdlib.h>

#include "runtime/device/arena.h"
#include "runtime/train/lengths.h"
#include "runtime/train/sample.h"

enum { MAX_BATCH_TOKENS = 1 << 20, FEWEST_HEAD_ROWS = 32 };

// A kind of pass, and how far it can shrink.
typedef struct {
    Feed *feed;
    Lengths lengths;
    int64_t examples; // the most in a micro-batch
    int fewest_tokens;
    PassShape wanted, shape; // no tokens if the job has no such pass
    size_t bytes;
} Demand;

typedef struct {
    Trainer *trainer;
    const Team *team;
    Demand train, eval;
    size_t resident; // everything but activations
    int64_t limit;
} Fit;

static void release(Backend *backend, Allocation *allocation) {
    if (allocation->memory)
        backend->ops->release(backend, allocation->memory, allocation->bytes);
    allocation->memory = NULL;
}

void memory_close(Trainer *trainer) {
    release(trainer->team.backend, &trainer->workspace);
    release(trainer->team.backend, &trainer->state);
    batch_builder_free(trainer->training.builder);
    batch_builder_free(trainer->evaluation.builder);
    free(trainer->window);
}

static size_t frozen_bytes(const Trainer *trainer) {
    return (size_t)trainer->inputs->network.layout.frozen_bytes;
}

// Lays out what lasts for the whole job, and returns its size. With NULL it only measures.
static size_t place_state(Trainer *trainer, void *memory) {
    Arena arena = {.memory = memory};
    engine_place(&trainer->engine, &arena);
    optimizer_place(&trainer->optimizer, &arena);
    return arena.used;
}

static void place_activations(Demand *demand, void *memory) {
    Feed *feed = demand->feed;
    demand->shape.head_rows = (int)min_i64(demand->shape.head_rows, demand->shape.tokens);
    if (demand->shape.tokens > 0)
        demand->bytes = engine_place_activations(feed->engine, &feed->activations, demand->shape, memory);
}

// Room for a rank's even share of `shared` examples, were they the longest. A rank that is dealt more, because its
// rows are short, takes another micro-batch if it must.
static void state_demand(Fit *fit, Demand *demand, PassKind kind, int64_t batch_size, int64_t shared,
                         SampleSize samples) {
    demand->examples = min_i64(batch_size, shared);
    demand->fewest_tokens = (int)max_i64(demand->lengths.longest, samples.longest);
    int64_t even_share = min_i64(batch_size, divide_up(shared, fit->team->group->world));
    int64_t tokens = max_i64(lengths_most_tokens(&demand->lengths, even_share), samples.tokens);
    tokens = max_i64(min_i64(tokens, MAX_BATCH_TOKENS), demand->fewest_tokens);
    demand->shape = (PassShape){kind, (int)tokens, fit->team->backend->head_rows};
}

// One rung down a fixed ladder, so that small changes in free memory do not change a job's layout.
static bool shrink(Demand *demand) {
    PassShape *shape = &demand->shape;
    if (shape->tokens > demand->fewest_tokens)
        shape->tokens = (int)max_i64(divide_up(shape->tokens, 2), demand->fewest_tokens);
    else if (shape->kind == PASS_TRAINING)
        shape->kind = PASS_RECOMPUTING;
    else if (shape->head_rows > FEWEST_HEAD_ROWS)
        shape->head_rows = (int)max_i64(shape->head_rows / 2, FEWEST_HEAD_ROWS);
    else
        return false;
    place_activations(demand, NULL);
    return true;
}

// Training and evaluation take turns in one workspace, so the larger of them sets its size.
static Demand *larger_demand(Fit *fit) {
    return fit->eval.bytes > fit->train.bytes ? &fit->eval : &fit->train;
}

static int64_t needed_bytes(Fit *fit) {
    return (int64_t)(fit->resident + larger_demand(fit)->bytes);
}

static bool fail_to_fit(Fit *fit, bool over_limit, Error *error) {
    const Trainer *trainer = fit->trainer;
    const Demand *demand = larger_demand(fit);
    const TokenFile *file = demand->feed->file;
    bool automatic = trainer->spec->args.auto_find_batch_size;
    char what[128], obstacle[128] = "the device could not allocate that";
    if (!automatic)
        snprintf(what, sizeof what, "a micro-batch of %d tokens for %s", demand->shape.tokens,
                 demand == &fit->train ? "training" : "evaluation");
    else if (file && demand->fewest_tokens == demand->lengths.longest)
        snprintf(what, sizeof what, "example %lld of %s (%d tokens) alone",
                 (long long)token_file_totals(file).longest_example,
                 demand == &fit->train ? "train_dataset" : "eval_dataset", demand->fewest_tokens);
    else
        snprintf(what, sizeof what, "one sample of %d tokens", demand->fewest_tokens);
    if (over_limit)
        snprintf(obstacle, sizeof obstacle, "%s %lld",
                 trainer->spec->memory_limit_bytes ? "memory_limit_bytes is" : "the free memory is only",
                 (long long)fit->limit);
    return fail(error, ERROR_OUT_OF_MEMORY,
                "%s needs %lld bytes (%.0f MiB) on each worker, %zu of them whatever the batch, but %s. "
                "Allow more memory, %s, or use %s",
                what, (long long)needed_bytes(fit), (double)needed_bytes(fit) / (1 << 20), fit->resident, obstacle,
                automatic ? "lower max_length" : "lower the batch size or set auto_find_batch_size",
                trainer->inputs->source.lora ? "a smaller model" : "lora or more workers");
}

static bool make_room(Fit *fit, bool over_limit, Error *error) {
    return (fit->trainer->spec->args.auto_find_batch_size && shrink(larger_demand(fit))) ||
           fail_to_fit(fit, over_limit, error);
}

static bool agree_on_limit(Fit *fit, Error *error) {
    const Team *team = fit->team;
    if ((fit->limit = fit->trainer->spec->memory_limit_bytes))
        return true;
    double limits[MAX_RANKS] = {0};
    Backend *backend = team->backend;
    int64_t sharers = backend->host_memory ? json_integer(link_start(team->link), "local_world", 1) : 1;
    int64_t share = backend->ops->available_memory(backend) / max_i64(sharers, 1);
    limits[team->group->rank] = (double)(share + backend->scratch_bytes);
    if (!team_sum(team, limits, team->group->world, error))
        return false;
    fit->limit = INT64_MAX;
    for (int rank = 0; rank < team->group->world; rank++)
        fit->limit = min_i64(fit->limit, (int64_t)limits[rank]);
    return true;
}

// Leaves `memory` NULL on every rank unless every rank got its bytes.
static bool allocate_together(const Team *team, Allocation *allocation, size_t bytes, Error *error) {
    Backend *backend = team->backend;
    *allocation = (Allocation){backend->ops->allocate(backend, bytes), bytes};
    double failures = !allocation->memory;
    // A broken device refuses to allocate too, and must not be taken for a full one.
    if (!backend->ops->synchronize(backend, error) || !team_sum(team, &failures, 1, error))
        return false;
    if (failures > 0)
        release(backend, allocation);
    return true;
}

static bool open_feed(Demand *demand, void *workspace, Error *error) {
    Feed *feed = demand->feed;
    place_activations(demand, workspace);
    feed->limits = (BatchLimits){demand->examples, demand->shape.tokens};
    return demand->shape.tokens == 0 ||
           (feed->builder = batch_builder_create(&feed->engine->network->layout, demand->shape.tokens, error));
}

static bool allocate_window(Trainer *trainer, Error *error) {
    const Plan *plan = &trainer->plan;
    int64_t rows = min_i64(min_i64(plan->batch_size, plan->examples), STEP_WINDOW_ROWS);
    return rows == 0 || (trainer->window = calloc((size_t)rows, sizeof *trainer->window)) || fail_memory(error);
}

static bool allocate(Fit *fit, Error *error) {
    Trainer *trainer = fit->trainer;
    Collectives *group = fit->team->group;
    if (!allocate_together(fit->team, &trainer->state, place_state(trainer, NULL), error))
        return false;
    if (!trainer->state.memory)
        return fail_to_fit(fit, false, error);
    place_state(trainer, trainer->state.memory);
    if (trainer->engine.frozen_is_shared &&
        !(trainer->engine.weights.frozen = group->ops->share(group, frozen_bytes(trainer), error)))
        return false;
    do {
        if (!allocate_together(fit->team, &trainer->workspace, larger_demand(fit)->bytes, error))
            return false;
    } while (!trainer->workspace.memory && make_room(fit, false, error));
    void *workspace = trainer->workspace.memory;
    return workspace && open_feed(&fit->train, workspace, error) && open_feed(&fit->eval, workspace, error) &&
           allocate_window(trainer, error);
}

static int64_t examples_in(const Demand *demand, int tokens) {
    return lengths_most_examples(&demand->lengths, tokens, demand->examples);
}

static void report_changes(Fit *fit) {
    Link *link = fit->team->link;
    const Demand *train = &fit->train, *eval = &fit->eval;
    if (train->shape.tokens < train->wanted.tokens) {
        int64_t from = examples_in(train, train->wanted.tokens), to = examples_in(train, train->shape.tokens);
        cJSON *data = cJSON_CreateObject();
        cJSON_AddNumberToObject(data, "from", (double)from);
        cJSON_AddNumberToObject(data, "to", (double)to);
        cJSON_AddNumberToObject(data, "from_tokens", train->wanted.tokens);
        cJSON_AddNumberToObject(data, "to_tokens", train->shape.tokens);
        link_send_event(link, "micro_batch_reduced", data,
                        "To fit in memory, a micro-batch holds %d tokens (up to %lld examples) instead of %d (%lld). "
                        "The effective batch stays %lld.",
                        train->shape.tokens, (long long)to, train->wanted.tokens, (long long)from,
                        (long long)fit->trainer->plan.batch_size);
    }
    if (train->shape.kind != train->wanted.kind)
        link_send_event(link, "notice", NULL, "To fit in memory, gradient_checkpointing is on. It changes no result.");
    if (train->shape.head_rows < min_i64(train->wanted.head_rows, train->shape.tokens))
        link_send_event(link, "notice", NULL, "To fit in memory, the output head runs on %d positions at a time.",
                        train->shape.head_rows);
    if (eval->shape.tokens < eval->wanted.tokens)
        link_send_event(link, "notice", NULL, "To fit in memory, an evaluation batch holds %d tokens instead of %d.",
                        eval->shape.tokens, eval->wanted.tokens);
}

static void report_execution(Fit *fit) {
    Trainer *trainer = fit->trainer;
    bool trains = trainer->engine.trains;
    const Demand *shown = trains ? &fit->train : &fit->eval;
    int64_t examples = max_i64(1, examples_in(shown, shown->shape.tokens));
    int64_t accumulation = trains ? divide_up(trainer->plan.batch_size, examples * fit->team->group->world) : 1;
    trainer->training.limits.examples = examples; // no tighter than before, and what metrics report

    cJSON *message = channel_message("execution"), *execution = cJSON_AddObjectToObject(message, "execution");
    cJSON_AddStringToObject(execution, "device", fit->team->backend->device);
    cJSON_AddStringToObject(execution, "precision",
                            precision_name(fit->team->backend->dtype, fit->team->backend->tf32));
    cJSON_AddNumberToObject(execution, "workers", fit->team->group->world);
    cJSON_AddNumberToObject(execution, "micro_batch_size", (double)examples);
    cJSON_AddNumberToObject(execution, "gradient_accumulation_steps", (double)accumulation);
    cJSON_AddNumberToObject(execution, "micro_batch_tokens", shown->shape.tokens);
    cJSON_AddNumberToObject(execution, "eval_batch_tokens", fit->eval.shape.tokens);
    cJSON_AddNumberToObject(execution, "head_slice", shown->shape.head_rows);
    cJSON_AddNumberToObject(execution, "eval_head_slice", fit->eval.shape.head_rows);
    cJSON_AddBoolToObject(execution, "gradient_checkpointing", shown->shape.kind == PASS_RECOMPUTING);
    cJSON_AddNumberToObject(execution, "memory_bytes", (double)needed_bytes(fit));
    team_report(fit->team, message);
}

// A restart begins where the last attempt settled, so that more free memory changes no bit of the result.
// Recomputation changes none either way, and is left to the ladder.
static void choose_first_rung(Fit *fit, Demand *demand, const char *tokens_name, const char *slice_name) {
    const cJSON *last = json_get(link_start(fit->team->link), "last_execution");
    PassShape *shape = &demand->shape;
    int64_t tokens = max_i64(json_integer(last, tokens_name, shape->tokens), demand->fewest_tokens);
    int64_t head_rows = max_i64(json_integer(last, slice_name, shape->head_rows), FEWEST_HEAD_ROWS);
    shape->tokens = (int)min_i64(shape->tokens, tokens);
    shape->head_rows = (int)min_i64(shape->head_rows, head_rows);
    place_activations(demand, NULL);
    demand->wanted = *shape;
}

static void measure(Fit *fit) {
    Trainer *trainer = fit->trainer;
    const Arguments *args = &trainer->spec->args;
    const Collectives *group = fit->team->group;
    int64_t eval_examples = trainer->inputs->eval ? token_file_totals(trainer->inputs->eval).examples : 0;
    state_demand(fit, &fit->train, args->gradient_checkpointing ? PASS_RECOMPUTING : PASS_TRAINING,
                 args->per_device_train_batch_size, trainer->plan.batch_size, (SampleSize){0});
    state_demand(fit, &fit->eval, PASS_FORWARD_ONLY, args->per_device_eval_batch_size, eval_examples,
                 sample_size(trainer->inputs, trainer->spec->sample_max_new_tokens));
    choose_first_rung(fit, &fit->train, "micro_batch_tokens", "head_slice");
    choose_first_rung(fit, &fit->eval, "eval_batch_tokens", "eval_head_slice");

    trainer->engine.positions = (int)max_i64(fit->train.fewest_tokens, fit->eval.fewest_tokens);
    trainer->engine.frozen_is_shared = group->world > 1 && group->ops->share && frozen_bytes(trainer) > 0;
    fit->resident = place_state(trainer, NULL) + EXCHANGE_BYTES + fit->team->backend->scratch_bytes +
                    (trainer->engine.frozen_is_shared ? frozen_bytes(trainer) / group->world : 0);
}

static bool fit_and_allocate(Fit *fit, Error *error) {
    measure(fit);
    if (!agree_on_limit(fit, error))
        return false;
    while (needed_bytes(fit) > fit->limit)
        if (!make_room(fit, true, error))
            return false;
    if (!allocate(fit, error))
        return false;
    if (team_is_first(fit->team))
        report_changes(fit);
    report_execution(fit);
    return true;
}

bool memory_fit(Trainer *trainer, Error *error) {
    Fit fit = {.trainer = trainer,
               .team = &trainer->team,
               .train.feed = &trainer->training,
               .eval.feed = &trainer->evaluation};
    const TokenFile *train = trainer->engine.trains ? trainer->inputs->train : NULL;
    bool fitted = lengths_count(train, &fit.train.lengths, error) &&
                  lengths_count(trainer->inputs->eval, &fit.eval.lengths, error) && fit_and_allocate(&fit, error);
    lengths_free(&fit.train.lengths);
    lengths_free(&fit.eval.lengths);
    return fitted;
}
