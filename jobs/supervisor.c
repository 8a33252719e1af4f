// The supervisor's loop. It holds the Jobs lock except while it polls. Children die with this thread.
#include <math.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "jobs/leftovers.h"
#include "jobs/run.h"
#include "runtime/common/base/clock.h"

// A longer gap between turns means that the server was stopped or starved, and is not held against any rank.
static const double LONGEST_TURN_SECONDS = 0.25;
enum { TICK_MS = 50, QUICK_TICK_MS = 5, SHORTEST_TICK_MS = 2 };

typedef struct {
    Run *run;
    int rank;
} Source;

// Arrays, kept in Buffers. The first element of each is for the wake-up descriptor.
typedef struct {
    Buffer descriptors, sources;
} Watchlist;

void supervisor_wake(Jobs *jobs) {
    eventfd_write(jobs->wake, 1);
}

static void watch(Watchlist *list, struct pollfd descriptor, Source source) {
    if (!buffer_reserve(&list->descriptors, sizeof descriptor) || !buffer_reserve(&list->sources, sizeof source))
        return; // the rank falls silent, and is handled as such
    buffer_append(&list->descriptors, &descriptor, sizeof descriptor);
    buffer_append(&list->sources, &source, sizeof source);
}

static void fill_watchlist(Jobs *jobs, Watchlist *list, bool listening) {
    buffer_clear(&list->descriptors);
    buffer_clear(&list->sources);
    watch(list, (struct pollfd){.fd = jobs->wake, .events = POLLIN}, (Source){0});
    for (Run *run = jobs->runs; listening && run; run = run->next)
        for (int rank = 0; rank < run->attempt.crew.size; rank++) {
            const Member *member = &run->attempt.crew.members[rank];
            short events = member->outbox.length ? POLLIN | POLLOUT : POLLIN;
            if (member->descriptor >= 0)
                watch(list, (struct pollfd){.fd = member->descriptor, .events = events}, (Source){run, rank});
        }
}

static int poll_timeout(Jobs *jobs) {
    int timeout = jobs->runs || dispatch_is_polling(jobs) ? TICK_MS : -1;
    for (const Run *run = jobs->runs; run; run = run->next)
        if (run->stage != RUN_WORKING && run->stage != RUN_STUCK)
            timeout = QUICK_TICK_MS; // exits are found by asking
    return timeout;
}

// Runs are freed only by this thread, so the list's are alive; but one may have been released meanwhile.
static void hear(Jobs *jobs, const Watchlist *list) {
    const struct pollfd *descriptors = (const struct pollfd *)list->descriptors.data;
    const Source *sources = (const Source *)list->sources.data;
    for (size_t i = 0; i < list->sources.length / sizeof *sources; i++) {
        eventfd_t wakes;
        if (!descriptors[i].revents)
            continue;
        if (!sources[i].run) {
            eventfd_read(jobs->wake, &wakes);
            continue;
        }
        member_flush(&sources[i].run->attempt.crew.members[sources[i].rank]);
        run_receive(jobs, sources[i].run, sources[i].rank);
    }
}

// Training that has begun is left to save (briefing.c asks it to) until the deadline. The rest can simply be redone.
static void wind_down(Jobs *jobs, Run *run) {
    Job *job = run->job;
    if (run->stage > RUN_WORKING)
        return;
    bool unsaved = run_has_unsaved_work(run);
    if (unsaved && clock_monotonic() < jobs->shutdown_deadline)
        return;
    run_release(jobs, run);
    if (unsaved)
        job_interrupt(jobs, job, "The job was interrupted: it could not save in the time that a shutdown allows.");
    else if (job_is_command(job))
        job_interrupt(jobs, job, "The program was ended with the server, to run again when that next starts.");
    else if (run->task == TASK_TRAIN)
        job_set_state(jobs, job, JOB_QUEUED, "The server stopped before the job had anything to save.");
}

// Not before its processes are gone, or they could leave more. A later run of the job sweeps for itself.
static void sweep_after(Jobs *jobs, const Run *ended) {
    for (const Run *run = jobs->runs; run; run = run->next)
        if (run->ticket.job == ended->ticket.job && run->job)
            return;
    leftovers_sweep(jobs, ended->job_id.text);
}

static void advance_runs(Jobs *jobs) {
    for (Run **link = &jobs->runs, *run; (run = *link);) {
        if (jobs->shutdown_deadline > 0)
            wind_down(jobs, run);
        if (run_advance(jobs, run) && !(jobs->shutdown_deadline > 0 && run->stage == RUN_STUCK)) {
            link = &run->next;
            continue;
        }
        jobs->gpus_released |= run->gpus;
        if (run->gpus)
            jobs->gpus_released_at = clock_monotonic();
        jobs->queue_changed = true;
        *link = run->next;
        sweep_after(jobs, run);
        run_free(run);
    }
}

static void *supervise(void *argument) {
    Jobs *jobs = argument;
    Watchlist list = {0};
    double last_turn = clock_monotonic();
    pthread_mutex_lock(&jobs->lock);
    while (jobs->runs || jobs->shutdown_deadline == 0) {
        bool listening = !journal_is_congested(&jobs->journal);
        int timeout = poll_timeout(jobs);
        fill_watchlist(jobs, &list, listening);
        pthread_mutex_unlock(&jobs->lock);
        // A fast job's reports are then read by the handful, instead of each costing a turn.
        if (clock_monotonic() - last_turn < SHORTEST_TICK_MS / 1e3)
            poll(NULL, 0, SHORTEST_TICK_MS);
        poll((struct pollfd *)list.descriptors.data, list.descriptors.length / sizeof(struct pollfd), timeout);
        pthread_mutex_lock(&jobs->lock);
        double turn = clock_monotonic();
        bool watching = listening || jobs->journal.trouble_since > 0;
        jobs->now += watching ? fmin(turn - last_turn, LONGEST_TURN_SECONDS) : 0;
        last_turn = turn;
        hear(jobs, &list);
        dispatch(jobs);
        advance_runs(jobs);
        if (jobs->queue_changed)
            supervisor_wake(jobs);
    }
    pthread_mutex_unlock(&jobs->lock);
    buffer_free(&list.descriptors);
    buffer_free(&list.sources);
    return NULL;
}

bool supervisor_start(Jobs *jobs, Error *error) {
    supervisor_wake(jobs);
    return jobs->supervising = thread_start(&jobs->supervisor, "supervisor", supervise, jobs, error);
}
