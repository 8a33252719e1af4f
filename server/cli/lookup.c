#include "server/cli/lookup.h"

#include <stdio.h>

#include "runtime/common/base/clock.h"
#include "server/cli/display.h"
#include "server/text.h"

#define ID_START "job-"

// Among a hundred jobs, a mistyped name such as "2" or "job-2" would start some id if fewer digits counted.
enum { ID_DIGITS = 12, LEAST_DIGITS = 4, MOST_LISTED = 20 };

typedef struct {
    Client *client;
    bool needs_weights;
    cJSON *jobs; // by id
    bool has_more;
} Matches;

// How many digits of an id the text is, or 0. It may be NULL.
static size_t count_digits(const char *text) {
    return text && !text[strspn(text, "0123456789abcdef")] && strlen(text) <= ID_DIGITS ? strlen(text) : 0;
}

static bool is_whole_id(const char *word) {
    return count_digits(text_after(word, ID_START)) == ID_DIGITS;
}

// A server from before these filters passes over them, and would offer any job for deletion.
static bool add_job(Matches *matches, const cJSON *job, bool by_name, const char *value, Error *error) {
    const char *id = json_string(job, "id", "");
    if (by_name ? !text_equals(json_string(job, "name", NULL), value) : !text_after(id, value))
        return fail(error, ERROR_INVALID_REQUEST, "the server is too old to look for \"%s\": give the job's whole id",
                    value);
    return json_set(matches->jobs, id, cJSON_Duplicate(job, true)) || fail_memory(error);
}

// `value` is a name, or else the start of an id.
static bool add_listed(Matches *matches, bool by_name, const char *value, Error *error) {
    Buffer path = {0};
    buffer_printf(&path, "/v1/jobs?limit=%d%s&%s=", MOST_LISTED, matches->needs_weights ? "&dry_run=false" : "",
                  by_name ? "name" : "id_prefix");
    text_append_escaped(&path, value);
    cJSON *page = client_get(matches->client, &path, error);
    bool added = page;
    matches->has_more |= json_bool(page, "has_more", false);
    const cJSON *job;
    cJSON_ArrayForEach(job, json_get(page, "data")) {
        added = added && add_job(matches, job, by_name, value, error);
    }
    cJSON_Delete(page);
    return added;
}

// A whole id is never a name, so that no job can stand in for another, and it needs no request.
static bool add_matches(Matches *matches, const char *word, Error *error) {
    if (is_whole_id(word))
        return json_set(matches->jobs, word, cJSON_CreateObject()) || fail_memory(error);
    const char *digits = text_after(word, ID_START) ? text_after(word, ID_START) : word;
    if (*word && !add_listed(matches, true, word, error))
        return false;
    if (count_digits(digits) < LEAST_DIGITS)
        return true;
    JobId start;
    snprintf(start.text, sizeof start.text, ID_START "%.*s", ID_DIGITS, digits);
    return add_listed(matches, false, start.text, error);
}

// "tuned@2" may be step 2 of "tuned", or a name itself.
static bool add_matches_with_step(Matches *matches, const char *word, int64_t *step, Error *error) {
    const char *at = strrchr(word, '@');
    int64_t number;
    *step = NOT_GIVEN;
    if (!at || !text_to_count(at + 1, &number))
        return add_matches(matches, word, error);
    Buffer start = {0};
    buffer_append(&start, word, (size_t)(at - word));
    bool added = start.failed ? fail_memory(error) : add_matches(matches, buffer_text(&start), error);
    if (matches->jobs->child)
        *step = number;
    added = added && (is_whole_id(buffer_text(&start)) || add_matches(matches, word, error));
    buffer_free(&start);
    return added;
}

static ExitCode conclude(const Matches *matches, const char *word, JobId *id) {
    int count = cJSON_GetArraySize(matches->jobs);
    if (count == 1) {
        snprintf(id->text, sizeof id->text, "%s", matches->jobs->child->string);
        return EXIT_DONE;
    }
    if (count == 0)
        display_note("%sno job has the name \"%s\", or an id that starts so (give at least %d digits); `lockstep jobs` "
                     "lists them",
                     matches->needs_weights ? "dry runs aside, " : "", word, LEAST_DIGITS);
    else
        display_note("\"%s\" could mean %s%d jobs. Put one of these ids in its place, or tell them apart with "
                     "`lockstep rename ID NAME`:",
                     word, matches->has_more ? "more than " : "", count);
    const cJSON *job;
    cJSON_ArrayForEach(job, matches->jobs) {
        display_line_on(stderr, "  %s  %-10s %7s ago  %s%s", job->string, json_string(job, "state", ""),
                        short_duration(clock_unix() - json_number(job, "created_at", 0)).text,
                        json_string(job, "name", ""),
                        json_bool(json_get(job, "spec"), "dry_run", false) ? " (a dry run)" : "");
    }
    return EXIT_USAGE;
}

ExitCode lookup_job(Client *client, const char *word, bool needs_weights, JobId *id, int64_t *step) {
    Error error;
    Matches matches = {client, needs_weights, .jobs = cJSON_CreateObject()};
    bool searched = !matches.jobs ? fail_memory(&error)
                    : step        ? add_matches_with_step(&matches, word, step, &error)
                                  : add_matches(&matches, word, &error);
    ExitCode code = searched ? conclude(&matches, word, id) : display_error(&error);
    cJSON_Delete(matches.jobs);
    return code;
}
