// `lockstep-agent TICKET` calls its supervisor over TCP. `lockstep-agent --log PATH` has the channel as descriptor 3.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "runtime/programs/agent/agent.h"
#include "runtime/programs/agent/tree.h"

static cJSON *describe_exit(int status) {
    cJSON *message = channel_message("exited");
    if (WIFSIGNALED(status))
        cJSON_AddNumberToObject(message, "signal", WTERMSIG(status));
    else
        cJSON_AddNumberToObject(message, "exit_status", WEXITSTATUS(status));
    return message;
}

static cJSON *describe_failure(const Error *error) {
    cJSON *message = channel_message("error");
    cJSON_AddStringToObject(message, "code", error_code_name(error->code));
    cJSON_AddStringToObject(message, "message", error->message);
    cJSON_AddStringToObject(message, "param", error->param);
    return message;
}

// Closing a TCP socket with input unread would reset it, and could lose the last messages.
static void take_leave(Agent *agent) {
    shutdown(agent->server, SHUT_WR);
    while (!agent->lost && channel_receive(&agent->inbox, agent->server) != CHANNEL_CLOSED)
        continue;
    channel_reader_free(&agent->inbox);
}

int main(int count, char **arguments) {
    bool remote = count == 2;
    if (!remote && (count != 3 || strcmp(arguments[1], "--log") != 0)) {
        fprintf(stderr, "lockstep-agent is for a server of its own version to start: restart the server\n");
        return EXIT_FAILURE;
    }
    Error error;
    Agent agent = {.server = CHANNEL_DESCRIPTOR, .remote = remote, .child_exits = tree_adopt(&error)};
    cJSON *welcome = NULL;
    if (agent.child_exits < 0 || (agent.remote && !(welcome = agent_join(&agent, arguments[1], &error)))) {
        fprintf(stderr, "lockstep-agent: %s\n", error.message);
        return EXIT_FAILURE;
    }
    fcntl(agent.server, F_SETFD, FD_CLOEXEC);
    const char *worker = json_string(welcome, "worker", NULL);
    bool started = scribe_start(&agent.scribe, remote ? json_string(welcome, "log", "") : arguments[2], &error) &&
                   (worker ? agent_run_worker(&agent, worker, &error) : agent_run_command(&agent, &error));
    agent_send(&agent, started ? describe_exit(agent.status) : describe_failure(&error));
    tree_end();
    scribe_stop(&agent.scribe);
    take_leave(&agent);
    cJSON_Delete(welcome);
    return EXIT_SUCCESS; // or a cluster's launcher would kill the other ranks before they could be heard
}
