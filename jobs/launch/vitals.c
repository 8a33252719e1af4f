#include "jobs/launch/vitals.h"

#include <stdio.h>
#include <string.h>

#include "runtime/common/base/utf8.h"

void report_copy_text(char *text, size_t size, const cJSON *report, const char *key, const char *fallback) {
    snprintf(text, size, "%s", json_string(report, key, fallback));
    utf8_repair(text, strlen(text));
}

bool member_take_hello(Crew *crew, int rank, const cJSON *hello, double now, Error *error) {
    int64_t version = json_integer(hello, "protocol", 0);
    if (version != PROTOCOL_VERSION)
        return fail(error, ERROR_INTERNAL, "it speaks version %lld and the server version %d: restart the server",
                    (long long)version, PROTOCOL_VERSION);
    Member *member = &crew->members[rank];
    member->greeted = true;
    member->pid = json_integer(hello, "pid", member->pid);
    if (json_get(hello, "host") && !member->joined) // or it has the name that the cluster knows it by
        report_copy_text(member->host, sizeof member->host, hello, "host", "");
    crew->vitals[rank].advanced_at = now;
    return true;
}

void vitals_take_pulse(Vitals *vitals, const cJSON *pulse, double now) {
    const cJSON *progress = json_get(pulse, "progress"), *collective = json_get(pulse, "collective");
    int64_t work = json_integer(pulse, "work", vitals->work);
    if (work != vitals->work)
        vitals->advanced_at = now;
    vitals->work = work;
    vitals->waiting = json_bool(pulse, "waiting", false);
    if (vitals->waiting)
        vitals->waited_at = now;
    report_copy_text(vitals->phase, sizeof vitals->phase, pulse, "phase", "");
    vitals->step = json_integer(pulse, "step", 0);
    vitals->progress.done = json_integer(progress, "done", 0);
    vitals->progress.total = json_integer(progress, "total", 0);
    report_copy_text(vitals->progress.unit, sizeof vitals->progress.unit, progress, "unit", "");
    vitals->collective.sequence = json_integer(collective, "sequence", 0);
    vitals->collective.bytes = json_integer(collective, "bytes", 0);
    vitals->collective.history = json_integer(collective, "history", 0);
    report_copy_text(vitals->collective.operation, sizeof vitals->collective.operation, collective, "operation", "");
}
