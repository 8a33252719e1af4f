// The commands that make one request about a job.
#include "server/cli/commands.h"
#include "server/cli/input.h"
#include "server/cli/upload.h"
#include "server/text.h"

static ExitCode submit_one(Client *client, const CliSettings *settings, cJSON *spec) {
    Error error;
    ApiCall call = {.path = "/v1/jobs", .body = spec, .idempotency_key = settings->idempotency_key};
    cJSON *uploaded = cJSON_CreateObject(), *job = NULL;
    if (!settings->upload || upload_datasets(client, spec, uploaded, &error))
        job = client_fetch(client, call, &error);
    cJSON_Delete(uploaded);
    if (!job)
        return display_error(&error);
    display_submitted(job, settings->json);
    ExitCode code = settings->follow ? watch_job(client, json_string(job, "id", ""), settings->json) : EXIT_DONE;
    cJSON_Delete(job);
    return code;
}

ExitCode command_submit(Client *client, const CliSettings *settings) {
    if (settings->upload && settings->idempotency_key)
        return refuse_usage("--upload makes a new spec each time, so --idempotency-key cannot match");
    Error error;
    cJSON *spec = input_read_spec(settings->operands.items[0], &error);
    if (!spec)
        return display_error(&error);
    ExitCode code = settings->sweep.count ? submit_sweep(client, settings, spec) : submit_one(client, settings, spec);
    cJSON_Delete(spec);
    return code;
}

// Makes the call and prints its reply, which `tell` does for people.
static ExitCode request(Client *client, ApiCall call, bool json, void (*tell)(const cJSON *reply)) {
    Error error;
    cJSON *reply = client_fetch(client, call, &error);
    if (!reply)
        return display_error(&error);
    (json ? display_json : tell)(reply);
    cJSON_Delete(reply);
    return EXIT_DONE;
}

ExitCode command_show(Client *client, const char *id, const CliSettings *settings) {
    return request(client, (ApiCall){.job_id = id}, settings->json, display_job);
}

static void tell_state(const cJSON *job) {
    display_line("%s is %s", json_string(job, "id", ""),
                 json_bool(job, "pausing", false) ? "pausing" : json_string(job, "state", ""));
}

// Deletes `body`.
static ExitCode act(Client *client, const char *id, const CliSettings *settings, const char *action, cJSON *body) {
    Error error;
    ApiCall call = {.job_id = id, .path = action, .body = body};
    ExitCode code =
        body || fail_memory(&error) ? request(client, call, settings->json, tell_state) : display_error(&error);
    cJSON_Delete(body);
    return code == EXIT_DONE && settings->follow ? watch_job(client, id, settings->json) : code;
}

ExitCode command_cancel(Client *client, const char *id, const CliSettings *settings) {
    return act(client, id, settings, "/cancel", cJSON_CreateObject());
}

ExitCode command_pause(Client *client, const char *id, const CliSettings *settings) {
    return act(client, id, settings, "/pause", cJSON_CreateObject());
}

ExitCode command_resume(Client *client, const char *id, const CliSettings *settings) {
    cJSON *changes = cJSON_CreateObject();
    if (settings->workers != NOT_GIVEN)
        cJSON_AddNumberToObject(changes, "workers", (double)settings->workers);
    if (settings->nodes != NOT_GIVEN)
        cJSON_AddNumberToObject(changes, "nodes", (double)settings->nodes);
    if (settings->device)
        cJSON_AddStringToObject(changes, "device", settings->device);
    if (settings->sharding)
        cJSON_AddStringToObject(changes, "sharding", settings->sharding);
    if (settings->memory_limit_bytes != NOT_GIVEN)
        cJSON_AddNumberToObject(changes, "memory_limit_bytes", (double)settings->memory_limit_bytes);
    return act(client, id, settings, "/resume", changes);
}

static void tell_name(const cJSON *job) {
    display_line("%s is named %s", json_string(job, "id", ""), json_string(job, "name", ""));
}

ExitCode command_rename(Client *client, const char *id, const CliSettings *settings) {
    const char *name = settings->operands.items[1];
    if (!input_is_utf8(name))
        return refuse_usage("the name is not UTF-8");
    Error error;
    cJSON *body = cJSON_CreateObject();
    ExitCode code =
        cJSON_AddStringToObject(body, "name", name) || fail_memory(&error)
            ? request(client, (ApiCall){.job_id = id, .method = "PATCH", .body = body}, settings->json, tell_name)
            : display_error(&error);
    cJSON_Delete(body);
    return code;
}

static void tell_deleted(const cJSON *reply) {
    display_line("%s is deleted", json_string(reply, "id", ""));
}

ExitCode command_delete(Client *client, const char *id, const CliSettings *settings) {
    return request(client, (ApiCall){.job_id = id, .method = "DELETE"}, settings->json, tell_deleted);
}
