// The commands that make one request about jobs.
#include <ctype.h>
#include <string.h>

#include "server/cli/commands.h"
#include "server/cli/input.h"
#include "server/text.h"

// The id of an upload or of a Hub dataset, unlike the name of a file, has no extension. It may end as set-v1.5 does.
static bool is_for_server(const char *path) {
    const char *ending = strrchr(path, '.');
    bool has_extension = ending && isalpha((unsigned char)ending[1]) && !strpbrk(ending, "/-_@");
    return text_after(path, "file-") || text_after(path, "hf://") || !(has_extension || strpbrk(path, "*?["));
}

// Replaces a dataset's path with the id of its upload.
static bool upload_dataset(Client *client, cJSON *dataset, Error *error) {
    cJSON *path = cJSON_IsObject(dataset) ? cJSON_GetObjectItemCaseSensitive(dataset, "path") : dataset;
    const char *text = cJSON_GetStringValue(path);
    PathKind kind = PATH_ABSENT;
    if (text && !path_inspect(text, &kind, error))
        return false;
    if (!text || (kind == PATH_ABSENT && is_for_server(text)))
        return true;
    if (kind == PATH_FOLDER || (kind == PATH_ABSENT && strpbrk(text, "*?[")))
        return fail(error, ERROR_INVALID_REQUEST,
                    "--upload sends single files, and %s is a folder or a glob; list its files as datasets", text);
    cJSON *file = client_fetch(client, (ApiCall){.path = "/v1/files", .upload = text}, error);
    bool replaced = file && (cJSON_SetValuestring(path, json_string(file, "id", "")) || fail_memory(error));
    cJSON_Delete(file);
    return replaced;
}

static bool upload_datasets(Client *client, cJSON *spec, const char *key, Error *error) {
    cJSON *value = cJSON_GetObjectItemCaseSensitive(spec, key);
    if (!cJSON_IsArray(value))
        return upload_dataset(client, value, error);
    for (cJSON *dataset = value->child; dataset; dataset = dataset->next)
        if (!upload_dataset(client, dataset, error))
            return false;
    return true;
}

static cJSON *submit(Client *client, const CliSettings *settings, Error *error) {
    if (settings->upload && settings->idempotency_key) {
        error_set(error, ERROR_INVALID_REQUEST,
                  "--upload makes a new spec each time, so --idempotency-key cannot match");
        return NULL;
    }
    cJSON *spec = input_read_spec(settings->operands.items[0], error), *job = NULL;
    if (spec && (!settings->upload || (upload_datasets(client, spec, "train_dataset", error) &&
                                       upload_datasets(client, spec, "eval_dataset", error))))
        job = client_fetch(
            client, (ApiCall){.path = "/v1/jobs", .body = spec, .idempotency_key = settings->idempotency_key}, error);
    cJSON_Delete(spec);
    return job;
}

ExitCode command_submit(Client *client, const CliSettings *settings) {
    Error error;
    cJSON *job = submit(client, settings, &error);
    if (!job)
        return display_error(&error);
    display_submitted(job, settings->json);
    ExitCode code = settings->follow ? watch_job(client, json_string(job, "id", ""), settings->json) : EXIT_DONE;
    cJSON_Delete(job);
    return code;
}

static bool write_query(Buffer *path, const CliSettings *settings, Error *error) {
    buffer_printf(path, "/v1/jobs?limit=%lld&state=", (long long)settings->limit);
    text_append_escaped(path, settings->state ? settings->state : "");
    for (size_t i = 0; i < settings->metadata.count; i++) {
        const char *pair = settings->metadata.items[i], *equals = strchr(pair, '=');
        if (!equals)
            return fail(error, ERROR_INVALID_REQUEST, "--metadata takes KEY=VALUE, not \"%s\"", pair);
        Buffer name = {0};
        buffer_printf(&name, "metadata[%.*s]", (int)(equals - pair), pair);
        buffer_append_text(path, "&");
        text_append_escaped(path, buffer_text(&name));
        buffer_append_text(path, "=");
        text_append_escaped(path, equals + 1);
        buffer_free(&name);
    }
    return !path->failed || fail_memory(error);
}

ExitCode command_jobs(Client *client, const CliSettings *settings) {
    Error error;
    Buffer path = {0};
    cJSON *page =
        write_query(&path, settings, &error) ? client_fetch(client, (ApiCall){.path = path.data}, &error) : NULL;
    buffer_free(&path);
    if (!page)
        return display_error(&error);
    if (settings->json)
        display_json(page);
    else
        display_job_table(json_get(page, "data"));
    if (!settings->json && json_bool(page, "has_more", false))
        fprintf(stderr, "There are more: raise --limit.\n");
    cJSON_Delete(page);
    return EXIT_DONE;
}

ExitCode command_show(Client *client, const CliSettings *settings) {
    Error error;
    cJSON *job = client_fetch(client, (ApiCall){.job_id = settings->operands.items[0]}, &error);
    if (!job)
        return display_error(&error);
    (settings->json ? display_json : display_job)(job);
    cJSON_Delete(job);
    return EXIT_DONE;
}

// Deletes `body`.
static ExitCode act(Client *client, const CliSettings *settings, const char *action, cJSON *body) {
    const char *id = settings->operands.items[0];
    Error error;
    cJSON *job = body || fail_memory(&error)
                     ? client_fetch(client, (ApiCall){.job_id = id, .path = action, .body = body}, &error)
                     : NULL;
    cJSON_Delete(body);
    if (!job)
        return display_error(&error);
    if (settings->json)
        display_json(job);
    else
        display_line("%s is %s", id, json_bool(job, "pausing", false) ? "pausing" : json_string(job, "state", ""));
    cJSON_Delete(job);
    return settings->follow ? watch_job(client, id, settings->json) : EXIT_DONE;
}

ExitCode command_cancel(Client *client, const CliSettings *settings) {
    return act(client, settings, "/cancel", cJSON_CreateObject());
}

ExitCode command_pause(Client *client, const CliSettings *settings) {
    return act(client, settings, "/pause", cJSON_CreateObject());
}

ExitCode command_resume(Client *client, const CliSettings *settings) {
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
    return act(client, settings, "/resume", changes);
}
