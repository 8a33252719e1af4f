#include "server/cli/lookup.h"

#include <stdio.h>

#include "runtime/common/base/clock.h"
#include "server/cli/display.h"
#include "server/text.h"

#define ID_START "job-"

enum { ID_DIGITS = 12, MOST_LISTED = 20 };

typedef struct {
    Client *client;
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

static bool add_listed(Matches *matches, const char *filter, const char *value, Error *error) {
    Buffer path = {0};
    buffer_printf(&path, "/v1/jobs?limit=%d&%s", MOST_LISTED, filter);
    text_append_escaped(&path, value);
    cJSON *page = client_get(matches->client, &path, error);
    bool added = page;
    matches->has_more |= json_bool(page, "has_more", false);
    const cJSON *job;
    cJSON_ArrayForEach(job, json_get(page, "data")) {
        added = added &&
                (json_set(matches->jobs, json_string(job, "id", ""), cJSON_Duplicate(job, true)) || fail_memory(error));
    }
    cJSON_Delete(page);
    return added;
}

// A whole id is never a name, so that no job can stand in for another, and it needs no request.
static bool add_matches(Matches *matches, const char *word, Error *error) {
    if (is_whole_id(word))
        return json_set(matches->jobs, word, cJSON_CreateObject()) || fail_memory(error);
    const char *digits = text_after(word, ID_START) ? text_after(word, ID_START) : word;
    return (!*word || add_listed(matches, "name=", word, error)) &&
           (!count_digits(digits) || add_listed(matches, "id_prefix=" ID_START, digits, error));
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
        display_note("no job has the name \"%s\", or an id that starts so; `lockstep jobs` lists them", word);
    else
        display_note("\"%s\" could mean %s%d jobs; give the id of one, or enough of its start:", word,
                     matches->has_more ? "more than " : "", count);
    const cJSON *job;
    cJSON_ArrayForEach(job, matches->jobs) {
        display_line_on(stderr, "  %s  %-10s %7s ago  %s%s", job->string, json_string(job, "state", ""),
                        short_duration(clock_unix() - json_number(job, "created_at", 0)).text,
                        json_string(job, "name", ""),
                        json_bool(json_get(job, "spec"), "dry_run", false) ? " (a dry run)" : "");
    }
    return EXIT_USAGE;
}

ExitCode lookup_job(Client *client, const char *word, JobId *id, int64_t *step) {
    Error error;
    Matches matches = {client, .jobs = cJSON_CreateObject()};
    bool searched = !matches.jobs ? fail_memory(&error)
                    : step        ? add_matches_with_step(&matches, word, step, &error)
                                  : add_matches(&matches, word, &error);
    ExitCode code = searched ? conclude(&matches, word, id) : display_error(&error);
    cJSON_Delete(matches.jobs);
    return code;
}
