#include "jobs/store/leftovers.h"

#include <fnmatch.h>

#include "runtime/common/protocol/cache_drafts.h"

typedef struct {
    Journal *journal;
    const char *job_id;
    const char *superseded; // SQL that has a row if the entry named ?2 of the job ?1 is superseded
} Sweep;

// A checkpoint without a record was damaged, or saved just before a kill. It goes once the job has secured more.
static const char PASSED_CHECKPOINT[] =
    "SELECT 1 FROM jobs, (SELECT CAST(substr(?2, 6) AS INTEGER) AS own) WHERE id = ?1 AND ?2 = 'step-' || own"
    " AND NOT EXISTS (SELECT 1 FROM checkpoints WHERE job = number AND step = own)"
    " AND (state = 'succeeded' OR EXISTS (SELECT 1 FROM checkpoints WHERE job = number AND step > own))";
static const char REPLACED_RESULT[] =
    "SELECT 1 FROM jobs, (SELECT CAST(substr(?2, length('" REPLACED_ARTIFACTS "') + 1) AS INTEGER) AS own)"
    " WHERE id = ?1 AND ?2 = '" REPLACED_ARTIFACTS "' || own AND own < results";

static bool is_temporary(const char *name) {
    return fnmatch("*.partial", name, 0) == 0 || fnmatch("*.tmp", name, 0) == 0;
}

static bool sweep_entry(void *context, const char *folder, const char *name, Error *error) {
    const Sweep *sweep = context;
    Path path;
    bool goes =
        is_temporary(name) || (sweep->superseded && store_finds(sweep->journal->store, sweep->superseded,
                                                                sql_text(sweep->job_id), sql_text(name)) == ANSWER_YES);
    if (goes && path_format(&path, error, "%s/%s", folder, name))
        janitor_discard(sweep->journal->janitor, path.text);
    return true;
}

// What a failure leaves is only space, which the next sweep or the job's deletion frees.
static void sweep_job(Journal *journal, const SqlValue *values) {
    static const struct {
        const char *name, *superseded;
    } FOLDERS[] = {{".", REPLACED_RESULT}, {"checkpoints", PASSED_CHECKPOINT}, {"model", NULL}, {"inherited", NULL}};
    const char *id = values[1].text;
    for (size_t i = 0; i < COUNT_OF(FOLDERS); i++)
        folder_visit(store_path(journal->store, "jobs/%s/%s", id, FOLDERS[i].name).text, sweep_entry,
                     &(Sweep){journal, id, FOLDERS[i].superseded}, &(Error){0});
    cache_drafts_sweep(store_path(journal->store, "cache").text);
}

void leftovers_sweep(Journal *journal, const char *job_id) {
    journal_after(journal, sweep_job, sql_text(job_id));
}
