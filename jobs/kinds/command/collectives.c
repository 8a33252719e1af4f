#include "jobs/kinds/command/collectives.h"

#include <string.h>

#include "jobs/kinds/command/program.h"
#include "jobs/run/reports.h"
#include "jobs/run/verdict.h"

static void blame_mismatch(Run *run, const Announcement *lower, const Announcement *higher) {
    Fault fault = fault_at(run->attempt.crew.vitals, higher->rank);
    error_set(&fault.error, ERROR_COLLECTIVE_MISMATCH,
              "entered %s but rank %d entered %s: the ranks' tensors must agree in shape and type", higher->description,
              lower->rank, lower->description);
    run_blame_observed(run, &fault, 0);
}

void program_take_collective(Run *run, int rank, const cJSON *report) {
    // Under a program's own launcher, one rank's reports are those of several processes, in any order.
    if (json_integer(report, "reporters", run->workers) != run->workers || run->stage > RUN_ENDING)
        return;
    Program *program = program_of(run);
    Announcement own = {.number = ++program->ranks[rank].collectives, .rank = rank};
    report_copy_text(own.description, sizeof own.description, report, "description", "");
    Announcement *first = &program->announcements[own.number % REMEMBERED_COLLECTIVES];
    if (first->number < own.number)
        *first = own;
    else if (first->number == own.number && strcmp(first->description, own.description) != 0)
        blame_mismatch(run, first->rank < rank ? first : &own, first->rank < rank ? &own : first);
}

bool program_awaits_collective(const Run *run, int rank) {
    const ProgramRank *ranks = program_of(run)->ranks;
    for (int other = 0; other < run->workers; other++)
        if (ranks[other].collectives < ranks[rank].collectives)
            return true;
    return false;
}
