// What a task optimizes and how it is judged. An objective stands between the body's forward and backward passes: it
// runs the head, as often as it needs to, and turns the logits into a loss and its gradient. It runs the head just
// as often on an empty batch, since other ranks may need this one's part of the weights.
#pragma once

#include "runtime/common/spec/arguments.h"
#include "runtime/model/layers/head.h"

typedef struct {
    int64_t examples, tokens, targets;
} ExampleCounts;

// What a job says about its objective.
typedef struct {
    const Arguments *args;
    int classes;
    const char *const *labels; // [classes]
} ObjectiveSettings;

// The sequences of a pair, in the order in which a batch has them.
enum { CHOSEN, REJECTED, PAIR };

// What is known of an example beside its tokens.
typedef struct {
    int class_index;
    int targets[PAIR];
    double reference[PAIR]; // each answer's log-probability, by the model as the job starts
} BatchExample;

// A micro-batch that has been through the body.
typedef struct {
    Pass pass;
    const ObjectiveSettings *settings;
    const BatchExample *examples;
    int count;
    float *scratch; // on the host, with room for a value for each target
} ObjectiveBatch;

// An objective adds up values of its own, over micro-batches and then over ranks. The first is the loss.
enum { OBJECTIVE_LOSS, MAX_STEP_SUMS = 4 };

// A step under way. Its loss is the sum of the two parts, so an objective adds to whichever spares it a transfer.
typedef struct {
    float scale;         // of the gradient
    double *device_loss; // one value
    double *sums;        // [MAX_STEP_SUMS] on the host
} ObjectiveStep;

typedef struct {
    const ObjectiveSettings *settings;
    const double *sums;
    ExampleCounts counts;
} ObjectiveTotals;

typedef struct {
    AddHead *add_head;
    bool compares_pairs; // with a reference. Dropout is then off, or the model would differ from itself

    // A loss is a sum of terms over this, which the plan knows beforehand: so micro-batches and ranks simply add.
    int64_t (*denominator)(ExampleCounts counts);
    // Adds the batch's terms to the step, and leaves their gradient for the body.
    bool (*train)(const ObjectiveBatch *batch, ObjectiveStep step, Error *error);
    // How many of the host's sums it uses, and what a step's record gains from them. Both are optional.
    int step_sums;
    void (*add_step_metrics)(cJSON *record, ObjectiveTotals totals);

    // How many sums an evaluation has, and how many results an example with so many targets.
    int64_t (*count_sums)(const ObjectiveSettings *settings);
    int (*count_results)(const ObjectiveSettings *settings, int targets);
    // Adds the batch to `sums`, and gives its examples' results. Both are on the host.
    bool (*evaluate)(const ObjectiveBatch *batch, double *sums, float *results, Error *error);
    // Adds the metrics of a whole evaluation to its record, by name.
    void (*add_metrics)(cJSON *record, ObjectiveTotals totals);
    // Appends the members of an example's line of predictions.
    void (*print_prediction)(Buffer *line, const ObjectiveSettings *settings, const double *results, int count);
} Objective;
