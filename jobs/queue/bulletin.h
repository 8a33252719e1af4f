// What readers see that is not in the database: the queue, what running jobs are doing, devices, and counters.
// Thread-safe; its lock is held only for moments. Only holders of the ledger's lock change the lanes, so they may read
// them.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "jobs/common/terms.h"
#include "jobs/queue/schedule.h"

typedef struct {
    Ticket *tickets; // in order
    size_t count, capacity;
} Queue;

// The members that a job with processes adds to its JSON.
typedef struct Activity {
    struct Activity *next;
    int64_t job;
    Buffer members;
} Activity;

typedef struct {
    pthread_mutex_t lock;
    Queue lanes[LANE_COUNT];
    Activity *activities;
    Fleet fleet;
    cJSON *devices;
    const char *hold; // a literal that says why nothing starts, or NULL
    JobStatistics statistics;
    atomic_bool devices_asked_for;
} Bulletin;

void bulletin_free(Bulletin *bulletin);

// Adding a job twice changes nothing.
bool bulletin_enqueue(Bulletin *bulletin, Lane lane, const Ticket *ticket);
void bulletin_withdraw(Bulletin *bulletin, const Ticket *ticket);
// Moves the tickets that `fleet` sends to the CPU out of the GPU lane.
bool bulletin_reroute(Bulletin *bulletin, const Fleet *fleet);

// Shows `members`, leaving the previous text in its place to be reused. The activity must be hidden before it is freed.
void bulletin_show(Bulletin *bulletin, Activity *activity, Buffer *members);
void bulletin_hide(Bulletin *bulletin, Activity *activity);
// Takes ownership of `devices`.
void bulletin_set_devices(Bulletin *bulletin, const Fleet *fleet, cJSON *devices, const char *hold);
// Adds to every counter.
void bulletin_count(Bulletin *bulletin, const JobStatistics *change);

JobStatistics bulletin_statistics(Bulletin *bulletin);
// A copy, for the caller to free.
cJSON *bulletin_devices(Bulletin *bulletin);

// Appends a job's live members, each after a comma. `state` and `exporting` are as committed.
void bulletin_print(Bulletin *bulletin, const Ticket *ticket, JobState state, bool exporting, Buffer *out);
