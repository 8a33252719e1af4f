#include "jobs/state/results.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "jobs/state/history.h"
#include "jobs/state/model_card.h"
#include "runtime/common/base/log.h"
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

cJSON *result_form(const Job *job, int64_t step) {
    if (job->status.pending_export)
        return cJSON_Duplicate(job->status.pending_export, true);
    cJSON *form = fields_to_json(EXPORT_FIELDS, &job->spec.export, 0);
    if (json_set(form, "step", cJSON_CreateNumber((double)step)) &&
        json_set(form, "merge", cJSON_CreateBool(job->spec.lora.merge)))
        return form;
    cJSON_Delete(form);
    return NULL;
}

// The ledger's lock is held, so the sync is left to the journal.
static bool add_card(const Job *job, int64_t step, const Path *folder, Error *error) {
    Buffer card = {0};
    Path path;
    cJSON *form = result_form(job, step);
    int descriptor = -1;
    bool written = (form || fail_memory(error)) && model_card_print(job, form, &card, error) &&
                   path_format(&path, error, "%s/" MODEL_CARD_FILE, folder->text) &&
                   ((descriptor = open(path.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)) >= 0 ||
                    fail_errno(error, ERROR_IO, "cannot create %s", path.text)) &&
                   file_write(descriptor, card.data, card.length, path.text, error);
    if (descriptor >= 0 && close(descriptor) != 0 && written)
        written = fail_errno(error, ERROR_IO, "cannot write %s", path.text);
    cJSON_Delete(form);
    buffer_free(&card);
    return written;
}

static void sync_card(Journal *journal, const SqlValue *values) {
    Path folder = store_artifacts_path(journal->store, values[1].text), path;
    Error error;
    int descriptor;
    if (!path_format(&path, &error, "%s/" MODEL_CARD_FILE, folder.text) ||
        !((descriptor = open(path.text, O_RDONLY | O_CLOEXEC)) >= 0 ||
          fail_errno(&error, ERROR_IO, "cannot open %s", path.text)) ||
        !file_finish(descriptor, path.text, &error) || !folder_sync(folder.text, &error))
        log_line("%s", error.message);
}

bool result_publish(Job *job, int64_t step, Error *error) {
    Places places = places_of(job);
    PathKind replaced;
    if (!add_card(job, step, &places.staged, error) || !path_inspect(places.replaced.text, &replaced, error) ||
        (replaced != PATH_ABSENT && !put_back(job, &places, error)) ||
        (!move(&places.current, &places.replaced, error) && errno != ENOENT) ||
        !move(&places.staged, &places.current, error))
        return false;
    journal_before(&job->ledger->journal, sync_card, sql_text(job->id.text));
    journal_before(&job->ledger->journal, journal_sync_folder, sql_text(job->id.text));
    job->results++;
    job->artifacts_step = step;
    job_touch(job);
    return true;
}
