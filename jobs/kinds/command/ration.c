#include "jobs/kinds/command/ration.h"

#include "jobs/state/history.h"

static const struct {
    RecordKind record_kind;
    const char *name;
    int first_mib, kib_per_second;
} RULES[RATION_KINDS] = {
    [RATION_STEPS] = {RECORD_METRICS, "steps", 128, 16},
    [RATION_EVALUATIONS] = {RECORD_EVALUATION, "evaluations", 16, 1},
    [RATION_EVENTS] = {RECORD_EVENT, "notices and changes of the batch", 4, 1},
};

static bool has_room(const Rations *rations, RationKind kind) {
    double kib =
        1024. * RULES[kind].first_mib + RULES[kind].kib_per_second * (rations->run->site->now - rations->begun_at);
    return (double)rations->kinds[kind].spent_bytes < 1024 * kib;
}

static void store_waiting(Job *job, Ration *ration, RationKind kind) {
    ration->spent_bytes += (int64_t)job_add_record(job, RULES[kind].record_kind, ration->waiting_type, ration->waiting);
    cJSON_Delete(ration->waiting);
    ration->waiting = NULL;
}

static void tell_of_thinning(Job *job, RationKind kind) {
    Buffer text = {0};
    buffer_printf(&text,
                  "The program reports more %s than the limit of %d MiB and then %d KiB a second, so some are "
                  "left out.",
                  RULES[kind].name, RULES[kind].first_mib, RULES[kind].kib_per_second);
    if (kind == RATION_STEPS)
        buffer_append_text(&text, " The totals count them all.");
    job_warn(job, NULL, buffer_text(&text));
    buffer_free(&text);
}

void rations_offer(Rations *rations, RationKind kind, const char *type, cJSON *record) {
    Ration *ration = &rations->kinds[kind];
    job_require(rations->run->job, record);
    if (ration->waiting && !ration->told) {
        ration->told = true;
        tell_of_thinning(rations->run->job, kind);
    }
    cJSON_Delete(ration->waiting);
    ration->waiting = record;
    ration->waiting_type = type;
    rations_catch_up(rations, false);
}

void rations_offer_event(Rations *rations, const char *type, cJSON *data, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    rations_offer(rations, RATION_EVENTS, type, event_format(data, format, arguments));
    va_end(arguments);
}

void rations_catch_up(Rations *rations, bool all) {
    for (RationKind kind = 0; kind < RATION_KINDS; kind++)
        if (rations->kinds[kind].waiting && (all || has_room(rations, kind)))
            store_waiting(rations->run->job, &rations->kinds[kind], kind);
}

void rations_free(Rations *rations) {
    for (RationKind kind = 0; kind < RATION_KINDS; kind++)
        cJSON_Delete(rations->kinds[kind].waiting);
}
