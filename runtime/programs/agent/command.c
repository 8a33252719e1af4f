// One rank of a user's program. Its report lines go to the supervisor, which makes sense of them.
#include <fcntl.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/programs/agent/agent.h"
#include "runtime/programs/agent/environment.h"
#include "runtime/programs/agent/tree.h"

enum { MAX_REPORT_BYTES = 64 << 10, MAX_REPORT_DEPTH = 8, QUOTED_BYTES = 80 };

typedef struct {
    Agent *agent;
    int reports[2]; // a pipe, whose writing end stays open here so that it never reads as closed
    int dumps;
    Buffer line;
    bool complained;
} ProgramPipes;

static void complain(ProgramPipes *program, const char *cause) {
    if (program->complained)
        return;
    program->complained = true;
    Buffer text = {0};
    buffer_printf(&text, "A report line was left out, as later bad ones will be (%s): %.*s", cause, QUOTED_BYTES,
                  buffer_text(&program->line));
    cJSON *message = channel_message("event");
    cJSON_AddStringToObject(message, "event", "warning");
    cJSON_AddStringToObject(message, "message", buffer_text(&text));
    agent_send(program->agent, message);
    buffer_free(&text);
}

static void pass_on_line(ProgramPipes *program) {
    Error error;
    const Buffer *line = &program->line;
    if (line->length > MAX_REPORT_BYTES) {
        complain(program, "it is longer than 64 KiB");
        return;
    }
    if (strspn(buffer_text(line), " \t\r") == line->length)
        return;
    cJSON *report = json_parse(line->data, line->length, MAX_REPORT_DEPTH, &error);
    if (!json_string(report, "type", NULL)) {
        complain(program, report ? "it has no type" : error.message);
        cJSON_Delete(report);
        return;
    }
    cJSON *message = channel_message("report");
    json_set(message, "report", report);
    agent_send(program->agent, message);
}

// One read, which takes all that a pipe holds by default.
static void read_reports(ProgramPipes *program) {
    char bytes[1 << 16];
    ssize_t size = read(program->reports[0], bytes, sizeof bytes);
    for (ssize_t i = 0; i < size; i++)
        if (bytes[i] == '\n') {
            pass_on_line(program);
            buffer_clear(&program->line);
        } else if (program->line.length <= MAX_REPORT_BYTES) {
            buffer_append(&program->line, &bytes[i], 1);
        }
}

static void send_trace(ProgramPipes *program) {
    Buffer stack = {0};
    tree_trace(program->dumps, &stack);
    cJSON *message = channel_message("trace");
    cJSON_AddStringToObject(message, "stack", buffer_text(&stack));
    cJSON_AddBoolToObject(message, "stopped", tree_is_stopped());
    agent_send(program->agent, message);
    buffer_free(&stack);
}

static void attend(ProgramPipes *program) {
    Agent *agent = program->agent;
    agent->beat_at = 0; // so that the program's id is known before its first report
    while (agent->child && !agent->lost) {
        if (agent_wait(agent, program->reports[0]))
            read_reports(program);
        for (cJSON *message; (message = agent_next(agent)); cJSON_Delete(message))
            if (strcmp(json_string(message, "type", ""), "trace") == 0)
                send_trace(program);
    }
    read_reports(program);
    pass_on_line(program); // the last may lack its newline
}

static bool start_program(ProgramPipes *program, const cJSON *command, Error *error) {
    const char **arguments = calloc((size_t)cJSON_GetArraySize(command) + 1, sizeof *arguments), **next = arguments;
    if (!arguments)
        return fail_memory(error);
    const cJSON *word;
    cJSON_ArrayForEach(word, command) {
        *next++ = word->valuestring;
    }
    program->agent->child = tree_start(arguments, program->agent->scribe.output, -1, error);
    free(arguments);
    if (program->agent->child)
        return true;
    Error cause = *error;
    return fail_field(error, ERROR_INVALID_SPEC, "command", "%s", cause.message);
}

static bool run_program(Agent *agent, const cJSON *start, const char *rendezvous, Error *error) {
    ProgramPipes program = {.agent = agent, .reports = {-1, -1}, .dumps = memfd_create("lockstep-stacks", MFD_CLOEXEC)};
    bool started = (program.dumps >= 0 && pipe2(program.reports, O_CLOEXEC | O_NONBLOCK) == 0) ||
                   fail_errno(error, ERROR_INTERNAL, "cannot create the pipe for reports");
    Spec spec = {0};
    ProgramContext context = {start, &spec, rendezvous, .reports = program.reports[1], .dumps = program.dumps};
    started = started && spec_load(json_get(start, "spec"), &spec, error) && environment_prepare(&context, error) &&
              start_program(&program, spec.command, error);
    if (started)
        attend(&program);
    close(program.reports[0]);
    close(program.reports[1]);
    close(program.dumps);
    buffer_free(&program.line);
    spec_free(&spec);
    return started;
}

// Rank 0 chooses MASTER_PORT, since it must be free on that rank's host.
static bool publish_rendezvous(Agent *agent, const char *host, Error *error) {
    struct sockaddr_in address = {.sin_family = AF_INET};
    socklen_t size = sizeof address;
    int probe = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool found = (probe >= 0 && bind(probe, (struct sockaddr *)&address, size) == 0 &&
                  getsockname(probe, (struct sockaddr *)&address, &size) == 0) ||
                 fail_errno(error, ERROR_INTERNAL, "cannot find a free port for MASTER_PORT");
    close(probe);
    if (!found)
        return false;
    char text[300];
    snprintf(text, sizeof text, "%d %s", ntohs(address.sin_port), host);
    cJSON *message = channel_message("rendezvous");
    cJSON_AddStringToObject(message, "text", text);
    agent_send(agent, message);
    return true;
}

bool agent_run_command(Agent *agent, Error *error) {
    char host[256] = "127.0.0.1";
    if (agent->remote)
        gethostname(host, sizeof host - 1);
    cJSON *hello = channel_message("hello");
    cJSON_AddNumberToObject(hello, "protocol", PROTOCOL_VERSION);
    agent_send(agent, hello);
    cJSON *start = agent_await(agent, "start");
    bool ready = !start || json_integer(start, "rank", 0) > 0 || publish_rendezvous(agent, host, error);
    cJSON *rendezvous = ready ? agent_await(agent, "rendezvous") : NULL;
    bool started = ready && (agent->lost || run_program(agent, start, json_string(rendezvous, "text", ""), error));
    cJSON_Delete(start);
    cJSON_Delete(rendezvous);
    return started;
}
