// The jobs of a sweep: one for each choice of a value from every --sweep FIELD=VALUE,VALUE.
#pragma once

#include "runtime/common/base/json.h"
#include "server/cli/settings.h"

enum { GRID_MAX_JOBS = 256, GRID_MAX_AXES = 16 };

typedef struct {
    char *path;        // dotted
    const char *title; // its last part, unless another axis ends alike
    cJSON *values;     // an array of at least one
    cJSON *labels;     // the same as strings, much as they were typed
    bool is_shown;     // in names and tables, which are for what differs
} GridAxis;

// Start from {0}. The last axis changes fastest from job to job.
typedef struct {
    GridAxis axes[GRID_MAX_AXES];
    int axis_count, job_count;
} Grid;

bool grid_parse(const Words *given, Grid *grid, Error *error);
void grid_free(Grid *grid);

const char *grid_label(const Grid *grid, int job, int axis);
// Appends "learning_rate=1e-4 r=8".
void grid_describe(Buffer *out, const Grid *grid, int job);
// A copy of `base` with the job's values, its name, and `group` as its metadata.sweep. It has been found valid, as far
// as that does not depend on the server.
cJSON *grid_spec(const Grid *grid, int job, const cJSON *base, const char *group, Error *error);
