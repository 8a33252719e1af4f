#include "jobs/command/ration.h"

#include <stdarg.h>

static const struct {
    RecordKind record_kind;
    const char *name;
    int first_mib, kib_per_second;
} RULES[RATION_KINDS] = {
    [RATION_STEPS] = {RECORD_METRICS, "steps", 128, 16},
    [RATION_EVALUATIONS] = {RECORD_EVALUATION, "evaluations", 16, 1},
    [RATION_EVENTS] = {RECORD_EVENT, "notices and changes of the batch", 4, 1},
};

static bool has_room(const Jobs *jobs, const Rations *rations, RationKind kind) {
    double kib = 1024. * RULES[kind].first_mib + RULES[kind].kib_per_second * (jobs->now - rations->begun_at);
    return (double)rations->kinds[kind].spent_bytes < 1024 * kib;
}

static void store_waiting(Jobs *jobs, Job *job, Ration *ration, RationKind kind) {
    Buffer served = {0};
    job_add_record(jobs, job, RULES[kind].record_kind, ration->waiting_type, ration->waiting, &served);
    if (kind == RATION_EVALUATIONS)
        job_set(jobs, job, "last_evaluation", cJSON_Parse(buffer_text(&served)));
    ration->spent_bytes += (int64_t)served.length;
    buffer_free(&served);
    cJSON_Delete(ration->waiting);
    ration->waiting = NULL;
}

static void tell_of_thinning(Jobs *jobs, Job *job, RationKind kind) {
    Buffer text = {0};
    buffer_printf(&text,
                  "The program reports more %s than the limit of %d MiB and then %d KiB a second, so some are "
                  "left out.",
                  RULES[kind].name, RULES[kind].first_mib, RULES[kind].kib_per_second);
    if (kind == RATION_STEPS)
        buffer_append_text(&text, " The totals count them all.");
    job_warn(jobs, job, NULL, buffer_text(&text));
    buffer_free(&text);
}

void rations_offer(Jobs *jobs, Job *job, Rations *rations, RationKind kind, const char *type, cJSON *record) {
    Ration *ration = &rations->kinds[kind];
    jobs->journal.incomplete |= !record;
    if (ration->waiting && !ration->told) {
        ration->told = true;
        tell_of_thinning(jobs, job, kind);
    }
    cJSON_Delete(ration->waiting);
    ration->waiting = record;
    ration->waiting_type = type;
    rations_catch_up(jobs, job, rations, false);
}

void rations_offer_event(Jobs *jobs, Job *job, Rations *rations, const char *type, cJSON *data, const char *format,
                         ...) {
    va_list arguments;
    va_start(arguments, format);
    rations_offer(jobs, job, rations, RATION_EVENTS, type, job_format_event(data, format, arguments));
    va_end(arguments);
}

void rations_catch_up(Jobs *jobs, Job *job, Rations *rations, bool all) {
    for (RationKind kind = 0; kind < RATION_KINDS; kind++)
        if (rations->kinds[kind].waiting && (all || has_room(jobs, rations, kind)))
            store_waiting(jobs, job, &rations->kinds[kind], kind);
}

void rations_free(Rations *rations) {
    for (RationKind kind = 0; kind < RATION_KINDS; kind++)
        cJSON_Delete(rations->kinds[kind].waiting);
}
