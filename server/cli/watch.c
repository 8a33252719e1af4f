// Follows a job. For people it polls, so that a long history is never read; with --json it passes on the stream, which
// has every step.
#include "server/cli/commands.h"
#include "server/cli/follower.h"
#include "server/cli/scores.h"
#include "server/text.h"

// A Trainer logs its own metrics only now and then: by default, this many steps apart.
enum { RECENT_STEPS = 500 };

typedef struct {
    Client *client;
    Follower *follower;
    const char *id;
    bool json;
    cJSON *job;
    cJSON *recent; // the members of its recent steps' records, each with its latest value
    int64_t last_event, last_evaluation, last_record; // ids
} Watch;

static cJSON *fetch_after(Watch *watch, const char *kind, int64_t after, Error *error) {
    char path[64];
    snprintf(path, sizeof path, "/%s?after=%lld", kind, (long long)after);
    return client_fetch(watch->client, (ApiCall){.job_id = watch->id, .path = path}, error);
}

static bool remember_steps(Watch *watch, const cJSON *page, Error *error) {
    const cJSON *record, *member;
    cJSON_ArrayForEach(record, json_get(page, "data")) {
        cJSON_ArrayForEach(member, record) {
            if (!json_set(watch->recent, member->string, cJSON_Duplicate(member, true)))
                return fail_memory(error);
        }
    }
    return true;
}

static bool fetch_recent_steps(Watch *watch, Error *error) {
    long long step = json_integer(json_get(watch->job, "progress"), "step", 0);
    long long known = json_integer(watch->recent, "step", 0);
    if (step < known || !watch->recent) { // a restart takes steps back
        cJSON_Delete(watch->recent);
        known = 0;
        if (!(watch->recent = cJSON_CreateObject()))
            return fail_memory(error);
    }
    if (step == known || !steps_have_scores(watch->job))
        return true;
    long long count = step - known < RECENT_STEPS ? step - known : RECENT_STEPS;
    char path[96];
    snprintf(path, sizeof path, "/metrics?after_step=%lld&limit=%lld", step - count, count);
    cJSON *page = client_fetch(watch->client, (ApiCall){.job_id = watch->id, .path = path}, error);
    bool fetched = page && remember_steps(watch, page, error);
    cJSON_Delete(page);
    return fetched;
}

// Prints two pages as one list, by id.
static void print_merged(Watch *watch, const cJSON *events, const cJSON *evaluations) {
    const cJSON *event = cJSON_GetArrayItem(json_get(events, "data"), 0);
    const cJSON *evaluation = cJSON_GetArrayItem(json_get(evaluations, "data"), 0);
    while (event || evaluation) {
        bool is_event = !evaluation || (event && json_integer(event, "id", 0) < json_integer(evaluation, "id", 0));
        const cJSON **next = is_event ? &event : &evaluation;
        *(is_event ? &watch->last_event : &watch->last_evaluation) = json_integer(*next, "id", 0);
        follower_erase(watch->follower);
        display_record(watch->job, *next);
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

static void print_progress(Watch *watch) {
    Buffer line = {0};
    describe_progress(&line, watch->job, watch->recent, follower_bar_width(watch->follower));
    if (job_has_ended(watch->job))
        follower_keep(watch->follower, buffer_text(&line));
    else
        follower_show(watch->follower, buffer_text(&line));
    buffer_free(&line);
}

static bool pass_record(void *context, const char *line, Error *error) {
    Watch *watch = context;
    cJSON *record = cJSON_Parse(line);
    if (json_get(record, "id"))
        puts(line);
    watch->last_record = json_integer(record, "id", watch->last_record);
    cJSON_Delete(record);
    follower_note_contact(watch->follower);
    return display_flush(error);
}

static bool pass_stream(Watch *watch, Error *error) {
    char path[64];
    snprintf(path, sizeof path, "/stream?format=ndjson&after=%lld", (long long)watch->last_record);
    return client_read_lines(watch->client, (ApiCall){.job_id = watch->id, .path = path}, pass_record, watch, error);
}

// The job is read before its records, so when it has ended they are complete.
static bool look(Follower *follower, void *context, bool *done, Error *error) {
    Watch *watch = context;
    watch->follower = follower;
    cJSON_Delete(watch->job);
    if (!(watch->job = client_fetch(watch->client, (ApiCall){.job_id = watch->id}, error)))
        return false;
    follower_note_contact(follower);
    *done = job_has_ended(watch->job);
    if (watch->json)
        return pass_stream(watch, error);
    if (!print_new_records(watch, error) || !fetch_recent_steps(watch, error))
        return false;
    print_progress(watch);
    return true;
}

static ExitCode conclude(const Watch *watch) {
    const char *result = json_string(watch->job, "artifacts_path", NULL);
    if (watch->json)
        display_json(watch->job);
    else if (result)
        display_line("The result is in %s", result);
    return display_outcome(watch->job);
}

ExitCode watch_job(Client *client, const char *id, bool json) {
    Watch watch = {.client = client, .id = id, .json = json};
    ExitCode code = follow(json ? NULL : stdout, look, &watch);
    if (code == EXIT_DONE)
        code = conclude(&watch);
    cJSON_Delete(watch.job);
    cJSON_Delete(watch.recent);
    return code;
}

ExitCode command_watch(Client *client, const char *id, const CliSettings *settings) {
    return watch_job(client, id, settings->json);
}
