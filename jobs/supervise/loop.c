#include "jobs/supervise/loop.h"

#include <math.h>
#include <poll.h>

#include "jobs/run/reports.h"
#include "jobs/store/leftovers.h"
#include "jobs/supervise/advance.h"
#include "jobs/supervise/dispatch.h"
#include "jobs/supervise/lending.h"
#include "jobs/supervise/outcome.h"
#include "runtime/common/base/clock.h"

// A longer gap between turns means that the server was stopped or starved, and is not held against any rank.
static const double LONGEST_TURN_SECONDS = 0.25;
enum { TICK_MS = 50, QUICK_TICK_MS = 5, SHORTEST_TICK_MS = 2 };

// A rank of a run, or a guest.
typedef struct {
    Member *member;
    Run *run;
    int rank;
    Guest *guest;
} Sender;

// Arrays, kept in Buffers. The first element of each is for the wake-up descriptor.
typedef struct {
    Buffer descriptors, senders;
} Watchlist;

static void watch(Watchlist *list, struct pollfd descriptor, Sender sender) {
    if (!buffer_reserve(&list->descriptors, sizeof descriptor) || !buffer_reserve(&list->senders, sizeof sender))
        return; // the rank falls silent, and is handled as such
    buffer_append(&list->descriptors, &descriptor, sizeof descriptor);
    buffer_append(&list->senders, &sender, sizeof sender);
}

static void watch_member(Watchlist *list, Sender sender) {
    const Member *member = sender.member;
    short events = member->outbox.length ? POLLIN | POLLOUT : POLLIN;
    if (member->descriptor >= 0)
        watch(list, (struct pollfd){.fd = member->descriptor, .events = events}, sender);
}

static void fill_watchlist(const Devices *devices, Watchlist *list, bool listening) {
    buffer_clear(&list->descriptors);
    buffer_clear(&list->senders);
    watch(list, (struct pollfd){.fd = devices->ledger->wake, .events = POLLIN}, (Sender){0});
    for (Run *run = devices->runs; listening && run; run = run->next)
        for (int rank = 0; rank < run->attempt.crew.size; rank++)
            watch_member(list, (Sender){&run->attempt.crew.members[rank], .run = run, .rank = rank});
    for (Guest *guest = devices->guests; guest; guest = guest->next)
        if (guest_is_present(guest))
            watch_member(list, (Sender){guest->crew.members, .guest = guest});
}

static int poll_timeout(const Devices *devices) {
    int timeout = devices->runs || devices->guests || dispatch_is_polling(devices) ? TICK_MS : -1;
    for (const Run *run = devices->runs; run; run = run->next)
        if (run->stage != RUN_WORKING && run->stage != RUN_STUCK)
            timeout = QUICK_TICK_MS; // exits are found by asking
    for (const Guest *guest = devices->guests; guest; guest = guest->next)
        if (guest->stage == GUEST_LEAVING)
            timeout = QUICK_TICK_MS;
    return timeout;
}

// Runs and guests are freed only by this thread, so the list's are alive; but one may have been released meanwhile.
static void hear(const Ledger *ledger, const Watchlist *list) {
    const struct pollfd *descriptors = (const struct pollfd *)list->descriptors.data;
    const Sender *senders = (const Sender *)list->senders.data;
    for (size_t i = 0; i < list->senders.length / sizeof *senders; i++) {
        eventfd_t wakes;
        if (!descriptors[i].revents)
            continue;
        if (!senders[i].member) {
            eventfd_read(ledger->wake, &wakes);
            continue;
        }
        member_flush(senders[i].member);
        if (senders[i].run)
            run_receive(senders[i].run, senders[i].rank);
        else
            guest_receive(senders[i].guest);
    }
}

// Not before its processes are gone, or they could leave more. A later run of the job sweeps for itself.
static void sweep_after(const Devices *devices, const Run *ended) {
    for (const Run *run = devices->runs; run; run = run->next)
        if (run->ticket.job == ended->ticket.job && run->job)
            return;
    leftovers_sweep(&devices->ledger->journal, ended->job_id.text);
}

static void advance_runs(Devices *devices) {
    bool shutting_down = devices->site->shutdown_deadline > 0;
    for (Run **link = &devices->runs, *run; (run = *link);) {
        if (shutting_down)
            run_wind_down(run);
        if (run_advance(run) && !(shutting_down && run->stage == RUN_STUCK)) {
            link = &run->next;
            continue;
        }
        *link = run->next;
        devices_take_back(devices, run->gpus);
        sweep_after(devices, run);
        run_free(run);
    }
}

void supervise(Devices *devices) {
    Ledger *ledger = devices->ledger;
    Site *site = devices->site;
    Watchlist list = {0};
    double last_turn = clock_monotonic();
    pthread_mutex_lock(&ledger->lock);
    while (devices->runs || devices->guests || site->shutdown_deadline == 0) {
        bool listening = !journal_is_congested(&ledger->journal);
        int timeout = poll_timeout(devices);
        fill_watchlist(devices, &list, listening);
        pthread_mutex_unlock(&ledger->lock);
        // A fast job's reports are then read by the handful, instead of each costing a turn.
        if (clock_monotonic() - last_turn < SHORTEST_TICK_MS / 1e3)
            poll(NULL, 0, SHORTEST_TICK_MS);
        poll((struct pollfd *)list.descriptors.data, list.descriptors.length / sizeof(struct pollfd), timeout);
        pthread_mutex_lock(&ledger->lock);
        double turn = clock_monotonic();
        bool watching = listening || ledger->journal.trouble_since > 0;
        site->now += watching ? fmin(turn - last_turn, LONGEST_TURN_SECONDS) : 0;
        last_turn = turn;
        hear(ledger, &list);
        dispatch(devices);
        advance_runs(devices);
        lending_advance(devices);
        if (ledger->queue_changed)
            ledger_wake_supervisor(ledger);
    }
    pthread_mutex_unlock(&ledger->lock);
    buffer_free(&list.descriptors);
    buffer_free(&list.senders);
}
