#include "jobs/state/results.h"

#include <errno.h>
#include <stdio.h>

#include "jobs/state/history.h"
#include "runtime/common/protocol/job_folder.h"

typedef struct {
    Path staged, current, replaced;
} Places;

static Places places_of(const Job *job) {
    const Store *store = job->ledger->store;
    const char *id = job->id.text;
    return (Places){store_path(store, "jobs/%s/" STAGED_ARTIFACTS, id), store_artifacts_path(store, id),
                    store_path(store, "jobs/%s/" REPLACED_ARTIFACTS "%lld", id, (long long)job->results)};
}

static bool move(const Path *from, const Path *to, Error *error) {
    return rename(from->text, to->text) == 0 ||
           fail_errno(error, ERROR_IO, "cannot rename %s to %s", from->text, to->text);
}

static bool put_back(const Job *job, const Places *places, Error *error) {
    janitor_discard(job->ledger->janitor, places->current.text);
    journal_before(&job->ledger->journal, journal_sync_folder, sql_text(job->id.text));
    return move(&places->replaced, &places->current, error);
}

bool result_restore(Job *job) {
    Places places = places_of(job);
    Error error;
    PathKind replaced;
    // A swap is undone so rarely that a failure to look is no reason to disown the artifacts.
    if (!path_inspect(places.replaced.text, &replaced, &error) || replaced == PATH_ABSENT ||
        put_back(job, &places, &error))
        return true;
    cJSON *data = cJSON_CreateObject();
    cJSON_AddStringToObject(data, "path", places.replaced.text);
    job_add_event(job, "notice", data, "The earlier result is whole in %s, but could not be put back: %s",
                  places.replaced.text, error.message);
    return false;
}

bool result_publish(Job *job, int64_t step, Error *error) {
    Places places = places_of(job);
    PathKind replaced;
    if (!path_inspect(places.replaced.text, &replaced, error) ||
        (replaced != PATH_ABSENT && !put_back(job, &places, error)) ||
        (!move(&places.current, &places.replaced, error) && errno != ENOENT) ||
        !move(&places.staged, &places.current, error))
        return false;
    journal_before(&job->ledger->journal, journal_sync_folder, sql_text(job->id.text));
    job->results++;
    job->artifacts_step = step;
    job_touch(job);
    return true;
}
