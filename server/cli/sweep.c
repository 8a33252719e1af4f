// `lockstep submit --sweep`: queues a grid's jobs as one group, or none of them.
#include <sys/random.h>

#include "runtime/common/base/hash.h"
#include "server/cli/commands.h"
#include "server/cli/interrupt.h"
#include "server/cli/sweep_watch.h"
#include "server/cli/upload.h"
#include "server/text.h"

typedef struct {
    Client *client;
    const CliSettings *settings;
    Grid grid;
    char group[32];
    cJSON *specs, *jobs; // arrays in the grid's order; `jobs` has those that were accepted
} SweepGroup;

// A command that is repeated with its key must make the same specs again.
static bool name_group(SweepGroup *sweep, Error *error) {
    const char *key = sweep->settings->idempotency_key;
    unsigned char noise[16];
    if (getentropy(noise, sizeof noise) != 0)
        return fail_errno(error, ERROR_IO, "cannot name the sweep");
    Digest digest = key && *key ? hash_bytes(key, strlen(key)) : hash_bytes(noise, sizeof noise);
    snprintf(sweep->group, sizeof sweep->group, "sweep-%.12s", digest.hex);
    return true;
}

static bool blame_job(const SweepGroup *sweep, int job, Error *error) {
    Buffer values = {0};
    grid_describe(&values, &sweep->grid, job);
    error_wrap(error, error->code, "with %.200s", buffer_text(&values));
    buffer_free(&values);
    return false;
}

static bool make_specs(SweepGroup *sweep, const cJSON *base, Error *error) {
    for (int job = 0; job < sweep->grid.job_count; job++)
        if (!cJSON_AddItemToArray(sweep->specs, grid_spec(&sweep->grid, job, base, sweep->group, error)))
            return blame_job(sweep, job, error);
    return true;
}

static bool upload_all(const SweepGroup *sweep, Error *error) {
    cJSON *uploaded = cJSON_CreateObject();
    bool sent = true;
    for (cJSON *spec = sweep->specs->child; sent && spec; spec = spec->next)
        sent = upload_datasets(sweep->client, spec, uploaded, error);
    cJSON_Delete(uploaded);
    return sent;
}

// An interrupt waits for the request in hand, so that no job is made after the group has been taken back.
static bool submit_all(SweepGroup *sweep, Error *error) {
    int job = 0;
    for (const cJSON *spec = sweep->specs->child; spec; spec = spec->next, job++) {
        if (interrupt_requested())
            return fail(error, ERROR_CONFLICT, "interrupted");
        char key[64];
        snprintf(key, sizeof key, "%s/%d", sweep->group, job);
        ApiCall call = {.path = "/v1/jobs", .body = spec, .idempotency_key = key};
        if (!cJSON_AddItemToArray(sweep->jobs, client_fetch(sweep->client, call, error)))
            return blame_job(sweep, job, error);
    }
    return true;
}

static bool withdraw_job(Client *client, const char *id, Error *error) {
    cJSON *nothing = cJSON_CreateObject();
    // This is refused for a job that has ended, and the deletion tells of any other trouble.
    cJSON_Delete(client_fetch(client, (ApiCall){.job_id = id, .path = "/cancel", .body = nothing}, error));
    cJSON_Delete(nothing);
    cJSON *reply = client_fetch(client, (ApiCall){.job_id = id, .method = "DELETE"}, error);
    bool deleted = reply;
    cJSON_Delete(reply);
    return deleted;
}

// The server is asked what there is, since a request whose reply was lost may have made a job. It lists the newest
// first, so that none starts in the place of one that was withdrawn.
static bool withdraw(const SweepGroup *sweep, Error *error) {
    Buffer path = {0};
    buffer_printf(&path, "/v1/jobs?limit=%d&metadata%%5Bsweep%%5D=%s", GRID_MAX_JOBS, sweep->group);
    cJSON *page = client_get(sweep->client, &path, error);
    bool withdrawn = page;
    const cJSON *job;
    cJSON_ArrayForEach(job, json_get(page, "data")) {
        withdrawn = withdrawn && withdraw_job(sweep->client, json_string(job, "id", ""), error);
    }
    cJSON_Delete(page);
    return withdrawn;
}

// With a key, the jobs may be an earlier command's, and far along. So they stay, and a repeat adds the rest.
static ExitCode give_up(const SweepGroup *sweep, const Error *cause) {
    ExitCode code = interrupt_requested() ? EXIT_INTERRUPTED : display_error(cause);
    Error error;
    if (!sweep->settings->idempotency_key && withdraw(sweep, &error))
        display_note("no job of the sweep is left");
    else if (sweep->jobs->child)
        display_note("%d of the sweep's %d jobs were made, and `lockstep jobs --metadata sweep=%s` lists what is left",
                     cJSON_GetArraySize(sweep->jobs), sweep->grid.job_count, sweep->group);
    return code;
}

// Only ids go to stdout, for `lockstep cancel` and `delete`. A warning is given once, though most jobs will have it.
static void announce(const SweepGroup *sweep) {
    cJSON *warned = cJSON_CreateArray();
    for (const cJSON *job = sweep->jobs->child; job; job = job->next) {
        if (sweep->settings->json) {
            display_json(job);
            continue;
        }
        display_warnings(job, warned);
        display_line("%s", json_string(job, "id", ""));
    }
    cJSON_Delete(warned);
    if (!sweep->settings->json)
        display_line_on(stderr, "Compare them at %.*s/#/compare?sweep=%s", client_url_length(sweep->client),
                        sweep->client->url, sweep->group);
}

static ExitCode run_sweep(SweepGroup *sweep, const cJSON *base) {
    const CliSettings *settings = sweep->settings;
    Error error;
    if (!((sweep->specs && sweep->jobs) || fail_memory(&error)) ||
        !grid_parse(&settings->sweep, &sweep->grid, &error) || !name_group(sweep, &error) ||
        !make_specs(sweep, base, &error) || (settings->upload && !upload_all(sweep, &error)))
        return display_error(&error);
    interrupt_catch();
    sweep->client->ignores_interrupts = true;
    if (!submit_all(sweep, &error))
        return give_up(sweep, &error);
    sweep->client->ignores_interrupts = false;
    announce(sweep);
    return settings->follow ? watch_sweep(sweep->client, &sweep->grid, sweep->jobs, settings->json) : EXIT_DONE;
}

ExitCode submit_sweep(Client *client, const CliSettings *settings, const cJSON *base) {
    SweepGroup sweep = {client, settings, .specs = cJSON_CreateArray(), .jobs = cJSON_CreateArray()};
    ExitCode code = run_sweep(&sweep, base);
    grid_free(&sweep.grid);
    cJSON_Delete(sweep.specs);
    cJSON_Delete(sweep.jobs);
    return code;
}
