#include "jobs/run/show.h"

#include <math.h>

static void print_phase(Buffer *out, const Vitals *vitals) {
    json_print_text_member(out, "phase", vitals->phase);
    if (!vitals->progress.unit[0]) {
        buffer_append_text(out, ",\"phase_progress\":null");
        return;
    }
    buffer_printf(out, ",\"phase_progress\":{\"done\":%lld,\"total\":", (long long)vitals->progress.done);
    json_print_number(out, vitals->progress.total > 0 ? (double)vitals->progress.total : NAN);
    json_print_text_member(out, "unit", vitals->progress.unit);
    buffer_append_text(out, "}");
}

static void print_waiting(Buffer *out, const Crew *crew, int rank, double now) {
    const Vitals *vitals = &crew->vitals[rank];
    buffer_printf(out, ",\"waiting\":%s,\"waiting_for\":[", rank_is_waiting(vitals, now) ? "true" : "false");
    for (int other = 0, listed = 0; other < crew->size; other++)
        if (rank_waits_for(crew->vitals, crew->size, rank, other, now))
            buffer_printf(out, "%s%d", listed++ ? "," : "", other);
    if (!vitals->collective.sequence) {
        buffer_append_text(out, "],\"collective\":null");
        return;
    }
    buffer_printf(out, "],\"collective\":{\"sequence\":%lld", (long long)vitals->collective.sequence);
    json_print_text_member(out, "operation", vitals->collective.operation);
    buffer_printf(out, ",\"bytes\":%lld}", (long long)vitals->collective.bytes);
}

static void print_rank(Buffer *out, const Run *run, int rank, double now) {
    const Crew *crew = &run->attempt.crew;
    const Member *member = &crew->members[rank];
    buffer_printf(out, "%s{\"rank\":%d,\"pid\":", rank ? "," : "", rank);
    json_print_number(out, member->pid ? (double)member->pid : NAN);
    json_print_text_member(out, "host", member->host);
    if (run->on_gpus)
        buffer_printf(out, ",\"device\":\"cuda:%d\"", run_first_gpu(run, rank));
    else
        json_print_text_member(out, "device", "cpu");
    print_phase(out, &crew->vitals[rank]);
    buffer_printf(out, ",\"step\":%lld,\"idle_seconds\":%.1f", (long long)crew->vitals[rank].step,
                  now - crew->vitals[rank].advanced_at);
    print_waiting(out, crew, rank, now);
    buffer_append_text(out, "}");
}

void run_show(Run *run) {
    const Crew *crew = &run->attempt.crew;
    if (run->stage != RUN_WORKING) {
        bulletin_hide(&run->site->ledger->bulletin, &run->activity);
        return;
    }
    Buffer members = {0};
    print_phase(&members, &crew->vitals[0]);
    buffer_append_text(&members, ",\"ranks\":[");
    for (int rank = 0; run->kind->trains && rank < crew->size; rank++)
        print_rank(&members, run, rank, run->site->now);
    buffer_append_text(&members, "]");
    bulletin_show(&run->site->ledger->bulletin, &run->activity, &members);
    buffer_free(&members);
}
