#include "server/api/routes.h"

#include "server/api/handlers.h"

#define CHOICES(...)                                                                                                   \
    .type = PARAMETER_CHOICE, .choices = (const char *const[]) {                                                       \
        __VA_ARGS__, NULL                                                                                              \
    }
#define LIMIT(usual, most)                                                                                             \
    {                                                                                                                  \
        "limit", "The most items in the page. More than " #most " counts as " #most ".", PARAMETER_COUNT,              \
            .minimum = 1, .maximum = (most), .fallback = (usual)                                                       \
    }
#define AFTER_ITEM                                                                                                     \
    { .name = "after", .description = "The id of the last item of the page before." }
#define AFTER_RECORD                                                                                                   \
    { .name = "after", .description = "Only records with a higher id.", .type = PARAMETER_COUNT }
#define METADATA                                                                                                       \
    { .name = "metadata", .description = "Pairs that the job's metadata must all hold.", .type = PARAMETER_PAIRS }
#define TABLE_FORMAT                                                                                                   \
    { "format", "A page of JSON, the default, or all records as CSV.", CHOICES("json", "csv") }
#define STREAM_FORMAT                                                                                                  \
    { "format", "Server-sent events, the default, or JSON lines.", CHOICES("sse", "ndjson") }

static const Parameter JOB_PAGE[] = {
    {"state", "Only jobs in this state.",
     CHOICES("preparing", "queued", "running", "paused", "succeeded", "failed", "cancelled")},
    {"dry_run", "Only dry runs, or only other jobs.", CHOICES("true", "false")},
    {"name", "Only jobs with exactly this name.", .type = PARAMETER_TEXT},
    {"id_prefix", "Only jobs whose id begins with this, such as job-7f3.", .type = PARAMETER_TEXT},
    METADATA,
    AFTER_ITEM,
    LIMIT(100, 1000),
    {0},
};

static const Parameter RECORD_PAGE[] = {
    AFTER_RECORD,
    LIMIT(1000, 10000),
    {0},
};

static const Parameter EVALUATION_PAGE[] = {TABLE_FORMAT, AFTER_RECORD, LIMIT(1000, 10000), {0}};

static const Parameter ARTIFACT_PAGE[] = {
    {.name = "after", .description = "The name of the last artifact of the page before."},
    LIMIT(10000, 10000),
    {0},
};

static const Parameter METRICS_PAGE[] = {
    TABLE_FORMAT,
    AFTER_RECORD,
    {"after_step", "Only later steps.", .type = PARAMETER_COUNT},
    {"before_step", "Only earlier steps.", PARAMETER_COUNT, .minimum = 1},
    {"max_points", "Thins the steps evenly to at most this many, keeping the last.", PARAMETER_COUNT, .minimum = 1,
     .maximum = 10000},
    LIMIT(1000, 10000),
    {0},
};

static const Parameter STREAM[] = {STREAM_FORMAT, AFTER_RECORD, {0}};

static const Parameter STREAM_OF_CHANGES[] = {
    STREAM_FORMAT,
    {"after", "Only changes with a higher id. By default those from now on.", .type = PARAMETER_COUNT},
    {0},
};

static const Parameter LOG_PART[] = {
    {"rank", "A rank, or `prepare`. By default rank 0, or the preparation until rank 0 has a log.",
     .type = PARAMETER_TEXT},
    {"offset", "Starts at this byte. A poller passes the last reply's X-Next-Offset.", .type = PARAMETER_COUNT},
    {"tail", "Only this many lines from the end.", .type = PARAMETER_COUNT},
    {"after", "Skips this many lines.", .type = PARAMETER_COUNT},
    {"limit", "The most lines. By default all.", PARAMETER_COUNT, .minimum = 1},
    {0},
};

static const Parameter FILE_PAGE[] = {
    {"purpose", "Only files with this purpose.", .type = PARAMETER_TEXT},
    {"order", "By age. Newest first by default.", CHOICES("desc", "asc")},
    AFTER_ITEM,
    LIMIT(10000, 10000),
    {0},
};

static const Parameter FINE_TUNING_PAGE[] = {METADATA, AFTER_ITEM, LIMIT(20, 1000), {0}};
static const Parameter FINE_TUNING_EVENT_PAGE[] = {AFTER_ITEM, LIMIT(20, 1000), {0}};
static const Parameter FINE_TUNING_CHECKPOINT_PAGE[] = {AFTER_ITEM, LIMIT(10, 1000), {0}};

#define TEXT "text/plain; charset=utf-8"
#define BYTES "application/octet-stream"

const Route ROUTES[] = {
    {"GET", "/v1/jobs/{id}", "getJob", "Show a job", api_get_job, WORK_INSTANT, .gives = "Job"},
    {"GET", "/v1/jobs", "listJobs", "List jobs, newest first", api_list_jobs, WORK_READ, .parameters = JOB_PAGE,
     .gives_list_of = "Job"},
    {"POST", "/v1/jobs", "submitJob", "Submit a job", api_submit_job, WORK_CHANGE, .creates = true,
     .header = "Idempotency-Key", .body = BODY_JSON, .takes = "Spec", .gives = "Job"},
    {"PATCH", "/v1/jobs/{id}", "editJob", "Change a job's name, metadata or priority", api_edit_job, WORK_CHANGE,
     .body = BODY_JSON, .takes = "Edit", .gives = "Job"},
    {"DELETE", "/v1/jobs/{id}", "deleteJob", "Delete a job that is not running, with its files", api_delete_job,
     WORK_CHANGE, .gives = "Deleted"},
    {"POST", "/v1/jobs/{id}/cancel", "cancelJob", "Cancel a job", api_cancel_job, WORK_STOP, .gives = "Job"},
    {"POST", "/v1/jobs/{id}/pause", "pauseJob", "Save a job and free its devices", api_pause_job, WORK_STOP,
     .gives = "Job"},
    {"POST", "/v1/jobs/{id}/resume", "resumeJob", "Resume a paused, failed or cancelled job", api_resume_job,
     WORK_CHANGE, .body = BODY_OPTIONAL_JSON, .takes = "Resume", .gives = "Job"},
    {"POST", "/v1/jobs/{id}/export", "exportJob", "Make a job's artifacts anew, or from a checkpoint", api_export_job,
     WORK_CHANGE, .body = BODY_JSON, .takes = "Export", .gives = "Job"},
    {"GET", "/v1/jobs/{id}/metrics", "listMetrics", "List a job's steps", api_list_metrics, WORK_READ,
     .parameters = METRICS_PAGE, .gives_list_of = "Metrics"},
    {"GET", "/v1/jobs/{id}/evaluations", "listEvaluations", "List a job's evaluations", api_list_evaluations,
     WORK_INSTANT, .parameters = EVALUATION_PAGE, .gives_list_of = "Evaluation"},
    {"GET", "/v1/jobs/{id}/events", "listEvents", "List a job's events", api_list_events, WORK_INSTANT,
     .parameters = RECORD_PAGE, .gives_list_of = "Event"},
    {"GET", "/v1/jobs/{id}/checkpoints", "listCheckpoints", "List a job's checkpoints", api_list_checkpoints,
     WORK_INSTANT, .parameters = RECORD_PAGE, .gives_list_of = "Checkpoint"},
    {"GET", "/v1/jobs/{id}/stream", "streamJob", "Follow a job's metrics, evaluations and events until it ends",
     api_stream_job, WORK_INSTANT, .parameters = STREAM, .header = "Last-Event-ID", .media_type = "text/event-stream"},
    {"GET", "/v1/stream", "streamChanges", "Follow every job's changes of state", api_stream_changes, WORK_INSTANT,
     .parameters = STREAM_OF_CHANGES, .header = "Last-Event-ID", .media_type = "text/event-stream"},
    {"GET", "/v1/jobs/{id}/logs", "getLogs", "Read a rank's output", api_get_logs, WORK_SCAN, .parameters = LOG_PART,
     .media_type = TEXT},
    {"GET", "/v1/jobs/{id}/artifacts", "listArtifacts", "List the files of a job's result", api_list_artifacts,
     WORK_SCAN, .parameters = ARTIFACT_PAGE, .gives_list_of = "Artifact"},
    {"GET", "/v1/jobs/{id}/artifacts/{name}", "getArtifact", "Download a file of a job's result", api_get_artifact,
     WORK_READ, .media_type = BYTES},

    {"POST", "/v1/files", "uploadFile", "Upload a dataset", api_upload_file, WORK_CHANGE, .body = BODY_UPLOAD,
     .takes = "Upload", .gives = "File"},
    {"GET", "/v1/files", "listFiles", "List uploads", api_list_files, WORK_READ, .parameters = FILE_PAGE,
     .gives_list_of = "File"},
    {"GET", "/v1/files/{id}", "getFile", "Show an upload or a result file", api_get_file, WORK_INSTANT,
     .gives = "File"},
    {"GET", "/v1/files/{id}/content", "getFileContent", "Download an upload or a result file", api_get_file_content,
     WORK_READ, .media_type = BYTES},
    {"DELETE", "/v1/files/{id}", "deleteFile", "Delete an upload", api_delete_file, WORK_CHANGE, .gives = "Deleted"},

    {"POST", "/v1/fine_tuning/jobs", "createFineTuningJob", "Submit a job, in OpenAI's terms", api_create_fine_tuning,
     WORK_CHANGE, .header = "Idempotency-Key", .body = BODY_JSON, .takes = "FineTuningRequest",
     .gives = "FineTuningJob"},
    {"GET", "/v1/fine_tuning/jobs", "listFineTuningJobs", "List jobs, newest first", api_list_fine_tunings, WORK_READ,
     .parameters = FINE_TUNING_PAGE, .gives_list_of = "FineTuningJob"},
    {"GET", "/v1/fine_tuning/jobs/{id}", "getFineTuningJob", "Show a job", api_get_fine_tuning, WORK_INSTANT,
     .gives = "FineTuningJob"},
    {"POST", "/v1/fine_tuning/jobs/{id}/cancel", "cancelFineTuningJob", "Cancel a job", api_cancel_fine_tuning,
     WORK_STOP, .gives = "FineTuningJob"},
    {"POST", "/v1/fine_tuning/jobs/{id}/pause", "pauseFineTuningJob", "Pause a job", api_pause_fine_tuning, WORK_STOP,
     .gives = "FineTuningJob"},
    {"POST", "/v1/fine_tuning/jobs/{id}/resume", "resumeFineTuningJob", "Resume a job", api_resume_fine_tuning,
     WORK_CHANGE, .gives = "FineTuningJob"},
    {"GET", "/v1/fine_tuning/jobs/{id}/events", "listFineTuningEvents", "List a job's steps and events, newest first",
     api_list_fine_tuning_events, WORK_READ, .parameters = FINE_TUNING_EVENT_PAGE, .gives_list_of = "FineTuningEvent"},
    {"GET", "/v1/fine_tuning/jobs/{id}/checkpoints", "listFineTuningCheckpoints",
     "List a job's checkpoints, newest first", api_list_fine_tuning_checkpoints, WORK_READ,
     .parameters = FINE_TUNING_CHECKPOINT_PAGE, .gives_list_of = "FineTuningCheckpoint"},

    {"GET", "/v1/models", "listModels", "List the results and checkpoints that can be asked", api_list_models,
     WORK_READ, .gives_list_of = "Model"},
    {"GET", "/v1/models/{id}", "getModel", "Show one", api_get_model, WORK_READ, .gives = "Model"},
    {"POST", "/v1/chat/completions", "createChatCompletion", "Have a model answer a conversation", api_chat, WORK_READ,
     .body = BODY_JSON, .takes = "CompletionRequest", .gives = "Completion"},
    {"POST", "/v1/completions", "createCompletion", "Have a model continue a prompt", api_complete, WORK_READ,
     .body = BODY_JSON, .takes = "CompletionRequest", .gives = "Completion"},

    {"GET", "/v1/devices", "listDevices", "List the devices and the jobs that hold them", api_list_devices,
     WORK_INSTANT, .gives_list_of = "Device"},
    {"GET", "/v1/session", "getSession", "Show what the caller may do", api_get_session, WORK_INSTANT, .public = true,
     .gives = "Session"},
    {"POST", "/v1/session", "openSession", "Set a cookie that lets a browser read", api_open_session, WORK_INSTANT,
     .public = true, .gives = "Session"},
    {"DELETE", "/v1/session", "closeSession", "Remove that cookie", api_close_session, WORK_INSTANT, .public = true,
     .gives = "Session"},
    {"GET", "/healthz", "getHealth", "Check that the server answers and can write its database", api_get_health,
     WORK_INSTANT, .public = true, .gives = "Health"},
    {"GET", "/metrics", "getPrometheus", "Read the server's metrics, for Prometheus", api_get_prometheus, WORK_INSTANT,
     .media_type = "text/plain; version=0.0.4; charset=utf-8"},
    {"GET", "/openapi.json", "getOpenApi", "Read this document", api_get_openapi, WORK_INSTANT, .public = true},
    {"GET", "/", "getDashboard", "Open the dashboard", api_get_asset, WORK_INSTANT, .public = true,
     .media_type = "text/html"},
    {"GET", "/{path}", "getAsset", "Fetch one of the dashboard's files", api_get_asset, WORK_INSTANT, .public = true,
     .media_type = "*/*"},
};

const size_t ROUTE_COUNT = COUNT_OF(ROUTES);
_Static_assert(COUNT_OF(ROUTES) < TRAFFIC_MAX_ROUTES, "each route has counters, and so do unrouted requests");
