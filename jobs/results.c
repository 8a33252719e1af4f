#include "jobs/results.h"

#include <errno.h>
#include <stdio.h>

#include "jobs/internal.h"
#include "runtime/common/protocol/job_folder.h"

typedef struct {
    Path staged, current, replaced;
} Places;

static Places places_of(const Jobs *jobs, const Job *job) {
    const char *id = job->id.text;
    return (Places){store_path(jobs->store, "jobs/%s/" STAGED_ARTIFACTS, id),
                    store_path(jobs->store, "jobs/%s/artifacts", id),
                    store_path(jobs->store, "jobs/%s/" REPLACED_ARTIFACTS "%lld", id, (long long)job->notes.results)};
}

static bool move(const Path *from, const Path *to, Error *error) {
    return rename(from->text, to->text) == 0 ||
           fail_errno(error, ERROR_IO, "cannot rename %s to %s", from->text, to->text);
}

static bool put_back(Jobs *jobs, const Job *job, const Places *places, Error *error) {
    janitor_discard(jobs->janitor, places->current.text);
    journal_before(jobs, journal_sync_folder, sql_text(job->id.text));
    return move(&places->replaced, &places->current, error);
}

bool result_restore(Jobs *jobs, Job *job) {
    Places places = places_of(jobs, job);
    Error error;
    PathKind replaced;
    // A swap is undone so rarely that a failure to look is no reason to disown the artifacts.
    if (!path_inspect(places.replaced.text, &replaced, &error) || replaced == PATH_ABSENT ||
        put_back(jobs, job, &places, &error))
        return true;
    cJSON *data = cJSON_CreateObject();
    cJSON_AddStringToObject(data, "path", places.replaced.text);
    job_add_event(jobs, job, "notice", data, "The earlier result is whole in %s, but could not be put back: %s",
                  places.replaced.text, error.message);
    return false;
}

bool result_publish(Jobs *jobs, Job *job, int64_t step, Error *error) {
    Places places = places_of(jobs, job);
    PathKind replaced;
    if (!path_inspect(places.replaced.text, &replaced, error) ||
        (replaced != PATH_ABSENT && !put_back(jobs, job, &places, error)) ||
        (!move(&places.current, &places.replaced, error) && errno != ENOENT) ||
        !move(&places.staged, &places.current, error))
        return false;
    journal_before(jobs, journal_sync_folder, sql_text(job->id.text));
    job->notes.results++;
    job->artifacts_step = step;
    job_touch(jobs, job);
    return true;
}
