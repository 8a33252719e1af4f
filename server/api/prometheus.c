// Prometheus's text format. Every label takes its values from a fixed set: no job's id or name is ever one.
#include "server/api/handlers.h"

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
    (void)error;
    Buffer *out = &request->reply.body;
    const Server *server = request->server;
    describe(out, "build_info", "gauge", "The running version.");
    buffer_append_text(out, "lockstep_build_info{version=\"" LOCKSTEP_VERSION "\"} 1\n");
    add_single(out, "start_time_seconds", "gauge", "When the server started.", (int64_t)server->start_time);
    add_jobs(out, request->jobs);
    describe(out, "device_jobs", "gauge", "Jobs that hold each device.");
    jobs_devices(request->jobs, add_device, out);
    add_single(out, "open_streams", "gauge", "Clients that are following a job.", server->traffic.open_streams);
    add_requests(out, server);
    add_durations(out, &server->traffic);
    return true;
}
