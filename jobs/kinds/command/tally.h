// Sums the reports that a program's ranks make of each step. It has no side effects: the caller takes finished steps.
#pragma once

#include "jobs/kinds/command/own_metrics.h"
#include "jobs/state/status.h"

// NaN stands for what no rank reported. Counts are whole, and exact up to JSON_MAX_INTEGER.
typedef struct {
    int64_t step;
    int64_t reports, reporters; // how many have come, and how many the program said would (or 0)
    double counts[COUNT_KINDS];
    bool unknown[COUNT_KINDS]; // a rank could not tell, so the count is NaN whatever the others say
    double weighted_loss, weight;
    double epoch, learning_rate, grad_norm;
    OwnMetrics *own_metrics; // or NULL; whoever holds the StepSum frees them
} StepSum;

// Start from {0}.
typedef struct {
    Buffer open; // StepSums, in order of step
} Tally;

StepSum step_sum_of(const cJSON *report);
// NaN counts as nothing, unless both are.
double count_add(double a, double b);

// Takes the report's own metrics, even on failure.
bool tally_add(Tally *tally, const StepSum *report);
// Takes out the earliest step if it is finished: it or a later one has all the reports that were announced, or none
// were and no rank has yet to reach it, which is so for steps up to `passed`. Too many open steps finish it too.
bool tally_take(Tally *tally, int64_t passed, StepSum *sum);
void tally_free(Tally *tally);
