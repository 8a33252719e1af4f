// lockstep-agent stands between the supervisor and a rank that is not the supervisor's own child: a user's program, or
// a worker on another host. It tells how that process ended, and ends all that it started when the channel closes.
// Only its scribe has a thread of its own. docs/protocol.md has its messages.
#pragma once

#include <sys/types.h>

#include "runtime/common/protocol/channel.h"
#include "runtime/programs/agent/scribe.h"

typedef struct {
    int server; // the channel, which blocks
    ChannelReader inbox;
    bool remote;     // a cluster's launcher started it
    bool lost;       // the channel has closed or failed
    int child_exits; // a signalfd
    pid_t child;     // 0 once it has ended, as `status` tells
    int status;
    double beat_at;
    Scribe scribe;
} Agent;

// Takes ownership of the message.
void agent_send(Agent *agent, cJSON *message);
// The next message that has already arrived, or NULL.
cJSON *agent_next(Agent *agent);
// Waits for a message of that type, passing over others. NULL once the server is lost.
cJSON *agent_await(Agent *agent, const char *type);
// Waits a moment for the server, the child's end, or `other`, and returns whether `other` can be read.
bool agent_wait(Agent *agent, int other);

// Connects to the supervisor that the ticket names, and returns its `welcome`.
cJSON *agent_join(Agent *agent, const char *ticket_path, Error *error);

// Each returns once the child has ended or the server is lost, and fails only if the child could not be started.
bool agent_run_command(Agent *agent, Error *error);
bool agent_run_worker(Agent *agent, const char *program, Error *error);
