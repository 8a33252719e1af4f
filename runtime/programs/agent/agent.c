#include "runtime/programs/agent/agent.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/common/base/clock.h"

enum { BEAT_INTERVAL_MS = 200 };

void agent_send(Agent *agent, cJSON *message) {
    Buffer line = {0};
    channel_encode(&line, message);
    agent->lost |= !message || line.failed;
    for (size_t done = 0; !agent->lost && done < line.length;) {
        ssize_t size = send(agent->server, line.data + done, line.length - done, MSG_NOSIGNAL);
        done += size > 0 ? (size_t)size : 0;
        agent->lost = size < 0 && errno != EINTR;
    }
    buffer_free(&line);
    cJSON_Delete(message);
}

cJSON *agent_next(Agent *agent) {
    cJSON *message;
    agent->lost |= !channel_next(&agent->inbox, &message, &(Error){0});
    return message;
}

cJSON *agent_await(Agent *agent, const char *type) {
    while (!agent->lost) {
        cJSON *message = agent_next(agent);
        if (!message)
            agent_wait(agent, -1);
        else if (strcmp(json_string(message, "type", ""), type) == 0)
            return message;
        cJSON_Delete(message);
    }
    return NULL;
}

// Beats also keep data in flight, without which TCP would not notice a cut link.
static void beat(Agent *agent) {
    double now = clock_monotonic();
    if (now - agent->beat_at < BEAT_INTERVAL_MS / 1e3)
        return;
    agent->beat_at = now;
    cJSON *message = channel_message("beat");
    cJSON_AddNumberToObject(message, "output_bytes", (double)agent->scribe.bytes);
    if (agent->child)
        cJSON_AddNumberToObject(message, "pid", agent->child);
    agent_send(agent, message);
}

// Orphans of the child's are this process's to reap too.
static void reap(Agent *agent) {
    struct signalfd_siginfo taken;
    if (read(agent->child_exits, &taken, sizeof taken) < 0)
        return;
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
        if (pid == agent->child) {
            agent->child = 0;
            agent->status = status;
        }
}

bool agent_wait(Agent *agent, int other) {
    beat(agent);
    struct pollfd inputs[] = {{.fd = agent->server, .events = POLLIN},
                              {.fd = agent->child_exits, .events = POLLIN},
                              {.fd = other, .events = POLLIN}};
    if (poll(inputs, COUNT_OF(inputs), BEAT_INTERVAL_MS) <= 0)
        return false;
    if (inputs[0].revents)
        agent->lost |= channel_receive(&agent->inbox, agent->server) == CHANNEL_CLOSED;
    if (inputs[1].revents)
        reap(agent);
    return inputs[2].revents;
}
