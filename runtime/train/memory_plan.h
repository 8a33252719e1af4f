// Sizes a rank's memory with the code that lays it out, and finds the largest micro-batches that fit. It needs no
// device and no other rank, so a dry run can ask about hardware that is not there.
#pragma once

#include "runtime/common/spec/spec.h"
#include "runtime/train/inputs.h"
#include "runtime/train/lengths.h"
#include "runtime/train/optimizer.h"

typedef struct {
    const Spec *spec;
    const Inputs *inputs;
    Network *network; // which a plan places; its layout stays as the last plan left it
    ModelSource source;
    Backend device; // only its profile is read
    int64_t world;
    bool shares_memory; // the ranks can keep one copy of the frozen weights between them
    int64_t limit;
    Sharding sharding;
    bool may_shrink;
    int64_t example_tokens;      // longer examples count as this long
    const cJSON *last_execution; // optional: where an earlier attempt settled
    Lengths train_lengths, eval_lengths;
} MemoryQuestion;

// A kind of pass, and how far it has shrunk.
typedef struct {
    const Lengths *lengths;
    int64_t examples; // the most in a micro-batch
    int fewest_tokens;
    PassShape wanted, shape; // no tokens if the job has no such pass
    int64_t bytes;
} Demand;

typedef struct {
    int64_t weights, gradients, optimizer;
} StateBytes;

typedef struct {
    const MemoryQuestion *question;
    Sharding sharding; // never SHARDING_AUTO
    Engine engine;     // without memory
    Demand train, eval;
    Demand generation; // only its shapes and bytes are set
    StateBytes state;
    int64_t copy_bytes; // on the host, to write checkpoints from; 0 where there is no room
} MemoryPlan;

// The job's question about the device and the ranks, with no limit yet. Close it on failure too.
bool memory_question_open(MemoryQuestion *question, const Spec *spec, Inputs *inputs, const Backend *device, int world,
                          Error *error);
void memory_question_close(MemoryQuestion *question);

// Goes down a fixed ladder, so that small changes in free memory do not change a job's layout. If nothing fits, it
// gives the smallest plan.
bool memory_plan(const MemoryQuestion *question, MemoryPlan *plan, Error *error);
const Demand *memory_larger_demand(const MemoryPlan *plan);
// Training, evaluation and generation take turns in one workspace, so the largest of them sets its size.
int64_t memory_workspace_bytes(const MemoryPlan *plan);
int64_t memory_needed(const MemoryPlan *plan);
int64_t memory_examples_in(const Demand *demand, int tokens);
// The job's `execution`.
cJSON *memory_describe(const MemoryPlan *plan);

static inline bool memory_fits(const MemoryPlan *plan) {
    return memory_needed(plan) <= plan->question->limit;
}

// Lays out what lasts for the whole job, but for frozen weights that the ranks share. With NULL it only measures.
StateBytes memory_place_state(Engine *engine, Optimizer *optimizer, void *memory);
