#include "runtime/train/plan.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/random.h"

int64_t plan_scale_up(double value, int64_t count) {
    if (!(value > 0) || count == 0)
        return 0;
    if (value * (double)count >= JSON_MAX_INTEGER)
        return JSON_MAX_INTEGER;
    // The shortest decimal that reads back as `value`, as digits x 10^exponent.
    char text[32];
    for (int decimals = 0; decimals <= 16; decimals++) {
        snprintf(text, sizeof text, "%.*e", decimals, value);
        if (strtod(text, NULL) == value)
            break;
    }
    unsigned __int128 product = 0;
    const char *c = text;
    long exponent = 1;
    for (; *c != 'e'; c++)
        if (isdigit((unsigned char)*c)) {
            product = product * 10 + (unsigned)(*c - '0');
            exponent--;
        }
    product *= (uint64_t)count;
    for (exponent += strtol(c + 1, NULL, 10); exponent != 0; exponent += exponent < 0 ? 1 : -1)
        product = exponent < 0 ? (product + 9) / 10 : product * 10;
    return (int64_t)product;
}

bool plan_make(const Arguments *args, int64_t examples, Plan *plan, Error *error) {
    int64_t batch_size = max_i64(1, args->effective_batch_size);
    *plan = (Plan){.examples = examples,
                   .batch_size = batch_size,
                   .seed = (uint64_t)(args->has.data_seed ? args->data_seed : args->seed),
                   .shuffle = args->shuffle};
    if (!args->do_train)
        return true;
    if (examples == 0)
        return fail_field(error, ERROR_BAD_DATASET, "train_dataset", "the training dataset has no examples");
    plan->examples_per_epoch = examples - (args->dataloader_drop_last ? examples % batch_size : 0);
    if (plan->examples_per_epoch == 0)
        return fail_field(
            error, ERROR_BAD_DATASET, "args.dataloader_drop_last",
            "dataloader_drop_last leaves no step: %lld examples are fewer than the effective batch of %lld",
            (long long)examples, (long long)batch_size);
    plan->steps_per_epoch = divide_up(plan->examples_per_epoch, batch_size);
    plan->total_steps =
        args->max_steps > 0 ? args->max_steps : plan_scale_up(args->num_train_epochs, plan->steps_per_epoch);
    return true;
}

// How many of the epoch's examples come before the step.
static int64_t step_start(const Plan *plan, int64_t step) {
    return (step - 1) % plan->steps_per_epoch * plan->batch_size;
}

static int64_t finished_epochs(const Plan *plan, int64_t step) {
    return (step - 1) / plan->steps_per_epoch;
}

int64_t plan_step_size(const Plan *plan, int64_t step) {
    return min_i64(plan->batch_size, plan->examples_per_epoch - step_start(plan, step));
}

int64_t plan_example(const Plan *plan, int64_t step, int64_t slot) {
    int64_t place = step_start(plan, step) + slot;
    if (!plan->shuffle)
        return place;
    uint64_t key = random_derive(random_derive(plan->seed, RANDOM_SHUFFLE), (uint64_t)finished_epochs(plan, step));
    return random_permute(key, place, plan->examples);
}

double plan_epoch(const Plan *plan, int64_t step) {
    if (step == 0)
        return 0;
    int64_t seen = step_start(plan, step) + plan_step_size(plan, step);
    return (double)finished_epochs(plan, step) + (double)seen / (double)plan->examples_per_epoch;
}
