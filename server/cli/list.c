// `lockstep jobs`. Programs get the API's page as it is. People get the jobs that have yet to end first, and no dry
// runs unless they ask.
#include "server/cli/commands.h"
#include "server/text.h"

// In the order of the table. They are fetched from the last to the first, which is the way that jobs move, so one that
// moves meanwhile is seen twice rather than never. The empty one is any state.
static const char *const STATES[] = {"running", "queued", "preparing", "paused", ""};

// `state` and `dry_run` may be empty.
static cJSON *fetch_page(Client *client, const CliSettings *settings, const char *state, const char *dry_run,
                         Error *error) {
    Buffer path = {0};
    buffer_printf(&path, "/v1/jobs?limit=%lld%s%s&state=", (long long)settings->limit, *dry_run ? "&dry_run=" : "",
                  dry_run);
    text_append_escaped(&path, state);
    for (size_t i = 0; i < settings->metadata.count; i++) {
        const char *pair = settings->metadata.items[i], *equals = strchr(pair, '=');
        if (!equals) {
            buffer_free(&path);
            error_set(error, ERROR_INVALID_REQUEST, "--metadata takes KEY=VALUE, not \"%s\"", pair);
            return NULL;
        }
        Buffer name = {0};
        buffer_printf(&name, "metadata[%.*s]", (int)(equals - pair), pair);
        buffer_append_text(&path, "&");
        text_append_escaped(&path, buffer_text(&name));
        buffer_append_text(&path, "=");
        text_append_escaped(&path, equals + 1);
        buffer_free(&name);
    }
    return client_get(client, &path, error);
}

// Prints up to `limit` of the pages' jobs, each once, and says whether there are more.
static bool print_pages(cJSON *const *pages, size_t count, int64_t limit) {
    cJSON *jobs = cJSON_CreateObject();
    bool has_more = false;
    for (size_t i = 0; i < count; i++) {
        has_more |= json_bool(pages[i], "has_more", false);
        cJSON *job;
        cJSON_ArrayForEach(job, json_get(pages[i], "data")) {
            const char *id = json_string(job, "id", "");
            if (json_get(jobs, id))
                continue;
            has_more |= limit == 0;
            limit -= limit > 0 && cJSON_AddItemReferenceToObject(jobs, id, job);
        }
    }
    display_job_table(jobs);
    cJSON_Delete(jobs);
    return has_more;
}

static bool mention_dry_runs(Client *client, CliSettings settings, Error *error) {
    settings.limit = 1;
    cJSON *page = fetch_page(client, &settings, settings.state ? settings.state : "", "true", error);
    bool fetched = page;
    if (cJSON_GetArraySize(json_get(page, "data")))
        display_line_on(stderr, "Dry runs are left out: --dry-runs lists them.");
    cJSON_Delete(page);
    return fetched;
}

static bool list_for_people(Client *client, const CliSettings *settings, Error *error) {
    const char *const *states = settings->state ? &settings->state : STATES;
    size_t count = settings->state ? 1 : COUNT_OF(STATES);
    cJSON *pages[COUNT_OF(STATES)] = {0};
    bool fetched = true;
    for (size_t i = count; fetched && i-- > 0;) {
        pages[i] = fetch_page(client, settings, states[i], settings->dry_runs ? "true" : "false", error);
        fetched = pages[i];
    }
    if (fetched && print_pages(pages, count, settings->limit))
        display_line_on(stderr, "There are more: raise --limit.");
    for (size_t i = 0; i < count; i++)
        cJSON_Delete(pages[i]);
    return fetched && (settings->dry_runs || mention_dry_runs(client, *settings, error));
}

ExitCode command_jobs(Client *client, const CliSettings *settings) {
    Error error;
    if (!settings->json)
        return list_for_people(client, settings, &error) ? EXIT_DONE : display_error(&error);
    cJSON *page =
        fetch_page(client, settings, settings->state ? settings->state : "", settings->dry_runs ? "true" : "", &error);
    if (!page)
        return display_error(&error);
    display_json(page);
    cJSON_Delete(page);
    return EXIT_DONE;
}
