// Everything the server can ask of jobs and uploads. All calls are thread-safe, and none waits for a child process.
// Resources travel as JSON text, in the shapes that the API serves.
#pragma once

#include "jobs/common/options.h"
#include "jobs/common/question.h"
#include "jobs/common/terms.h"
#include "runtime/common/base/files.h"
#include "runtime/common/spec/completion_spec.h"

typedef struct Jobs Jobs;

// Locks the data folder, migrates the database, takes up interrupted jobs, and starts supervising. Waits a few seconds
// at most to learn of the GPUs.
Jobs *jobs_open(const JobsOptions *options, Error *error);
// Starts nothing more, and has running jobs save and return to the queue. Reads keep working.
void jobs_begin_shutdown(Jobs *jobs);
// Waits for that to end, which takes at most JOBS_SHUTDOWN_SECONDS and a moment, and frees everything.
void jobs_close(Jobs *jobs);

// These append the job to `out` once the change is on disk. `idempotency_key` and `changes` may be NULL, as may the
// array `faults`, which gets the `param` and `message` of each fault that the spec has in itself.
bool jobs_submit(Jobs *jobs, const cJSON *spec, const char *idempotency_key, Buffer *out, cJSON *faults, Error *error);
bool jobs_get(Jobs *jobs, const char *id, Buffer *out, Error *error);
bool jobs_cancel(Jobs *jobs, const char *id, Buffer *out, Error *error);
bool jobs_pause(Jobs *jobs, const char *id, Buffer *out, Error *error);
bool jobs_resume(Jobs *jobs, const char *id, const cJSON *changes, Buffer *out, cJSON *faults, Error *error);
// Replaces its `name`, `metadata` or `priority`, in any state.
bool jobs_edit(Jobs *jobs, const char *id, const cJSON *changes, Buffer *out, cJSON *faults, Error *error);
// Starts making artifacts as the request's `step`, `merge`, `dtype` and `gguf` say. `artifacts_path` is null until an
// `export` event follows.
bool jobs_export(Jobs *jobs, const char *id, const cJSON *request, Buffer *out, cJSON *faults, Error *error);
// A job that has processes, or whose weights another has yet to read, is ERROR_CONFLICT.
bool jobs_delete(Jobs *jobs, const char *id, Error *error);

// Newest first.
bool jobs_list(Jobs *jobs, const JobQuery *query, ItemVisitor *visit, void *context, bool *has_more, Error *error);
// The newest `limit` jobs whose models continue text, and that have a result or a checkpoint: `id`, `name`,
// `created_at`, `artifacts_step` (null without a result), and `checkpoints`, an array of their steps in order.
bool jobs_list_models(Jobs *jobs, int limit, ItemVisitor *visit, void *context, Error *error);
// Appends the job, if `model`, which is "job-ID" or "job-ID@step", could be asked.
bool jobs_get_of_model(Jobs *jobs, const char *model, Buffer *out, Error *error);
// Has the model loaded, if it is not, and returns at once. Close the question.
Question *jobs_ask(Jobs *jobs, const CompletionSpec *spec, QuestionListener listener, Error *error);
// Those that are running, and then those that ended at `ended_since` or later, the latest first, but no dry run. Each
// has only the members that are stored with its state, such as `id`, `name`, `plan` and `progress`.
bool jobs_list_recent(Jobs *jobs, int64_t ended_since, int limit, ItemVisitor *visit, void *context, bool *has_more,
                      Error *error);

// In order of id. Takes time in proportion to the page, not to the history. Checkpoints are events too, so RECORD_EVENT
// includes every one ever saved; RECORD_CHECKPOINT alone gives those that still exist, with `best` and `recovery` as
// they are now.
bool jobs_records(Jobs *jobs, const char *id, const RecordQuery *query, RecordVisitor *visit, void *context,
                  RecordPage *page, Error *error);

// The submissions, changes of state and deletions of all jobs, by the query's `after` and `limit`. They have a sequence
// of ids of their own. Only the latest are kept, and a record of the type `gap` stands for any that are gone.
bool jobs_changes(Jobs *jobs, const RecordQuery *query, RecordVisitor *visit, void *context, RecordPage *page,
                  Error *error);
// 0 before the first.
bool jobs_last_change(Jobs *jobs, int64_t *id, Error *error);

enum { LOG_OF_PREPARATION = -1 };

// The file that holds a rank's output. It may not exist yet.
bool jobs_log_path(Jobs *jobs, const char *id, int rank, Path *path, Error *error);
// The flat folder of results. Empty text when the job has none yet.
bool jobs_artifacts_path(Jobs *jobs, const char *id, Path *path, Error *error);

// Each device: `id` ("cpu", "cuda:0"), `type`, `name`, `memory_bytes`, `available`, `reason`, and `jobs` holding it.
void jobs_devices(Jobs *jobs, ItemVisitor *visit, void *context);
// Whether the database could be written when that was last tried. Never waits, and has it tried again soon.
bool jobs_are_healthy(Jobs *jobs, Error *error);
JobStatistics jobs_statistics(Jobs *jobs);

// A dataset being received. Nothing of it is left after `upload_abort`, or after a crash and the next start.
typedef struct Upload Upload;

Upload *upload_begin(Jobs *jobs, Error *error);
bool upload_write(Upload *upload, const void *bytes, size_t size, Error *error);
// Each of these frees the upload. `expires_after` is in seconds, or 0 for never. `out` gets OpenAI's file object.
bool upload_commit(Upload *upload, const char *filename, const char *purpose, int64_t expires_after, Buffer *out,
                   Error *error);
void upload_abort(Upload *upload);

bool uploads_list(Jobs *jobs, const UploadQuery *query, ItemVisitor *visit, void *context, bool *has_more,
                  Error *error);
bool uploads_get(Jobs *jobs, const char *id, Buffer *out, Error *error);
bool uploads_path(Jobs *jobs, const char *id, Path *path, Error *error);
// A file that a job has yet to tokenize is ERROR_CONFLICT.
bool uploads_delete(Jobs *jobs, const char *id, Error *error);
