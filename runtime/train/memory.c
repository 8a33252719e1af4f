#include "runtime/train/memory.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/host.h"
#include "runtime/common/base/pulse.h"
#include "runtime/device/pages.h"
#include "runtime/train/memory_advice.h"

static void release(Backend *backend, Allocation *allocation) {
    if (allocation->memory)
        backend->ops->release(backend, allocation->memory, allocation->bytes);
    allocation->memory = NULL;
}

void memory_close(Trainer *trainer) {
    release(trainer->team.backend, &trainer->workspace);
    release(trainer->team.backend, &trainer->state);
    pages_release(trainer->copy.memory, trainer->copy.bytes);
    feed_close(&trainer->training);
    feed_close(&trainer->evaluation);
    free(trainer->window);
}

static int64_t share_of_host(const Team *team, int64_t bytes) {
    return bytes / max_i64(1, json_integer(link_start(team->link), "local_world", 1));
}

static bool agree_on_least(const Team *team, int64_t own, int64_t *least, Error *error) {
    double values[MAX_RANKS];
    if (!team_gather(team, (double)own, values, error))
        return false;
    *least = own;
    for (int rank = 0; rank < team->group->world; rank++)
        *least = min_i64(*least, (int64_t)values[rank]);
    return true;
}

static bool agree_on_limit(const Trainer *trainer, int64_t *limit, Error *error) {
    const Team *team = &trainer->team;
    Backend *backend = team->backend;
    if ((*limit = trainer->spec->memory_limit_bytes))
        return true;
    int64_t available = backend->ops->available_memory(backend);
    int64_t share = backend->host_memory ? share_of_host(team, available) : available;
    return agree_on_least(team, share + backend->scratch_bytes, limit, error);
}

// Leaves both NULL on every rank unless every rank got all its bytes.
static bool allocate_together(Trainer *trainer, const MemoryPlan *plan, Error *error) {
    Backend *backend = trainer->team.backend;
    trainer->engine = plan->engine;
    trainer->engine.backend = backend;
    StateBytes state = memory_place_state(&trainer->engine, &trainer->optimizer, NULL);
    trainer->state.bytes = (size_t)(state.weights + state.gradients + state.optimizer);
    trainer->workspace.bytes = (size_t)memory_workspace_bytes(plan);
    if ((trainer->state.memory = backend->ops->allocate(backend, trainer->state.bytes)))
        trainer->workspace.memory = backend->ops->allocate(backend, trainer->workspace.bytes);
    double failures = !trainer->workspace.memory;
    // A broken device refuses to allocate too, and must not be taken for a full one.
    if (!backend->ops->synchronize(backend, error) || !team_sum(&trainer->team, &failures, 1, error))
        return false;
    if (failures > 0) {
        release(backend, &trainer->workspace);
        release(backend, &trainer->state);
    }
    return true;
}

// What a device refuses lowers the limit.
static bool plan_and_allocate(Trainer *trainer, MemoryQuestion *question, MemoryPlan *plan, Error *error) {
    for (bool was_refused = false;; was_refused = true) {
        if (!memory_plan(question, plan, error))
            return false;
        if (!memory_fits(plan))
            return memory_explain(plan, was_refused, error);
        if (!allocate_together(trainer, plan, error))
            return false;
        if (trainer->state.memory)
            return true;
        question->limit = memory_needed(plan) - 1;
    }
}

static void touch_pages(Allocation allocation) {
    enum { PIECE = 16 << 20 };
    for (size_t done = 0; done < allocation.bytes; done += PIECE) {
        memset((char *)allocation.memory + done, 0, (size_t)min_i64(PIECE, (int64_t)(allocation.bytes - done)));
        pulse_advance();
    }
}

// A copy leaves a quarter of the host's spare memory to others.
static bool has_room_for_copy(int64_t bytes, int64_t spare) {
    return bytes > 0 && bytes <= spare - spare / 4;
}

static void drop_copy(Trainer *trainer) {
    pages_release(trainer->copy.memory, trainer->copy.bytes);
    trainer->copy = (Allocation){0};
}

// Getting its pages takes longer than filling them, so a job that is sure to need them gets them now. One that may end
// before its first recovery checkpoint leaves them to others until then.
static bool allocate_copy(Trainer *trainer, MemoryPlan *plan, int64_t host_share, Error *error) {
    Allocation *copy = &trainer->copy;
    if (has_room_for_copy(plan->copy_bytes,
                          host_share - (trainer->team.backend->host_memory ? memory_needed(plan) : 0)))
        *copy = (Allocation){pages_allocate((size_t)plan->copy_bytes), (size_t)plan->copy_bytes};
    if (!agree_on_least(&trainer->team, copy->memory ? plan->copy_bytes : 0, &plan->copy_bytes, error))
        return false;
    if (plan->copy_bytes == 0)
        drop_copy(trainer);
    int64_t interval = trainer->timetable.save_interval;
    if ((trainer->copy_is_claimed = copy->memory && interval > 0 && interval < trainer->plan.total_steps))
        touch_pages(*copy);
    return true;
}

char *memory_claim_copy(Trainer *trainer) {
    const Team *team = &trainer->team;
    if (!trainer->copy_is_claimed &&
        !has_room_for_copy((int64_t)trainer->copy.bytes, share_of_host(team, host_available_memory()))) {
        drop_copy(trainer);
        if (team_is_first(team))
            link_send_event(
                team->link, "notice", NULL,
                "There is no memory for a copy of the state, so training waits while checkpoints are written.");
    }
    trainer->copy_is_claimed = true;
    return trainer->copy.memory;
}

static bool open_feed(Trainer *trainer, Feed *feed, const TokenFile *file, const Demand *demand, Error *error) {
    int tokens = demand->shape.tokens;
    *feed = (Feed){.engine = &trainer->engine,
                   .objective = trainer->inputs->objective,
                   .settings = &trainer->settings,
                   .file = file,
                   .limits = {memory_examples_in(demand, tokens), tokens}};
    return feed_open(feed, demand->shape, trainer->workspace.memory, error);
}

static bool allocate_window(Trainer *trainer, Error *error) {
    const Plan *plan = &trainer->plan;
    int64_t rows = min_i64(min_i64(plan->batch_size, plan->examples), STEP_WINDOW_ROWS);
    return rows == 0 || (trainer->window = calloc((size_t)rows, sizeof *trainer->window)) || fail_memory(error);
}

static bool assemble(Trainer *trainer, const MemoryPlan *plan, Error *error) {
    Collectives *group = trainer->team.group;
    Engine *engine = &trainer->engine;
    memory_place_state(engine, &trainer->optimizer, trainer->state.memory);
    optimizer_attach(&trainer->optimizer, engine, group);
    trainer->generation = (GenerationRoom){&trainer->team, engine, plan->generation.shape, trainer->workspace.memory};
    return (!engine->frozen_is_shared ||
            (engine->weights.frozen = group->ops->share(group, (size_t)engine->network->layout.frozen_bytes, error))) &&
           open_feed(trainer, &trainer->training, trainer->inputs->train, &plan->train, error) &&
           open_feed(trainer, &trainer->evaluation, trainer->inputs->eval, &plan->eval, error) &&
           allocate_window(trainer, error);
}

static void report_changes(const Trainer *trainer, const MemoryPlan *plan) {
    Link *link = trainer->team.link;
    const Demand *train = &plan->train, *eval = &plan->eval;
    if (plan->sharding == SHARDING_FULL && trainer->spec->sharding == SHARDING_AUTO)
        link_send_event(link, "notice", NULL,
                        "To fit in memory, sharding is \"full\": the workers divide weights and gradients too.");
    if (train->shape.tokens < train->wanted.tokens) {
        int64_t from = memory_examples_in(train, train->wanted.tokens), to = trainer->training.limits.examples;
        cJSON *data = cJSON_CreateObject();
        cJSON_AddNumberToObject(data, "from", (double)from);
        cJSON_AddNumberToObject(data, "to", (double)to);
        cJSON_AddNumberToObject(data, "from_tokens", train->wanted.tokens);
        cJSON_AddNumberToObject(data, "to_tokens", train->shape.tokens);
        link_send_event(link, "micro_batch_reduced", data,
                        "To fit in memory, a micro-batch holds %d tokens (up to %lld examples) instead of %d (%lld). "
                        "The effective batch stays %lld.",
                        train->shape.tokens, (long long)to, train->wanted.tokens, (long long)from,
                        (long long)trainer->plan.batch_size);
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

static bool fit(Trainer *trainer, MemoryQuestion *question, Error *error) {
    const Team *team = &trainer->team;
    int64_t host_share = share_of_host(team, host_available_memory());
    MemoryPlan plan;
    question->shares_memory = team->group->world > 1 && team->group->ops->share;
    question->last_execution = json_get(link_start(team->link), "last_execution");
    if (!agree_on_limit(trainer, &question->limit, error) || !plan_and_allocate(trainer, question, &plan, error) ||
        !allocate_copy(trainer, &plan, host_share, error) || !assemble(trainer, &plan, error))
        return false;
    if (team_is_first(team))
        report_changes(trainer, &plan);
    cJSON *message = channel_message("execution");
    json_set(message, "execution", memory_describe(&plan));
    team_report(team, message);
    return true;
}

bool memory_fit(Trainer *trainer, Error *error) {
    const Team *team = &trainer->team;
    MemoryQuestion question;
    bool fitted =
        memory_question_open(&question, trainer->spec, trainer->inputs, team->backend, team->group->world, error) &&
        fit(trainer, &question, error);
    memory_question_close(&question);
    return fitted;
}
