// Which examples each step holds. A function of the spec and the number of examples, never of the hardware.
#pragma once

#include "runtime/common/spec/arguments.h"

typedef struct {
    int64_t examples, batch_size;
    int64_t examples_per_epoch; // less than `examples` when the short last step is dropped
    int64_t steps_per_epoch, total_steps;
    uint64_t seed;
    bool shuffle;
} Plan;

// Without `do_train` the plan has no steps and `examples` may be 0.
bool plan_make(const Arguments *args, int64_t examples, Plan *plan, Error *error);

// Steps count from 1.
int64_t plan_step_size(const Plan *plan, int64_t step);
// The dataset index of the example in place `slot` of the step.
int64_t plan_example(const Plan *plan, int64_t step, int64_t slot);
// The epoch reached once the step is applied.
double plan_epoch(const Plan *plan, int64_t step);
// ceil(value * count), taking `value` as the decimal that was written: 1.1 x 50 is 55.
int64_t plan_scale_up(double value, int64_t count);
