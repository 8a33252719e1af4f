// The ranks of one attempt, their channels, and the processes that run them. A launcher decides how the two relate:
// here each rank is a child of its own, but one process (a cluster's launcher, say) may stand for many ranks.
#pragma once

#include "jobs/diagnosis.h"
#include "jobs/process.h"
#include "runtime/base/files.h"
#include "runtime/protocol/channel.h"

typedef struct {
    int descriptor; // of its channel: non-blocking, and -1 while there is none
    ChannelReader inbox;
    Buffer outbox;
    const Process *process; // the child whose end is the rank's end too
    int64_t pid;
    char host[64];
    int local_rank, local_world;
    off_t log_start; // where this attempt's output begins
    bool greeted, started, told_rendezvous, told_pause;
} Member;

typedef struct {
    int size, process_count;
    Member *members;    // [size]
    Vitals *vitals;     // [size]
    Process *processes; // [process_count], which is at most `size`
} Crew;

typedef struct {
    const char *program; // one of Lockstep's, by name
    Path log_folder;
    bool preparing; // writes prepare.log rather than rank-N.log
} LaunchOrder;

// Starts a new crew's processes and fills in its members. What it started before a failure is left in the crew.
typedef bool Launcher(Crew *crew, const LaunchOrder *order, Error *error);
bool launch_on_this_host(Crew *crew, const LaunchOrder *order, Error *error);

// The crew must be freed after a failure too.
bool crew_create(Crew *crew, int size, double now, Error *error);
void crew_free(Crew *crew);
void crew_kill(const Crew *crew);
// Whether every process has ended. Never waits.
bool crew_reap(Crew *crew);

// Queues the message, and frees it.
void member_send(Member *member, cJSON *message);
// Writes what the socket will take.
void member_flush(Member *member);
void member_hang_up(Member *member);

bool launch_log_path(const LaunchOrder *order, int rank, Path *path, Error *error);
// Appends the last lines that the rank wrote in this attempt.
void crew_log_tail(const Crew *crew, const LaunchOrder *order, int rank, Buffer *out);
