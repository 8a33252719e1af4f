// Calling the supervisor from another host.
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime/common/base/host.h"
#include "runtime/programs/agent/agent.h"

// Once data has gone unacknowledged for the ticket's time, calls on the socket fail: that is how a rank that is cut
// off ends by itself.
static bool connect_to_server(Agent *agent, const cJSON *ticket, Error *error) {
    const char *address = json_string(ticket, "address", ""), *port = json_string(ticket, "port", "");
    struct addrinfo *found, wanted = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV};
    int status = getaddrinfo(address, port, &wanted, &found);
    if (status != 0)
        return fail(error, ERROR_IO, "cannot use the server's address %s: %s", address, gai_strerror(status));
    int on = 1, patience_ms = (int)(1e3 * json_number(ticket, "contact_seconds", 0));
    agent->server = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool connected = agent->server >= 0 && setsockopt(agent->server, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0 &&
                     setsockopt(agent->server, IPPROTO_TCP, TCP_USER_TIMEOUT, &patience_ms, sizeof patience_ms) == 0 &&
                     connect(agent->server, found->ai_addr, found->ai_addrlen) == 0;
    if (!connected)
        error_set_errno(error, ERROR_IO, "cannot reach the server at %s, port %s", address, port);
    freeaddrinfo(found);
    return connected;
}

static bool introduce(Agent *agent, const cJSON *ticket, Error *error) {
    if (json_integer(ticket, "protocol", 0) != PROTOCOL_VERSION)
        return fail(error, ERROR_INTERNAL, "the server does not speak protocol version %d", PROTOCOL_VERSION);
    const char *variable = json_string(ticket, "rank_variable", ""), *rank = getenv(variable);
    if (!rank)
        return fail(error, ERROR_INTERNAL, "the launcher did not set %s", variable);
    if (!connect_to_server(agent, ticket, error))
        return false;
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    const char *slurm_name = getenv("SLURMD_NODENAME");
    cJSON *join = channel_message("join");
    cJSON_AddStringToObject(join, "secret", json_string(ticket, "secret", ""));
    cJSON_AddNumberToObject(join, "rank", (double)strtol(rank, NULL, 10));
    cJSON_AddStringToObject(join, "host", slurm_name ? slurm_name : host);
    cJSON_AddNumberToObject(join, "cores", host_cores());
    agent_send(agent, join);
    return true;
}

cJSON *agent_join(Agent *agent, const char *ticket_path, Error *error) {
    cJSON *ticket = json_read_file(ticket_path, ERROR_IO, error);
    if (!ticket)
        error_wrap(error, ERROR_IO, "every host must see the server's data folder at the same path");
    bool introduced = ticket && introduce(agent, ticket, error);
    cJSON_Delete(ticket);
    cJSON *welcome = introduced ? agent_await(agent, "welcome") : NULL;
    if (introduced && !welcome)
        error_set(error, ERROR_IO, "the server did not let this rank join");
    return welcome;
}
