// The jobs are waited for one after another, as they were queued, so a look costs one request however many there are.
#include "server/cli/sweep_watch.h"

#include <ctype.h>

#include "server/cli/commands.h"
#include "server/cli/follower.h"
#include "server/cli/scores.h"
#include "server/text.h"

typedef struct {
    Client *client;
    const Grid *grid;
    cJSON *jobs;
    bool json;
    int ended;
} SweepWatch;

// A job that someone has deleted counts as cancelled, and the others are still waited for.
static const cJSON *refresh(SweepWatch *watch, Error *error) {
    cJSON *known = cJSON_GetArrayItem(watch->jobs, watch->ended);
    cJSON *job = client_fetch(watch->client, (ApiCall){.job_id = json_string(known, "id", "")}, error);
    if (job)
        return cJSON_ReplaceItemViaPointer(watch->jobs, known, job) ? job : NULL;
    bool is_gone = error->code == ERROR_NOT_FOUND;
    return is_gone && (json_set(known, "state", cJSON_CreateString("cancelled")) || fail_memory(error)) ? known : NULL;
}

static void report(const SweepWatch *watch, Follower *follower, const cJSON *job) {
    Buffer line = {0};
    buffer_printf(&line, "%d/%d  ", watch->ended + 1, watch->grid->job_count);
    grid_describe(&line, watch->grid, watch->ended);
    buffer_append_text(&line, "  ");
    describe_progress(&line, job, NULL, 0);
    if (!job_has_ended(job))
        follower_show(follower, buffer_text(&line));
    else if (watch->json)
        display_json(job);
    else
        follower_keep(follower, buffer_text(&line));
    buffer_free(&line);
}

static bool look(Follower *follower, void *context, bool *done, Error *error) {
    SweepWatch *watch = context;
    for (; watch->ended < watch->grid->job_count; watch->ended++) {
        const cJSON *job = refresh(watch, error);
        if (!job)
            return false;
        report(watch, follower, job);
        if (!job_has_ended(job))
            return true;
    }
    return *done = true;
}

// The evaluation of the weights that the job's result holds.
static const cJSON *evaluation_of(const cJSON *job) {
    const cJSON *best = json_get(job, "best_evaluation");
    bool holds_best = best && json_integer(best, "step", 0) == json_integer(job, "artifacts_step", NOT_GIVEN);
    return holds_best ? best : json_get(job, "last_evaluation");
}

static const cJSON *progress_of(const cJSON *job) {
    return json_get(job, "progress");
}

static void add_cell(cJSON *column, const char *text) {
    cJSON_AddItemToArray(column, cJSON_CreateString(text));
}

static cJSON *add_column(cJSON *columns, const char *start, const char *title) {
    char heading[256];
    snprintf(heading, sizeof heading, "%s%s", start, title);
    for (char *letter = heading; *letter; letter++)
        *letter = (char)toupper((unsigned char)*letter);
    cJSON *column = cJSON_CreateArray();
    add_cell(column, heading);
    cJSON_AddItemToArray(columns, column);
    return column;
}

// It is left out if no job has the score.
static void add_score_column(cJSON *columns, const cJSON *jobs, const char *start, const Score *score,
                             const cJSON *(*record_of)(const cJSON *job)) {
    const cJSON *job = jobs->child;
    while (job && !score_is_in(score, record_of(job)))
        job = job->next;
    if (!job)
        return;
    cJSON *column = add_column(columns, start, score_name(score, job));
    for (job = jobs->child; job; job = job->next) {
        Buffer value = {0};
        if (score_is_in(score, record_of(job)))
            describe_score_value(&value, score, record_of(job));
        add_cell(column, value.data ? value.data : "-");
        buffer_free(&value);
    }
}

static void print_table(const Grid *grid, const cJSON *jobs) {
    cJSON *columns = cJSON_CreateArray();
    cJSON *ids = add_column(columns, "", "job"), *states = add_column(columns, "", "state");
    for (const cJSON *job = jobs->child; job; job = job->next) {
        add_cell(ids, json_string(job, "id", ""));
        add_cell(states, json_string(job, "state", ""));
    }
    for (int axis = 0; axis < grid->axis_count; axis++) {
        cJSON *column = grid->axes[axis].is_shown ? add_column(columns, "", grid->axes[axis].title) : NULL;
        for (int job = 0; column && job < grid->job_count; job++)
            add_cell(column, grid_label(grid, job, axis));
    }
    for (const Score *score = SCORES; score->member; score++) {
        bool is_loss = text_equals(score->member, "loss");
        if (is_loss)
            add_score_column(columns, jobs, "", score, progress_of);
        add_score_column(columns, jobs, is_loss ? "eval " : "", score, evaluation_of);
    }
    display_line("%s", "");
    display_columns(columns);
    cJSON_Delete(columns);
}

ExitCode watch_sweep(Client *client, const Grid *grid, cJSON *jobs, bool json) {
    ExitCode code = follow(json ? NULL : stdout, look, &(SweepWatch){client, grid, jobs, json, .ended = 0});
    if (code != EXIT_DONE)
        return code;
    if (!json)
        print_table(grid, jobs);
    for (const cJSON *job = jobs->child; job; job = job->next) {
        ExitCode outcome = display_outcome(job);
        code = code == EXIT_JOB_FAILED || outcome == EXIT_DONE ? code : outcome;
    }
    return code;
}
