#include "jobs/kinds/command/own_metrics.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "jobs/state/history.h"
#include "runtime/common/base/utf8.h"
#include "runtime/common/spec/fields.h"

static const char *const REPORT_MEMBERS[] = {"type",      "step",          "epoch",     "examples",
                                             "tokens",    "target_tokens", "loss",      "weight",
                                             "grad_norm", "learning_rate", "reporters", NULL};
// A record gets these as it is stored.
static const char *const ENVELOPE[] = {"id", "type", "attempt", "time", NULL};
static const char *const NOT_FINITE[] = {"nan", "inf", "-inf", "NaN", "Infinity", "-Infinity", NULL};

static void leave_out(MetricNames *names, Job *job, MetricNameFault fault, const char *name) {
    static const char *const CAUSES[] = {
        [METRIC_NAME_ODD] = "a name must be 1 to 64 bytes of printable text",
        [METRIC_NAME_OURS] = "a metrics record has a member of that name already",
        [METRIC_NAME_SURPLUS] = "a program may have 64 of its own",
    };
    if (names->told[fault])
        return;
    names->told[fault] = true;
    char message[256];
    snprintf(message, sizeof message, "The metric \"%.80s\" is left out, as others like it will be: %s.", name,
             CAUSES[fault]);
    utf8_make_printable(message);
    job_warn(job, NULL, message);
}

// -1 for a name that is left out.
static int index_of(MetricNames *names, Job *job, const char *name) {
    for (int index = 0; index < names->count; index++)
        if (strcmp(names->names[index], name) == 0)
            return index;
    char fitted[sizeof *names->names];
    snprintf(fitted, sizeof fitted, "%s", name);
    utf8_make_printable(fitted);
    bool odd = !*name || strcmp(fitted, name) != 0;
    if (odd || names->count == MAX_OWN_METRICS) {
        leave_out(names, job, odd ? METRIC_NAME_ODD : METRIC_NAME_SURPLUS, name);
        return -1;
    }
    memcpy(names->names[names->count], fitted, sizeof fitted);
    return names->count++;
}

static void read_member(MetricNames *names, Job *job, const cJSON *member, OwnMetrics **metrics) {
    if (!cJSON_IsNumber(member) && choice_index(NOT_FINITE, cJSON_GetStringValue(member)) < 0)
        return;
    int index = index_of(names, job, member->string);
    if (index < 0)
        return;
    if (!*metrics)
        *metrics = calloc(1, sizeof **metrics);
    job_require(job, *metrics);
    if (!*metrics)
        return;
    (*metrics)->sums[index] = cJSON_IsNumber(member) ? member->valuedouble : NAN;
    (*metrics)->counts[index] = 1;
}

OwnMetrics *own_metrics_read(MetricNames *names, Job *job, const cJSON *report) {
    OwnMetrics *metrics = NULL;
    const cJSON *member, *nested = json_get(report, "metrics");
    cJSON_ArrayForEach(member, report) {
        if (choice_index(REPORT_MEMBERS, member->string) < 0)
            read_member(names, job, member, &metrics);
    }
    if (!cJSON_IsObject(nested))
        return metrics;
    cJSON_ArrayForEach(member, nested) {
        read_member(names, job, member, &metrics);
    }
    return metrics;
}

void own_metrics_merge(OwnMetrics **metrics, OwnMetrics *more) {
    if (!*metrics) {
        *metrics = more;
        return;
    }
    for (int index = 0; more && index < MAX_OWN_METRICS; index++) {
        (*metrics)->sums[index] += more->sums[index];
        (*metrics)->counts[index] += more->counts[index];
    }
    free(more);
}

void own_metrics_write(MetricNames *names, Job *job, const OwnMetrics *metrics, cJSON *record) {
    for (int index = 0; metrics && index < names->count; index++) {
        const char *name = names->names[index];
        if (!metrics->counts[index])
            continue;
        if (choice_index(ENVELOPE, name) >= 0 || cJSON_GetObjectItemCaseSensitive(record, name))
            leave_out(names, job, METRIC_NAME_OURS, name);
        else
            cJSON_AddNumberToObject(record, name, metrics->sums[index] / metrics->counts[index]);
    }
}
