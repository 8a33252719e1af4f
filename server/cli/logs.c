#include <unistd.h>

#include "server/cli/commands.h"
#include "server/text.h"

enum { POLL_MICROSECONDS = 500000 };

static bool print_bytes(void *context, const char *bytes, size_t size, Error *error) {
    (void)context;
    return file_write(STDOUT_FILENO, bytes, size, "the output", error);
}

// Prints the log from where the last call left off. `tail` may be NOT_GIVEN, and `rank` empty.
static bool print_log(Client *client, const char *id, const char *rank, int64_t tail, Error *error) {
    Buffer path = {0};
    buffer_printf(&path, "/logs?offset=%lld&rank=", (long long)client->next_offset);
    text_append_escaped(&path, rank);
    if (tail != NOT_GIVEN)
        buffer_printf(&path, "&tail=%lld", (long long)tail);
    bool printed = path.failed
                       ? fail_memory(error)
                       : client_call(client, &(ApiCall){.job_id = id, .path = path.data, .sink = print_bytes}, error);
    buffer_free(&path);
    return printed;
}

static bool follow_log(Client *client, const char *id, const char *rank, int64_t tail, Error *error) {
    for (;; usleep(POLL_MICROSECONDS)) {
        cJSON *job = client_fetch(client, (ApiCall){.job_id = id}, error);
        bool ended = job_has_ended(job), printed = job && print_log(client, id, rank, tail, error);
        cJSON_Delete(job);
        if (!printed && error->code == ERROR_QUEUE_FULL)
            continue;
        if (ended || !printed)
            return printed;
        tail = NOT_GIVEN;
    }
}

ExitCode command_logs(Client *client, const char *id, const CliSettings *settings) {
    const char *rank = settings->rank;
    Error error;
    // An offset belongs to one file, so following cannot leave the choice of it to the server.
    bool printed = settings->follow ? follow_log(client, id, rank ? rank : "0", settings->tail, &error)
                                    : print_log(client, id, rank ? rank : "", settings->tail, &error);
    return printed ? EXIT_DONE : display_error(&error);
}
