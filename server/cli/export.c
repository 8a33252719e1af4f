// `lockstep export`. The server tells of the outcome only in an event, so this waits for the next of those.
#include "server/cli/commands.h"
#include "server/cli/follower.h"
#include "server/text.h"

typedef struct {
    Client *client;
    const char *id;
    int64_t last_event;
    cJSON *outcome; // the last `export` event that was read
    cJSON *job;
} ExportWait;

static bool read_new_events(ExportWait *wait, Error *error) {
    for (bool more = true; more;) {
        char path[64];
        snprintf(path, sizeof path, "/events?after=%lld", (long long)wait->last_event);
        cJSON *page = client_fetch(wait->client, (ApiCall){.job_id = wait->id, .path = path}, error);
        if (!page)
            return false;
        more = json_bool(page, "has_more", false);
        const cJSON *event;
        cJSON_ArrayForEach(event, json_get(page, "data")) {
            wait->last_event = json_integer(event, "id", 0);
            if (text_equals(json_string(event, "type", NULL), "export")) {
                cJSON_Delete(wait->outcome);
                wait->outcome = cJSON_Duplicate(event, true);
            }
        }
        cJSON_Delete(page);
    }
    return true;
}

static const cJSON *failure_of(const ExportWait *wait) {
    return json_get(json_get(wait->outcome, "data"), "error");
}

// The job is read after the events, so it has the folder that they tell of.
static bool look(Follower *follower, void *context, bool *done, Error *error) {
    ExportWait *wait = context;
    cJSON_Delete(wait->job);
    wait->job = NULL;
    if (!read_new_events(wait, error) ||
        !(wait->job = client_fetch(wait->client, (ApiCall){.job_id = wait->id}, error)))
        return false;
    *done = wait->outcome && !json_get(wait->job, "pending_export");
    Buffer status = {0};
    describe_phase(&status, "exporting", wait->job);
    if (!*done)
        follower_show(follower, buffer_text(&status));
    buffer_free(&status);
    return true;
}

static bool begin(ExportWait *wait, const CliSettings *settings, Error *error) {
    if (!read_new_events(wait, error))
        return false;
    cJSON_Delete(wait->outcome); // an earlier export's
    wait->outcome = NULL;
    cJSON *body = cJSON_CreateObject();
    if (!body)
        return fail_memory(error);
    if (settings->step != NOT_GIVEN)
        cJSON_AddNumberToObject(body, "step", (double)settings->step);
    if (settings->merge || settings->no_merge)
        cJSON_AddBoolToObject(body, "merge", settings->merge);
    if (settings->dtype)
        cJSON_AddStringToObject(body, "dtype", settings->dtype);
    if (settings->gguf)
        json_set(body, "gguf",
                 text_equals(settings->gguf, "none") ? cJSON_CreateNull() : cJSON_CreateString(settings->gguf));
    wait->job = client_fetch(wait->client, (ApiCall){.job_id = wait->id, .path = "/export", .body = body}, error);
    cJSON_Delete(body);
    return wait->job;
}

static ExitCode conclude(const ExportWait *wait, bool json) {
    if (failure_of(wait)) {
        display_note("%s", json_string(wait->outcome, "message", ""));
        return EXIT_JOB_FAILED;
    }
    if (json)
        display_json(wait->job);
    else
        display_line("%s", json_string(wait->job, "artifacts_path", ""));
    return EXIT_DONE;
}

ExitCode command_export(Client *client, const char *id, const CliSettings *settings) {
    if (settings->merge && settings->no_merge)
        return refuse_usage("give either --merge or --no-merge");
    Error error;
    ExportWait wait = {.client = client, .id = id};
    ExitCode code =
        begin(&wait, settings, &error) ? follow(settings->json ? NULL : stderr, look, &wait) : display_error(&error);
    if (code == EXIT_DONE)
        code = conclude(&wait, settings->json);
    else if (code == EXIT_INTERRUPTED)
        display_note("the export goes on; `lockstep show %s` has its folder once it is done", id);
    cJSON_Delete(wait.outcome);
    cJSON_Delete(wait.job);
    return code;
}
