// Prometheus's text format. Only the series of recent jobs, which are capped, have labels that are not from a fixed
// set.
#include <math.h>

#include "runtime/common/base/clock.h"
#include "server/api/handlers.h"

enum { MAX_RECENT_JOBS = 100, INSTANT_JOBS = 16, RECENT_SECONDS = 15 * 60 };

// A job's member `section.key`. It has no sample while that is null.
static const struct {
    const char *name, *section, *key, *help;
} JOB_SERIES[] = {
    {"job_step", "progress", "step", "The last step applied."},
    {"job_planned_steps", "plan", "total_steps", "The steps of the plan."},
    {"job_epoch", "progress", "epoch", "Epochs done."},
    {"job_loss", "progress", "loss", "The last step's loss."},
    {"job_examples_seen", "progress", "examples_seen", "Examples trained on. It goes back with the job."},
    {"job_tokens_seen", "progress", "tokens_seen", "Tokens trained on. It goes back with the job."},
    {"job_effective_batch_size", "progress", "effective_batch_size", "Examples in a step."},
    {"job_tokens_per_second", "progress", "tokens_per_second", "The last step's speed."},
    {"job_eta_seconds", "progress", "eta_seconds", "The time left."},
    {"job_evaluation_loss", "last_evaluation", "loss", "The last evaluation's loss."},
};

static void describe(Buffer *out, const char *name, const char *type, const char *help) {
    buffer_printf(out, "# HELP lockstep_%s %s\n# TYPE lockstep_%s %s\n", name, help, name, type);
}

static void add_single(Buffer *out, const char *name, const char *type, const char *help, int64_t value) {
    describe(out, name, type, help);
    buffer_printf(out, "lockstep_%s %lld\n", name, (long long)value);
}

static void add_jobs(Buffer *out, Jobs *jobs) {
    JobStatistics counts = jobs_statistics(jobs);
    describe(out, "jobs", "gauge", "Stored jobs, by state.");
    for (JobState state = 0; state < JOB_STATE_COUNT; state++)
        buffer_printf(out, "lockstep_jobs{state=\"%s\"} %lld\n", job_state_name(state), (long long)counts.jobs[state]);
    add_single(out, "steps_total", "counter", "Training steps applied.", counts.steps);
    add_single(out, "examples_total", "counter", "Examples trained on.", counts.examples);
    add_single(out, "tokens_total", "counter", "Tokens trained on.", counts.tokens);
    add_single(out, "restarts_total", "counter", "Times that a job went back to a checkpoint.", counts.restarts);
    add_single(out, "stalls_total", "counter", "Ranks found stalled.", counts.stalls);
}

// The format wants each metric's samples together, and the jobs come one at a time.
typedef struct {
    Buffer info, series[COUNT_OF(JOB_SERIES)];
} JobSamples;

static void add_label(Buffer *out, const char *label, const char *value) {
    buffer_printf(out, ",%s=\"", label);
    for (; *value; value++) {
        buffer_append_text(out, strchr("\\\"\n", *value) ? "\\" : "");
        buffer_append(out, *value == '\n' ? "n" : value, 1);
    }
    buffer_append_text(out, "\"");
}

static void sample_job(void *context, const char *json, size_t length) {
    JobSamples *samples = context;
    cJSON *job = cJSON_ParseWithLength(json, length);
    const char *id = json_string(job, "id", NULL);
    if (id) {
        buffer_printf(&samples->info, "lockstep_job_info{job_id=\"%s\"", id);
        add_label(&samples->info, "name", json_string(job, "name", ""));
        add_label(&samples->info, "state", json_string(job, "state", ""));
        buffer_append_text(&samples->info, "} 1\n");
    }
    for (size_t i = 0; id && i < COUNT_OF(JOB_SERIES); i++) {
        double value = json_number(json_get(job, JOB_SERIES[i].section), JOB_SERIES[i].key, NAN);
        if (isnan(value))
            continue;
        buffer_printf(&samples->series[i], "lockstep_%s{job_id=\"%s\"} ", JOB_SERIES[i].name, id);
        json_print_number(&samples->series[i], value);
        buffer_append_text(&samples->series[i], "\n");
    }
    cJSON_Delete(job);
}

// Frees `samples`.
static void add_samples(Buffer *out, const char *name, const char *help, Buffer *samples) {
    describe(out, name, "gauge", help);
    buffer_append_text(out, buffer_text(samples));
    out->failed |= samples->failed;
    buffer_free(samples);
}

static bool add_recent_jobs(Buffer *out, Jobs *jobs, int limit, bool *has_more, Error *error) {
    JobSamples samples = {0};
    bool listed =
        jobs_list_recent(jobs, (int64_t)clock_unix() - RECENT_SECONDS, limit, sample_job, &samples, has_more, error);
    add_samples(out, "job_info", "The name and state of each job that is running or has just ended.", &samples.info);
    for (size_t i = 0; i < COUNT_OF(JOB_SERIES); i++)
        add_samples(out, JOB_SERIES[i].name, JOB_SERIES[i].help, &samples.series[i]);
    return listed;
}

static void add_device(void *out, const char *json, size_t length) {
    cJSON *device = cJSON_ParseWithLength(json, length);
    buffer_printf(out, "lockstep_device_jobs{device=\"%s\"} %d\n", json_string(device, "id", ""),
                  cJSON_GetArraySize(json_get(device, "jobs")));
    cJSON_Delete(device);
}

static void add_requests(Buffer *out, const Server *server) {
    describe(out, "http_requests_total", "counter", "Requests answered, by the API's operation and class of status.");
    for (size_t route = 0; route <= server->route_count; route++) {
        for (int status = 0; status < TRAFFIC_STATUS_CLASSES; status++) {
            long long count = server->traffic.replies[route][status];
            if (count)
                buffer_printf(out, "lockstep_http_requests_total{operation=\"%s\",status=\"%dxx\"} %lld\n",
                              route < server->route_count ? server->routes[route].operation : "unknown", status, count);
        }
    }
}

static void add_durations(Buffer *out, const Traffic *traffic) {
    static const char NAME[] = "http_request_duration_seconds";
    describe(out, NAME, "histogram", "Time from a request's last byte until its reply is ready.");
    long long count = 0;
    for (int bucket = 0; bucket < TRAFFIC_BUCKETS - 1; bucket++) {
        count += traffic->durations[bucket];
        buffer_printf(out, "lockstep_%s_bucket{le=\"%g\"} %lld\n", NAME, TRAFFIC_BUCKET_SECONDS[bucket], count);
    }
    count += traffic->durations[TRAFFIC_BUCKETS - 1];
    buffer_printf(out, "lockstep_%s_bucket{le=\"+Inf\"} %lld\n", NAME, count);
    buffer_printf(out, "lockstep_%s_sum %.9f\n", NAME, 1e-9 * (double)traffic->total_nanoseconds);
    buffer_printf(out, "lockstep_%s_count %lld\n", NAME, count);
}

bool api_get_prometheus(Request *request, Error *error) {
    Buffer *out = &request->reply.body;
    const Server *server = request->server;
    bool instant = request->work == WORK_INSTANT, has_more = false;
    // The rest needs no database, and is wanted most when that fails.
    bool listed = add_recent_jobs(out, request->jobs, instant ? INSTANT_JOBS : MAX_RECENT_JOBS, &has_more, error);
    if (instant && has_more) {
        reply_later(request);
        return true;
    }
    add_single(out, "job_series_incomplete", "gauge", "1 if recent jobs were too many, or could not be read.",
               has_more || !listed);
    describe(out, "build_info", "gauge", "The running version.");
    buffer_append_text(out, "lockstep_build_info{version=\"" LOCKSTEP_VERSION "\"} 1\n");
    add_single(out, "start_time_seconds", "gauge", "When the server started.", (int64_t)server->start_time);
    add_jobs(out, request->jobs);
    describe(out, "device_jobs", "gauge", "Jobs that hold each device.");
    jobs_devices(request->jobs, add_device, out);
    add_single(out, "open_streams", "gauge", "Clients that are following a stream.", server->traffic.open_streams);
    add_requests(out, server);
    add_durations(out, &server->traffic);
    return true;
}
