// The ranks of one attempt, their channels, and the processes that run them. On this host each rank is a child of
// its own. On a cluster one process, the launcher, stands for them all.
#pragma once

#include "jobs/launch/diagnosis.h"
#include "jobs/launch/gate.h"
#include "jobs/launch/process.h"
#include "runtime/common/base/files.h"
#include "runtime/common/logs/writer.h"
#include "runtime/common/protocol/channel.h"

// However short the stall limit, a program gets the first to load and say hello. One that is killed gets the second to
// go.
enum { CREW_LOAD_SECONDS = 10, CREW_REAP_SECONDS = 3 };

typedef struct {
    int descriptor; // of its channel: non-blocking, and -1 while there is none
    ChannelReader inbox;
    Buffer outbox;
    const Process *process; // the child whose end is the rank's end too
    int64_t pid;
    char host[64];
    int node, local_rank, local_world;
    int cores;         // of its host, if that is another
    double contact_at; // when anything last came through its channel
    LogWriter *output; // of a child: an agent keeps its program's output itself
    int64_t log_start; // the offset at which this attempt's output begins
    bool joined, greeted, started, told_rendezvous, told_pause;
} Member;

typedef struct {
    int size, process_count;
    Member *members;    // [size]
    Vitals *vitals;     // [size]
    Process *processes; // [process_count], which is at most `size`
    Gate *gate;         // until all ranks have joined from the cluster's hosts
    bool launcher_dismissed;
} Crew;

typedef struct {
    const char *program; // one of Lockstep's, by name
    Path log_folder;
    const char *log_name; // of a lone process, in place of rank-N.log; or NULL
    ProcessKind kind;
} LaunchOrder;

// The crew must be freed after a failure too.
bool crew_create(Crew *crew, int size, double now, Error *error);
void crew_free(Crew *crew);
void crew_close_gate(Crew *crew);
// Ends the ranks. Their last messages can still be read.
void crew_kill(Crew *crew);
// A launcher should exit by itself after that. One that has not, `seconds` later, is terminated and at last killed.
void crew_insist(Crew *crew, double seconds);
// Whether every process has ended. Copies what they have printed to their logs, and never waits for them.
bool crew_reap(Crew *crew);

// Queues the message, and frees it.
void member_send(Member *member, cJSON *message);
// The same for one that channel_encode has written, which stays the caller's.
void member_send_encoded(Member *member, const Buffer *message);
// Writes what the socket will take.
void member_flush(Member *member);
void member_hang_up(Member *member);

enum { LOG_OF_LAUNCHER = -2 };

bool launch_log_path(const LaunchOrder *order, int rank, Path *path, Error *error);
// Notes that what the rank's log holds so far is of earlier attempts.
void member_mark_log(Member *member, const char *log);
// Appends the last lines that the rank wrote in this attempt.
void crew_log_tail(const Crew *crew, const LaunchOrder *order, int rank, Buffer *out);
