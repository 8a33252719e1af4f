// Follows a job, through restarts of its server too. For people it polls, so that a long history is never read;
// with --json it passes on the stream, which has every step.
#include <math.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "runtime/common/base/clock.h"
#include "runtime/common/base/utf8.h"
#include "server/cli/commands.h"
#include "server/cli/interrupt.h"
#include "server/text.h"

enum { POLL_MICROSECONDS = 200000, PATIENCE_SECONDS = 120, MAX_LINE_SECONDS = 60, BAR_WIDTH = 20 };

typedef struct {
    Client *client;
    const char *id;
    bool json, terminal;
    cJSON *job;
    cJSON *steps; // a page with the job's last step, if that says more than its progress does
    int64_t last_event, last_evaluation, last_record; // ids
    Buffer line; // the last progress that was printed, or with --json the record that is arriving
    double start_time, line_time, contact_time;
} Watch;

static const cJSON *last_step(const Watch *watch) {
    return cJSON_GetArrayItem(json_get(watch->steps, "data"), 0);
}

static void erase_bar(const Watch *watch) {
    if (watch->terminal)
        fputs("\r\033[K", stdout);
}

static void draw_bar(const Watch *watch) {
    struct winsize window = {0};
    int columns = ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col ? window.ws_col : 80;
    Buffer bar = {0};
    describe_progress(&bar, watch->job, last_step(watch), columns >= 80 ? BAR_WIDTH : 0);
    if (bar.data)
        utf8_make_printable(bar.data);
    int length = 0; // a line that wrapped could not be erased
    for (int cells = 0; bar.data && length < (int)bar.length; length++)
        if ((bar.data[length] & 0xc0) != 0x80 && ++cells >= columns)
            break;
    printf("\r%.*s\033[K", length, buffer_text(&bar));
    buffer_free(&bar);
}

// Lines start a second apart and thin out, so that a short job shows its course and a long one fills no disk.
static void print_progress(Watch *watch) {
    double now = clock_monotonic(), pause = fmin(1 + (now - watch->start_time) / 10, MAX_LINE_SECONDS);
    Buffer line = {0};
    describe_progress(&line, watch->job, last_step(watch), 0);
    if (job_has_ended(watch->job) || (now >= watch->line_time + pause && !text_equals(line.data, watch->line.data))) {
        display_line("%s", buffer_text(&line));
        buffer_clear(&watch->line);
        buffer_append(&watch->line, line.data, line.length);
        watch->line_time = now;
    }
    buffer_free(&line);
}

static cJSON *fetch_after(Watch *watch, const char *kind, int64_t after, Error *error) {
    char path[64];
    snprintf(path, sizeof path, "/%s?after=%lld", kind, (long long)after);
    return client_fetch(watch->client, (ApiCall){.job_id = watch->id, .path = path}, error);
}

// Only DPO's steps have scores beside the loss.
static bool fetch_last_step(Watch *watch, Error *error) {
    long long step = json_integer(json_get(watch->job, "progress"), "step", 0);
    cJSON_Delete(watch->steps);
    watch->steps = NULL;
    if (step == 0 || !text_equals(json_string(json_get(watch->job, "spec"), "task", ""), "dpo"))
        return true;
    char path[64];
    snprintf(path, sizeof path, "/metrics?after_step=%lld&limit=1", step - 1);
    return (watch->steps = client_fetch(watch->client, (ApiCall){.job_id = watch->id, .path = path}, error));
}

// Prints two pages as one list, by id.
static void print_merged(Watch *watch, const cJSON *events, const cJSON *evaluations) {
    const cJSON *event = cJSON_GetArrayItem(json_get(events, "data"), 0);
    const cJSON *evaluation = cJSON_GetArrayItem(json_get(evaluations, "data"), 0);
    while (event || evaluation) {
        bool is_event = !evaluation || (event && json_integer(event, "id", 0) < json_integer(evaluation, "id", 0));
        const cJSON **next = is_event ? &event : &evaluation;
        *(is_event ? &watch->last_event : &watch->last_evaluation) = json_integer(*next, "id", 0);
        erase_bar(watch);
        display_record(*next);
        *next = (*next)->next;
    }
}

static bool print_new_records(Watch *watch, Error *error) {
    bool fetched, more;
    do {
        cJSON *events = fetch_after(watch, "events", watch->last_event, error);
        cJSON *evaluations = events ? fetch_after(watch, "evaluations", watch->last_evaluation, error) : NULL;
        fetched = evaluations;
        more = json_bool(events, "has_more", false) || json_bool(evaluations, "has_more", false);
        print_merged(watch, events, evaluations);
        cJSON_Delete(events);
        cJSON_Delete(evaluations);
    } while (fetched && more);
    return fetched;
}

// Only whole lines, so that a broken connection leaves no half of one.
static bool pass_lines(void *context, const char *bytes, size_t size, Error *error) {
    Watch *watch = context;
    buffer_append(&watch->line, bytes, size);
    if (watch->line.failed)
        return fail_memory(error);
    char *line = watch->line.data;
    for (char *end; (end = strchr(line, '\n')); line = end + 1) {
        cJSON *record = cJSON_ParseWithLength(line, (size_t)(end - line));
        if (json_get(record, "id"))
            fwrite(line, 1, (size_t)(end + 1 - line), stdout);
        watch->last_record = json_integer(record, "id", watch->last_record);
        cJSON_Delete(record);
    }
    buffer_consume(&watch->line, (size_t)(line - watch->line.data));
    watch->contact_time = clock_monotonic();
    return fflush(stdout) == 0 || fail_errno(error, ERROR_IO, "cannot write the output");
}

static bool pass_stream(Watch *watch, Error *error) {
    char path[64];
    snprintf(path, sizeof path, "/stream?format=ndjson&after=%lld", (long long)watch->last_record);
    buffer_clear(&watch->line);
    return client_call(watch->client,
                       &(ApiCall){.job_id = watch->id, .path = path, .sink = pass_lines, .context = watch}, error);
}

// The job is read before its records, so when it has ended they are complete.
static bool look(Watch *watch, Error *error) {
    cJSON_Delete(watch->job);
    if (!(watch->job = client_fetch(watch->client, (ApiCall){.job_id = watch->id}, error)))
        return false;
    watch->contact_time = clock_monotonic();
    if (watch->json)
        return pass_stream(watch, error);
    if (!print_new_records(watch, error) || !fetch_last_step(watch, error))
        return false;
    if (watch->terminal)
        draw_bar(watch);
    else
        print_progress(watch);
    return true;
}

static ExitCode conclude(const Watch *watch) {
    const char *state = json_string(watch->job, "state", ""), *result = json_string(watch->job, "artifacts_path", NULL);
    const cJSON *failure = json_get(watch->job, "error");
    if (watch->terminal)
        puts("");
    if (watch->json)
        display_json(watch->job);
    else if (result)
        display_line("The result is in %s", result);
    if (text_equals(state, "failed")) {
        Error error;
        error_set(&error, ERROR_INTERNAL, "%s failed with %s: %s", watch->id, json_string(failure, "code", ""),
                  json_string(failure, "message", ""));
        display_error(&error);
        return EXIT_JOB_FAILED;
    }
    return text_equals(state, "cancelled") ? EXIT_JOB_CANCELLED : EXIT_DONE;
}

static ExitCode follow(Watch *watch) {
    for (bool was_connected = true;; usleep(POLL_MICROSECONDS)) {
        Error error;
        bool connected = look(watch, &error);
        if (connected && job_has_ended(watch->job))
            return conclude(watch);
        if (!connected || interrupt_requested())
            erase_bar(watch);
        if (interrupt_requested())
            return EXIT_INTERRUPTED;
        if (fflush(stdout) != 0 || ferror(stdout))
            return EXIT_UNAVAILABLE;
        bool hopeful = watch->contact_time > 0 && clock_monotonic() < watch->contact_time + PATIENCE_SECONDS;
        bool busy = !connected && error.code == ERROR_QUEUE_FULL;
        if (!connected && !busy && (error.code != ERROR_IO || !hopeful))
            return display_error(&error);
        if (was_connected && busy)
            fprintf(stderr, "lockstep: the server is busy; waiting for it\n");
        else if (was_connected && !connected)
            fprintf(stderr, "lockstep: lost the server; trying again for %d s\n", PATIENCE_SECONDS);
        was_connected = connected;
    }
}

ExitCode watch_job(Client *client, const char *id, bool json) {
    Watch watch = {.client = client, .id = id, .json = json, .start_time = clock_monotonic()};
    watch.terminal = !json && isatty(STDOUT_FILENO) && !text_equals(getenv("TERM"), "dumb");
    watch.line_time = watch.start_time;
    fflush(stdout);
    interrupt_catch();
    ExitCode code = follow(&watch);
    cJSON_Delete(watch.job);
    cJSON_Delete(watch.steps);
    buffer_free(&watch.line);
    return code;
}

ExitCode command_watch(Client *client, const CliSettings *settings) {
    return watch_job(client, settings->operands.items[0], settings->json);
}
