#include "jobs/supervise/advance.h"

#include "jobs/launch/local.h"
#include "jobs/run/briefing.h"
#include "jobs/run/reports.h"
#include "jobs/run/show.h"
#include "jobs/run/verdict.h"
#include "jobs/store/leftovers.h"
#include "jobs/supervise/hosts.h"
#include "jobs/supervise/outcome.h"
#include "runtime/common/base/log.h"

// A process that is gone has left at most a socket's buffer; its children could write on for ever.
enum { MAX_LAST_READS = 64 };

static void launch(Run *run) {
    Job *job = run->job;
    Journal *journal = &job->ledger->journal;
    run->stage = RUN_WORKING;
    if (run->kind->trains) {
        job->status.attempt = ++job->notes.launches;
        job_touch(job);
    }
    if (!job->status.plan) // so this launch may be the one that creates the job's folder
        journal_after(journal, journal_sync_folder, sql_text(""));
    // The ranks begin once this is done, and once the database agrees with the checkpoints that they are offered.
    leftovers_sweep(journal, job->id.text);
    run->attempt.batch = journal_touch(journal);
    journal_hurry(journal);
    Crew *crew = &run->attempt.crew;
    Error error;
    if (!crew_create(crew, run->workers, run->site->now, &error) ||
        (run->kind->begin && !run->kind->begin(run, &error)) ||
        !(run->nodes ? hosts_launch(run, &error) : launch_on_this_host(crew, &run->order, &error)))
        run_blame_server(run, &error);
}

static void read_last_words(Run *run, int rank) {
    for (int reads = 0; reads < MAX_LAST_READS && run_receive(run, rank);)
        reads++;
    member_hang_up(&run->attempt.crew.members[rank]);
}

static void check_deaths(Run *run) {
    Crew *crew = &run->attempt.crew;
    for (int rank = 0; rank < crew->size; rank++) {
        const Process *process = crew->members[rank].process;
        if (!process || process->pid)
            continue;
        read_last_words(run, rank);
        if (crew->vitals[rank].finished)
            continue;
        Fault fault = run_describe_death(run, rank, process);
        run_blame_observed(run, &fault, 0);
    }
}

static void check_pulses(Run *run) {
    Crew *crew = &run->attempt.crew;
    if (run_is_held_back(run))
        for (int rank = 0; rank < crew->size; rank++)
            crew->vitals[rank].heard_at = crew->vitals[rank].advanced_at = run->site->now;
    run->kind->watch(run);
}

static void check_store(Run *run) {
    const Error *failure = journal_lasting_failure(&run->site->ledger->journal);
    if (failure && run->stage == RUN_WORKING)
        run_blame_server(run, failure);
}

// Each stage may lead straight into the next.
bool run_advance(Run *run) {
    Crew *crew = &run->attempt.crew;
    if (run->stage == RUN_WAITING && run->site->now >= run->deadline)
        launch(run);
    bool gone = crew_reap(crew);
    if (run->stage == RUN_WORKING || run->stage == RUN_ENDING) {
        check_deaths(run);
        if (run->nodes)
            hosts_watch(run);
        check_pulses(run);
        check_store(run);
        run_brief(run);
        run_show(run);
    }
    if (run->stage == RUN_ENDING && (gone || run->site->now >= run->deadline) && !hosts_in_doubt(run))
        run_kill(run, RUN_KILLED);
    if (run->stage >= RUN_KILLED)
        crew_insist(crew, run->site->now - run->attempt.killed_at);
    if (run->stage == RUN_KILLED && (gone || run->site->now >= run->deadline)) {
        for (int rank = 0; rank < crew->size; rank++)
            read_last_words(run, rank);
        run_conclude(run);
    }
    if (run->stage == RUN_RELEASED && !gone && run->site->now >= run->deadline) {
        log_line("a worker of %s has not ended although it was killed", run->job_id.text);
        run->stage = RUN_STUCK;
        run->site->ledger->queue_changed = true;
    }
    return run->stage < RUN_RELEASED || !gone;
}
