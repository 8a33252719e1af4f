// The numbers that a program reports with a step under names of its own, such as rewards/margins.
#pragma once

#include "jobs/state/job.h"

enum { MAX_OWN_METRICS = 64, MAX_METRIC_NAME_BYTES = 64 };

typedef enum { METRIC_NAME_ODD, METRIC_NAME_OURS, METRIC_NAME_SURPLUS, METRIC_NAME_FAULTS } MetricNameFault;

// Those of one attempt, in the order of their first report. Start from {0}.
typedef struct {
    char names[MAX_OWN_METRICS][MAX_METRIC_NAME_BYTES + 1];
    int count;
    bool told[METRIC_NAME_FAULTS];
} MetricNames;

// What the ranks gave for one step, by the index of its name.
typedef struct {
    double sums[MAX_OWN_METRICS];
    int counts[MAX_OWN_METRICS];
} OwnMetrics;

// Those of a `step` report, which the caller frees, or NULL if it has none. The job is warned of names left out.
OwnMetrics *own_metrics_read(MetricNames *names, Job *job, const cJSON *report);
// Frees `more`. Either may be NULL.
void own_metrics_merge(OwnMetrics **metrics, OwnMetrics *more);
// Adds their means to a metrics record that has all of our members.
void own_metrics_write(MetricNames *names, Job *job, const OwnMetrics *metrics, cJSON *record);
