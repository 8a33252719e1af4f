// What a task optimizes and how it is judged. An objective stands between the body's forward and backward passes: it
// runs the head, as often as it needs to, and turns the logits into a loss and its gradient. It runs the head just
// as often on an empty batch, since other ranks may need this one's part of the weights.
#pragma once

#include "runtime/common/base/json.h"
#include "runtime/model/layers/head.h"

typedef struct {
    int64_t examples, tokens, targets;
} ExampleCounts;

// What an evaluation adds up, over micro-batches and then over ranks. The first is the loss.
enum { OBJECTIVE_LOSS, MAX_OBJECTIVE_SUMS = 2 };

typedef struct {
    AddHead *add_head;

    // A loss is a sum of terms over this, which the plan knows beforehand: so micro-batches and ranks simply add.
    int64_t (*denominator)(ExampleCounts counts);
    // Adds the batch's terms to `*loss`, on the device, and leaves `scale` times their gradient for the body.
    void (*train)(const Pass *pass, float scale, double *loss);

    // Adds the batch to `sums`, and gives a result for each of its targets. Both are on the host.
    bool (*evaluate)(const Pass *pass, double *sums, float *results, Error *error);
    // Adds the metrics of a whole evaluation to its record, by name.
    void (*add_metrics)(cJSON *record, const double *sums, ExampleCounts counts);
    // A value that orders evaluations as `metric_for_best_model` does.
    double (*rank_by)(const char *metric, const double *sums, ExampleCounts counts);
    // Appends the members of an example's line of predictions, from the results of its targets.
    void (*print_prediction)(Buffer *line, const double *results, int targets);
} Objective;
