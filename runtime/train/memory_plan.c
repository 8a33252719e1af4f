#include "runtime/train/memory_plan.h"

#include <string.h>

#include "runtime/common/protocol/job_folder.h"
#include "runtime/train/sample.h"
#include "runtime/train/state_writer.h"

enum { MAX_BATCH_TOKENS = 1 << 20, FEWEST_HEAD_ROWS = 32 };
// More sequences at once would gain little, and shorter pieces of a prompt would lose much.
enum { MOST_HOST_SLOTS = 32, MOST_DEVICE_SLOTS = 256, FEWEST_PIECE_TOKENS = 16 };

bool memory_question_open(MemoryQuestion *question, const Spec *spec, Inputs *inputs, const Backend *device, int world,
                          Error *error) {
    *question = (MemoryQuestion){.spec = spec,
                                 .inputs = inputs,
                                 .network = &inputs->network,
                                 .source = inputs->source,
                                 .device = *device,
                                 .world = world,
                                 .sharding = spec->sharding,
                                 .may_shrink = spec->args.auto_find_batch_size,
                                 .example_tokens = INT32_MAX};
    return lengths_count(spec->args.do_train ? inputs->train : NULL, &question->train_lengths, error) &&
           lengths_count(inputs->eval, &question->eval_lengths, error);
}

void memory_question_close(MemoryQuestion *question) {
    lengths_free(&question->train_lengths);
    lengths_free(&question->eval_lengths);
}

// Measuring

StateBytes memory_place_state(Engine *engine, Optimizer *optimizer, void *memory) {
    Arena arena = {.memory = memory};
    engine_place_weights(engine, &arena);
    int64_t weights = (int64_t)arena.used;
    engine_place_gradients(engine, &arena);
    int64_t gradients = (int64_t)arena.used - weights;
    optimizer_place(optimizer, engine, &arena);
    return (StateBytes){weights, gradients, (int64_t)arena.used - gradients - weights};
}

static void measure(const MemoryPlan *plan, Demand *demand) {
    Activations activations;
    demand->shape.head_rows = (int)min_i64(demand->shape.head_rows, demand->shape.tokens);
    if (demand->shape.tokens > 0)
        demand->bytes = (int64_t)engine_place_activations(&plan->engine, &activations, demand->shape, NULL);
}

const Demand *memory_larger_demand(const MemoryPlan *plan) {
    return plan->eval.bytes > plan->train.bytes ? &plan->eval : &plan->train;
}

int64_t memory_workspace_bytes(const MemoryPlan *plan) {
    return max_i64(memory_larger_demand(plan)->bytes, plan->generation.bytes);
}

static int64_t other_bytes(const MemoryPlan *plan) {
    return EXCHANGE_BYTES + plan->question->device.scratch_bytes;
}

int64_t memory_needed(const MemoryPlan *plan) {
    const StateBytes *state = &plan->state;
    return state->weights + state->gradients + state->optimizer + memory_workspace_bytes(plan) + other_bytes(plan);
}

// Generation

// It has no tokens if the job never generates.
static PassShape want_generation(const MemoryQuestion *question, int64_t eval_examples) {
    const Inputs *inputs = question->inputs;
    int64_t answer_context = json_integer(inputs->prepared, ANSWER_CONTEXT, 0);
    int64_t sequences = max_i64(sample_count(inputs), answer_context ? divide_up(eval_examples, question->world) : 0);
    return generator_shape(&question->device,
                           (int)min_i64(sequences, question->device.host_memory ? MOST_HOST_SLOTS : MOST_DEVICE_SLOTS),
                           (int)max_i64(answer_context, sample_context(inputs, question->spec->sample_max_new_tokens)));
}

// On a GPU the generator's shape affects rounding, so it must not depend on recomputation, which a restart may change.
static int64_t room_for_generation(const MemoryPlan *plan) {
    Demand train = plan->train;
    if (!plan->question->device.host_memory) {
        train.shape.kind = PASS_RECOMPUTING;
        measure(plan, &train);
    }
    return max_i64(train.bytes, plan->eval.bytes);
}

// Generation makes do with the memory that the other passes need, as long as that holds one sequence.
static void fit_generation(MemoryPlan *plan) {
    Demand *demand = &plan->generation;
    demand->shape = demand->wanted;
    measure(plan, demand);
    for (int64_t room = room_for_generation(plan); demand->bytes > room;) {
        Demand fewer = *demand, shorter = *demand;
        PassShape shape = demand->shape;
        fewer.shape.slots = fewer.shape.head_rows = (int)divide_up(shape.slots, 2);
        shorter.shape.tokens = (int)max_i64(shape.tokens / 2, max_i64(shape.slots, FEWEST_PIECE_TOKENS));
        measure(plan, &fewer);
        measure(plan, &shorter);
        if (min_i64(fewer.bytes, shorter.bytes) >= demand->bytes)
            return;
        *demand = fewer.bytes < shorter.bytes ? fewer : shorter;
    }
}

// The top of the ladder

// Room for a rank's even share of `shared` examples, were they the longest. A rank that is dealt more, because its
// rows are short, takes another micro-batch if it must.
static Demand state_demand(const MemoryQuestion *question, const Lengths *lengths, PassKind kind, int64_t batch_size,
                           int64_t shared) {
    int fewest = (int)min_i64(lengths->longest, question->example_tokens);
    int64_t even_share = min_i64(batch_size, divide_up(shared, question->world));
    int64_t tokens = lengths_most_tokens(lengths, even_share);
    tokens = max_i64(min_i64(tokens, MAX_BATCH_TOKENS), fewest);
    return (Demand){lengths, min_i64(batch_size, shared), fewest,
                    .shape = {kind, (int)tokens, .head_rows = question->device.head_rows}};
}

static bool was_last(const MemoryQuestion *question, Sharding sharding) {
    const char *last = json_string(question->last_execution, "sharding", SPEC_SHARDINGS[SHARDING_OPTIMIZER]);
    return strcmp(last, SPEC_SHARDINGS[sharding]) == 0;
}

// A restart begins where the last attempt settled, so that more free memory changes no bit of the result.
// Recomputation changes none either way, and is left to the ladder.
static void choose_first_rung(const MemoryPlan *plan, Demand *demand, const char *tokens_name, const char *slice_name) {
    const cJSON *last = was_last(plan->question, plan->sharding) ? plan->question->last_execution : NULL;
    PassShape *shape = &demand->shape;
    int64_t tokens = max_i64(json_integer(last, tokens_name, shape->tokens), demand->fewest_tokens);
    int64_t head_rows = max_i64(json_integer(last, slice_name, shape->head_rows), FEWEST_HEAD_ROWS);
    shape->tokens = (int)min_i64(shape->tokens, tokens);
    shape->head_rows = (int)min_i64(shape->head_rows, head_rows);
    measure(plan, demand);
    demand->wanted = *shape;
}

// On the host a collective blocks, so gathering ahead would only take memory.
static Division divide(const MemoryQuestion *question, Sharding sharding) {
    bool is_sharded = sharding == SHARDING_FULL && question->world > 1;
    return (Division){(int)question->world, !is_sharded ? 0 : question->device.host_memory ? 1 : MAX_WINDOWS};
}

static bool start(const MemoryQuestion *question, Sharding sharding, MemoryPlan *plan, Error *error) {
    const Arguments *args = &question->spec->args;
    const Inputs *inputs = question->inputs;
    Layout *layout = &question->network->layout;
    if (!layout_place(layout, divide(question, sharding), error))
        return false;
    int64_t eval_examples = inputs->eval ? token_file_totals(inputs->eval).examples : 0;
    *plan = (MemoryPlan){.question = question,
                         .sharding = sharding,
                         .train = state_demand(question, &question->train_lengths,
                                               args->gradient_checkpointing ? PASS_RECOMPUTING : PASS_TRAINING,
                                               args->per_device_train_batch_size, args->effective_batch_size),
                         .eval = state_demand(question, &question->eval_lengths, PASS_FORWARD_ONLY,
                                              args->per_device_eval_batch_size, eval_examples),
                         .generation.wanted = want_generation(question, eval_examples)};
    plan->engine = (Engine){.network = question->network,
                            .positions = (int)max_i64(max_i64(plan->train.fewest_tokens, plan->eval.fewest_tokens),
                                                      plan->generation.wanted.context),
                            .trains = args->do_train,
                            .without_dropout = inputs->objective->compares_pairs,
                            .frozen_is_shared = question->shares_memory && question->world > 1 &&
                                                !layout_is_sharded(layout) && layout->frozen_bytes > 0};
    plan->state = memory_place_state(&plan->engine, &(Optimizer){0}, NULL);
    plan->state.weights += plan->engine.frozen_is_shared ? layout->frozen_shard_bytes : 0;
    choose_first_rung(plan, &plan->train, "micro_batch_tokens", "head_slice");
    choose_first_rung(plan, &plan->eval, "eval_batch_tokens", "eval_head_slice");
    fit_generation(plan);
    return true;
}

// Going down

static bool shrink(MemoryPlan *plan) {
    Demand *demand = (Demand *)memory_larger_demand(plan);
    PassShape *shape = &demand->shape;
    if (shape->tokens > demand->fewest_tokens)
        shape->tokens = (int)max_i64(divide_up(shape->tokens, 2), demand->fewest_tokens);
    else if (shape->kind == PASS_TRAINING)
        shape->kind = PASS_RECOMPUTING;
    else if (shape->head_rows > FEWEST_HEAD_ROWS)
        shape->head_rows = (int)max_i64(shape->head_rows / 2, FEWEST_HEAD_ROWS);
    else
        return false;
    measure(plan, demand);
    fit_generation(plan);
    return true;
}

// A copy for checkpoints takes only what is left over.
static bool descend(const MemoryQuestion *question, Sharding sharding, MemoryPlan *plan, Error *error) {
    if (!start(question, sharding, plan, error))
        return false;
    while (!memory_fits(plan) && question->may_shrink && shrink(plan))
        continue;
    int64_t copy_bytes = plan->engine.trains ? state_copy_bytes(&question->network->layout) : 0;
    if (!question->device.host_memory || copy_bytes <= question->limit - memory_needed(plan))
        plan->copy_bytes = copy_bytes;
    return true;
}

bool memory_plan(const MemoryQuestion *question, MemoryPlan *plan, Error *error) {
    if (!weights_choose_storage(&question->network->layout, &question->source, &question->device, error))
        return false;
    if (question->sharding != SHARDING_AUTO)
        return descend(question, question->sharding, plan, error);
    if (was_last(question, SHARDING_FULL))
        return descend(question, SHARDING_FULL, plan, error);
    if (!descend(question, SHARDING_OPTIMIZER, plan, error))
        return false;
    if (memory_fits(plan))
        return true;
    int64_t unsharded = memory_needed(plan);
    return descend(question, SHARDING_FULL, plan, error) &&
           (memory_needed(plan) < unsharded || descend(question, SHARDING_OPTIMIZER, plan, error));
}

// Reporting

int64_t memory_examples_in(const Demand *demand, int tokens) {
    return lengths_most_examples(demand->lengths, tokens, demand->examples);
}

cJSON *memory_describe(const MemoryPlan *plan) {
    const MemoryQuestion *question = plan->question;
    const Demand *shown = plan->engine.trains ? &plan->train : &plan->eval;
    int64_t examples = memory_examples_in(shown, shown->shape.tokens);
    int64_t accumulation =
        plan->engine.trains ? divide_up(question->spec->args.effective_batch_size, examples * question->world) : 1;
    cJSON *execution = cJSON_CreateObject();
    cJSON_AddStringToObject(execution, "device", question->device.device);
    cJSON_AddStringToObject(execution, "precision", backend_precision(&question->device));
    cJSON_AddNumberToObject(execution, "workers", (double)question->world);
    cJSON_AddStringToObject(execution, "sharding", SPEC_SHARDINGS[plan->sharding]);
    cJSON_AddNumberToObject(execution, "micro_batch_size", (double)examples);
    cJSON_AddNumberToObject(execution, "gradient_accumulation_steps", (double)accumulation);
    cJSON_AddNumberToObject(execution, "micro_batch_tokens", shown->shape.tokens);
    cJSON_AddNumberToObject(execution, "eval_batch_tokens", plan->eval.shape.tokens);
    cJSON_AddNumberToObject(execution, "head_slice", shown->shape.head_rows);
    cJSON_AddNumberToObject(execution, "eval_head_slice", plan->eval.shape.head_rows);
    cJSON_AddBoolToObject(execution, "gradient_checkpointing", shown->shape.kind == PASS_RECOMPUTING);
    cJSON_AddBoolToObject(execution, "shared_prefixes", engine_batch_use(&plan->engine, shown->shape).shares);
    cJSON_AddNumberToObject(execution, "memory_bytes", (double)memory_needed(plan));
    cJSON *memory = cJSON_AddObjectToObject(execution, "memory");
    cJSON_AddNumberToObject(memory, "weights", (double)plan->state.weights);
    cJSON_AddNumberToObject(memory, "gradients", (double)plan->state.gradients);
    cJSON_AddNumberToObject(memory, "optimizer", (double)plan->state.optimizer);
    cJSON_AddNumberToObject(memory, "activations", (double)memory_workspace_bytes(plan));
    cJSON_AddNumberToObject(memory, "other", (double)other_bytes(plan));
    cJSON_AddNumberToObject(execution, "checkpoint_copy_bytes", (double)plan->copy_bytes);
    return execution;
}
