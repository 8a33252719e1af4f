// One of Lockstep's own workers on another host. It gets the same channel as on the server's, and whole messages are
// passed along, so that its death cannot leave half a line in the stream.
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "runtime/common/base/files.h"
#include "runtime/programs/agent/agent.h"
#include "runtime/programs/agent/tree.h"

// Never waits, so that a stopped worker cannot keep the agent from noticing that the server is gone.
static void pass_down(Agent *agent, int worker, Buffer *outbox) {
    for (cJSON *message; (message = agent_next(agent)); cJSON_Delete(message))
        channel_encode(outbox, message);
    ssize_t sent = outbox->length ? send(worker, outbox->data, outbox->length, MSG_NOSIGNAL) : 0;
    if (sent > 0)
        buffer_consume(outbox, (size_t)sent);
}

static ChannelStatus pass_up(Agent *agent, int worker, ChannelReader *inbox) {
    ChannelStatus status = channel_receive(inbox, worker);
    for (cJSON *message; channel_next(inbox, &message, &(Error){0}) && message;)
        agent_send(agent, message);
    return status;
}

static void relay(Agent *agent, int worker) {
    ChannelReader inbox = {0};
    Buffer outbox = {0};
    for (bool open = true; agent->child && !agent->lost; pass_down(agent, worker, &outbox))
        if (agent_wait(agent, open ? worker : -1))
            open = pass_up(agent, worker, &inbox) != CHANNEL_CLOSED;
    while (!agent->lost && pass_up(agent, worker, &inbox) == CHANNEL_DATA)
        continue;
    channel_reader_free(&inbox);
    buffer_free(&outbox);
}

bool agent_run_worker(Agent *agent, const char *program, Error *error) {
    Path path;
    int channel[2];
    if (!path_of_program(program, &path, error))
        return fail_within(error, ERROR_INTERNAL, "Lockstep was built or installed without this job's worker");
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, channel) != 0)
        return fail_errno(error, ERROR_INTERNAL, "cannot create a channel for %s", program);
    fcntl(channel[0], F_SETFL, O_NONBLOCK);
    agent->child = tree_start((const char *const[]){path.text, NULL}, agent->scribe.output, channel[1], error);
    bool started = agent->child;
    close(channel[1]);
    if (started)
        relay(agent, channel[0]);
    close(channel[0]);
    return started;
}
