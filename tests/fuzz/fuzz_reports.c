// Whatever children say, the journal can commit it, all that is served is JSON, and each step is served once.
// The first byte picks the task. Lines go to the two ranks in turn when the second is odd, else all to rank 0.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "jobs/internal.h"
#include "jobs/jobs.h"
#include "jobs/kinds/kinds.h"
#include "jobs/run/reports.h"
#include "jobs/state/residence.h"
#include "jobs/supervise/advance.h"
#include "tests/fuzz/fuzz.h"

static const char SPEC[] = "{\"model\": \"m\", \"train_dataset\": \"d.txt\", \"device\": \"cpu\", \"workers\": 2,"
                           " \"args\": {\"save_total_limit\": 2}}";
static char folder[] = "/dev/shm/lockstep-fuzz-XXXXXX"; // where syncs cost nothing
static Jobs *jobs;
static Error error;

static void require(bool holds) {
    if (holds)
        return;
    fprintf(stderr, "%s\n", error.message);
    abort();
}

static void close_jobs(void) {
    jobs_close(jobs);
    folder_remove(folder, &error);
}

// Without a supervisor's thread, whose part this plays.
static void open_jobs(void) {
    require(mkdtemp(folder));
    jobs = jobs_open(&(JobsOptions){.data_folder = folder, .base_folder = folder, .quiet = true}, &error);
    require(jobs);
    supervisor_stop(&jobs->supervisor);
    atexit(close_jobs);
}

static cJSON *parse(const char *text, size_t length) {
    cJSON *value = json_parse(text, length, 4 * JSON_MAX_DEPTH, &error);
    require(cJSON_IsObject(value));
    return value;
}

static ResourceId submit(void) {
    cJSON *spec = parse(SPEC, strlen(SPEC));
    Buffer reply = {0};
    require(jobs_submit(jobs, spec, NULL, &reply, NULL, &error));
    cJSON *job = parse(reply.data, reply.length);
    ResourceId id = resource_id(json_string(job, "id", ""));
    cJSON_Delete(spec);
    cJSON_Delete(job);
    buffer_free(&reply);
    return id;
}

// The linker's --wrap option puts this in the place of the real launch.
bool launch_nothing(Crew *crew, const LaunchOrder *order, Error *failure) __asm__("__wrap_launch_on_this_host");
bool launch_nothing(Crew *crew, const LaunchOrder *order, Error *failure) {
    (void)order, (void)failure;
    for (int rank = 0; rank < crew->size; rank++)
        crew->members[rank].local_world = crew->size;
    return true;
}

static void check_shown(const Run *run) {
    Buffer text = {0};
    buffer_append_text(&text, "{\"id\":0");
    bulletin_print(&jobs->ledger.bulletin, &run->ticket, JOB_RUNNING, false, &text);
    buffer_append_text(&text, "}");
    cJSON_Delete(parse(text.data, text.length));
    buffer_free(&text);
}

static void play_attempt(Job *job, Lane lane, const uint8_t *data, size_t size, bool in_turn) {
    Run *run = run_create(&jobs->supervisor.site, run_kind_for(job, lane), job, lane, 0, &error);
    require(run);
    run_advance(run);
    ChannelReader reader = {0};
    buffer_append(&reader.bytes, data, size);
    cJSON *report;
    for (int line = 0; run->job && channel_next(&reader, &report, &error) && report; line++) {
        run_take_report(run, in_turn ? line % run->workers : 0, report);
        cJSON_Delete(report);
        run->site->now += 1;
        run_advance(run);
        check_shown(run);
    }
    if (run->job)
        run_release(run);
    channel_reader_free(&reader);
    run_free(run);
}

static void check_record(void *context, const Record *record) {
    int64_t *steps = context;
    cJSON *value = parse(record->json, record->length);
    require(json_integer(value, "id", 0) == record->id && strcmp(json_string(value, "type", ""), record->type) == 0);
    require(record->kind != RECORD_METRICS || json_integer(value, "step", 0) == ++*steps);
    cJSON_Delete(value);
}

static void check_served(const char *id) {
    static const int KINDS[] = {RECORD_METRICS, RECORD_EVALUATION | RECORD_EVENT, RECORD_CHECKPOINT};
    int64_t steps = 0;
    RecordPage page;
    for (size_t i = 0; i < COUNT_OF(KINDS); i++)
        require(
            jobs_records(jobs, id, &(RecordQuery){KINDS[i], .limit = INT_MAX}, check_record, &steps, &page, &error));
    Buffer reply = {0};
    require(jobs_get(jobs, id, &reply, &error));
    cJSON *job = parse(reply.data, reply.length);
    require(json_integer(json_get(job, "progress"), "step", -1) == steps);
    cJSON_Delete(job);
    buffer_free(&reply);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < 2)
        return 0;
    if (!jobs)
        open_jobs();
    ResourceId id = submit();
    pthread_mutex_lock(&jobs->ledger.lock);
    Job *job = job_load(&jobs->ledger, id.text, &error);
    require(job);
    // A form feed ends one attempt's reports and begins the next's.
    for (const uint8_t *start = data + 2, *end = data + size, *stop = start; stop < end; start = stop + 1) {
        stop = memchr(start, '\f', (size_t)(end - start));
        stop = stop ? stop : end;
        play_attempt(job, data[0] == 'p' ? LANE_PREPARE : LANE_CPU, start, (size_t)(stop - start), data[1] % 2);
    }
    require(journal_wait(&jobs->ledger.journal, &error));
    pthread_mutex_unlock(&jobs->ledger.lock);
    check_served(id.text);
    require(jobs_delete(jobs, id.text, &error));
    return 0;
}
