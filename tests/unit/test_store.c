// Jobs in this process, shut down from the start so that nothing is launched. Histories are put in with SQL.
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "jobs/internal.h"
#include "jobs/jobs.h"
#include "runtime/common/base/clock.h"
#include "tests/unit/unit.h"

#define SPEC(more) "{\"model\": \"m\", \"train_dataset\": \"d.txt\", \"device\": \"cpu\"" more "}"
#define NUMBERS(count)                                                                                                 \
    "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < " #count ")"
#define eventually(condition)                                                                                          \
    for (double give_up = clock_monotonic() + 60; !(condition); usleep(2000))                                          \
    assert_true(clock_monotonic() < give_up)

static Path folder;
static Jobs *jobs;
static sqlite3 *outside; // a connection of the test's own
static Error error;
static Buffer reply;
// SQLite's instructions on this thread: a cost that does not depend on the machine's load.
static _Thread_local int64_t instructions;

static int count_instruction(void *unused) {
    (void)unused;
    instructions++;
    return 0;
}

static int watch_connection(sqlite3 *connection, char **message, const sqlite3_api_routines *routines) {
    (void)message, (void)routines;
    sqlite3_progress_handler(connection, 1, count_instruction, NULL);
    return SQLITE_OK;
}

// Shutting down after `jobs_open` would be too late for a job that was waiting.
bool real_supervisor_start(Supervisor *opening, Error *failure) __asm__("__real_supervisor_start");
bool start_shut_down(Supervisor *opening, Error *failure) __asm__("__wrap_supervisor_start");
bool start_shut_down(Supervisor *opening, Error *failure) {
    supervisor_begin_shutdown(opening);
    return real_supervisor_start(opening, failure);
}

static Jobs *try_open(void) {
    return jobs_open(&(JobsOptions){.data_folder = folder.text, .base_folder = "/", .quiet = true}, &error);
}

static void reopen(void) {
    jobs_close(jobs);
    jobs = try_open();
    assert_ok(jobs, &error);
}

static int set_up(void **state) {
    (void)state;
    Path database;
    assert_ok(path_format(&folder, &error, "%s", scratch_path("data")), &error);
    assert_ok(path_format(&database, &error, "%s/lockstep.db", folder.text), &error);
    reopen();
    return sqlite3_open(database.text, &outside) || sqlite3_busy_timeout(outside, 60000);
}

static int tear_down(void **state) {
    (void)state;
    sqlite3_close(outside);
    jobs_close(jobs);
    jobs = NULL;
    buffer_free(&reply);
    return !folder_remove(folder.text, &error);
}

// Runs the statements, and gives the first value of the last.
static int64_t sql(const char *script) {
    int64_t value = 0;
    for (sqlite3_stmt *statement; *script; sqlite3_finalize(statement)) {
        if (sqlite3_prepare_v2(outside, script, -1, &statement, &script) || sqlite3_step(statement) < SQLITE_ROW)
            fail_msg("%s", sqlite3_errmsg(outside));
        value = sqlite3_column_int64(statement, 0);
    }
    return value;
}

static Buffer *fresh_reply(void) {
    buffer_clear(&reply);
    return &reply;
}

static ResourceId id_in_reply(void) {
    cJSON *resource = json_parse(reply.data, reply.length, JSON_MAX_DEPTH, &error);
    assert_ok(resource, &error);
    ResourceId id = resource_id(json_string(resource, "id", ""));
    cJSON_Delete(resource);
    return id;
}

static bool try_submit(const char *text, const char *key) {
    cJSON *spec = cJSON_Parse(text);
    bool accepted = jobs_submit(jobs, spec, key, fresh_reply(), NULL, &error);
    cJSON_Delete(spec);
    return accepted;
}

static ResourceId submit(const char *text, const char *key) {
    assert_ok(try_submit(text, key), &error);
    return id_in_reply();
}

static const char *show(ResourceId id) {
    assert_ok(jobs_get(jobs, id.text, fresh_reply(), &error), &error);
    return reply.data;
}

static void note_id(void *context, const Record *record) {
    buffer_printf(context, "%lld ", (long long)record->id);
}

// The page's ids, and "..." if there are more.
static const char *page_of(ResourceId id, RecordQuery query) {
    RecordPage page;
    assert_ok(jobs_records(jobs, id.text, &query, note_id, fresh_reply(), &page, &error), &error);
    buffer_append_text(&reply, page.has_more ? "..." : "");
    return buffer_text(&reply);
}

static void note_job(void *context, const char *json, size_t length) {
    cJSON *job = json_parse(json, length, JSON_MAX_DEPTH, &error);
    buffer_printf(context, "%s ", json_string(job, "id", "?"));
    cJSON_Delete(job);
}

static void refuses_a_second_server_and_a_newer_database(void **state) {
    (void)state;
    assert_int_equal(sql("PRAGMA user_version"), MIGRATION_COUNT);
    assert_null(try_open());
    assert_contains(error.message, "another Lockstep server is using the data folder");
    jobs_close(jobs);
    sql("PRAGMA user_version = 999");
    assert_null(jobs = try_open());
    assert_contains(error.message, "schema version 999");
    assert_int_equal(sql("PRAGMA user_version"), 999);
}

static bool read_sync_setting(Database *database, void *setting, Error *unused) {
    (void)unused;
    *(int64_t *)setting = row_integer_or(database_query(database, "PRAGMA synchronous"), -1);
    return true;
}

static void syncs_every_commit(void **state) {
    (void)state;
    int64_t setting = 0;
    assert_ok(store_write(jobs->ledger.store, read_sync_setting, &setting, &error), &error);
    assert_int_equal(setting, 2); // FULL: with less, a power cut could take back an id that was served
    assert_int_equal(sql("SELECT journal_mode = 'wal' FROM pragma_journal_mode"), 1);
}

static void a_key_names_one_job_across_restarts(void **state) {
    (void)state;
    ResourceId first = submit(SPEC(", \"name\": \"a\", \"sample_prompts\": [\"x\", \"y\"]"), "key");
    reopen();
    assert_string_equal(submit(SPEC(", \"sample_prompts\": [\"x\", \"y\"], \"name\": \"a\""), "key").text, first.text);
    assert_false(try_submit(SPEC(", \"name\": \"a\", \"sample_prompts\": [\"y\", \"x\"]"), "key"));
    assert_int_equal(error.code, ERROR_CONFLICT);
    assert_int_equal(jobs_statistics(jobs).jobs[JOB_PREPARING], 1);
    assert_ok(jobs_delete(jobs, first.text, &error), &error);
    assert_string_not_equal(submit(SPEC(""), "key").text, first.text);
}

static void the_queue_keeps_its_order_and_its_limit(void **state) {
    (void)state;
    ResourceId old = submit(SPEC(""), NULL), young = submit(SPEC(""), NULL);
    ResourceId urgent = submit(SPEC(", \"priority\": 1"), NULL);
    reopen();
    assert_contains(show(urgent), "\"queue_position\":1,");
    assert_contains(show(young), "\"queue_position\":3,");
    assert_ok(jobs_pause(jobs, old.text, fresh_reply(), &error), &error);
    assert_contains(reply.data, "\"queue_position\":null,");
    assert_contains(show(young), "\"queue_position\":2,");
    assert_ok(jobs_resume(jobs, old.text, NULL, fresh_reply(), NULL, &error), &error);
    assert_contains(reply.data, "\"queue_position\":2,");
    bulletin_count(&jobs->ledger.bulletin, &(JobStatistics){.jobs = {[JOB_QUEUED] = JOBS_MAX_WAITING - 4}});
    submit(SPEC(""), NULL);
    assert_false(try_submit(SPEC(""), NULL));
    assert_int_equal(error.code, ERROR_QUEUE_FULL);
}

static void pages_of_records_cost_what_they_hold(void **state) {
    (void)state;
    ResourceId id = submit(SPEC(""), NULL);
    // Step s has id 10s. After every 5000th come an evaluation, a checkpoint and an event.
    sql(NUMBERS(20000) " INSERT INTO records SELECT 1, 10 * n, 1, n, 'metrics', '{}' FROM numbers;" //
        NUMBERS(3) " INSERT INTO records SELECT 1, id + n, 2 + 6 * (n = 2) + 2 * (n = 3), step, '', '{}'"
                   " FROM numbers, records WHERE kind = 1 AND step % 5000 = 0;"
                   "INSERT INTO checkpoints SELECT 1, step, id, 0, '{}' FROM records WHERE kind = 8 AND step > 10000");
    enum { ALL = RECORD_METRICS | RECORD_EVALUATION | RECORD_EVENT | RECORD_CHECKPOINT };
    static const struct {
        RecordQuery query;
        const char *ids;
    } CASES[] = {
        {{RECORD_METRICS, .limit = 2}, "10 20 ..."},
        {{RECORD_METRICS, .after = 49990, .limit = 2}, "50000 50010 ..."},
        {{RECORD_METRICS, .after_step = 19998, .limit = 2}, "199990 200000 "},
        {{RECORD_METRICS, .after_step = 20000, .limit = 2}, ""},
        {{RECORD_METRICS, .newest_first = true, .limit = 1}, "200000 ..."},
        {{RECORD_METRICS, .max_points = 3, .limit = 9}, "10 100000 200000 "},
        {{RECORD_METRICS, .max_points = 3, .after = 10, .limit = 1}, "100000 ..."},
        {{RECORD_METRICS, .max_points = 3, .newest_first = true, .limit = 2}, "200000 100000 ..."},
        {{RECORD_METRICS, .max_points = 7, .limit = 9}, "10 30000 50000 100000 130000 150000 200000 "},
        {{RECORD_METRICS, .max_points = 1, .limit = 9}, "200000 "},
        {{RECORD_METRICS, .max_points = 9, .after_step = 19998, .limit = 9}, "199990 200000 "},
        {{RECORD_EVALUATION, .after = 50001, .limit = 9}, "100001 150001 200001 "},
        {{RECORD_EVENT, .limit = 4}, "1 50002 50003 100002 ..."},
        {{RECORD_EVENT, .newest_first = true, .after = 200002, .limit = 2}, "150003 150002 ..."},
        {{RECORD_CHECKPOINT, .limit = 9}, "150002 200002 "},
        {{RECORD_CHECKPOINT, .newest_first = true, .limit = 1}, "200002 ..."},
        {{ALL, .after = 199990, .limit = 9}, "200000 200001 200002 200003 "},
    };
    page_of(id, CASES[0].query); // reads the schema
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        instructions = 0;
        assert_string_equal(page_of(id, CASES[i].query), CASES[i].ids);
        assert_in_range(instructions, 1, 1000);
    }
    assert_ok(jobs_delete(jobs, id.text, &error), &error);
    eventually(sql("SELECT (SELECT count(*) FROM deleted_jobs) + EXISTS (SELECT 1 FROM records)") == 0);
}

static void pages_of_jobs_cost_what_they_hold(void **state) {
    (void)state;
    sql(NUMBERS(5000) " INSERT INTO jobs (id, state, status, notes) SELECT 'j' || n,"
                      " iif(n % 2000, 'succeeded', 'failed'), json_object('id', 'j' || n), '{}' FROM numbers;"
                      "INSERT INTO specs SELECT number, 0, 0, 0, 0, '{}', iif(number % 1500, 'usual', 'odd'),"
                      " number % 1000 > 0, 1 FROM jobs;"
                      "INSERT INTO metadata SELECT 'team', 'a', number FROM jobs;"
                      "INSERT INTO metadata SELECT 'tag', 'rare', number FROM jobs WHERE number IN (7, 2000, 4999)");
    static const struct {
        const char *state, *after, *metadata, *ids;
        const char *name, *id_prefix;
        DryRunFilter dry_runs;
    } CASES[] = {
        {NULL, NULL, "{}", .ids = "j5000 j4999 ..."},
        {NULL, "j3", "{}", .ids = "j2 j1 "},
        {"failed", NULL, "{\"team\": \"a\"}", .ids = "j4000 j2000 "},
        {"succeeded", NULL, "{\"team\": \"a\", \"tag\": \"rare\"}", .ids = "j4999 j7 "},
        {NULL, "j4999", "{\"tag\": \"rare\"}", .ids = "j2000 j7 "},
        {"succeeded", NULL, "{\"team\": \"b\"}", .ids = ""},
        {NULL, NULL, "{}", .ids = "j4500 j3000 ...", .name = "odd"},
        {"failed", NULL, "{}", .ids = "j4000 j2000 ", .name = "usual", .dry_runs = DRY_RUNS_LEFT_OUT},
        {NULL, NULL, "{}", .ids = "", .id_prefix = "job-123"},
    };
    show(resource_id("j1")); // reads the schema
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        cJSON *metadata = cJSON_Parse(CASES[i].metadata);
        JobQuery query = {
            CASES[i].state, CASES[i].name, CASES[i].id_prefix, CASES[i].after, CASES[i].dry_runs, metadata, 2};
        bool has_more;
        instructions = 0;
        assert_ok(jobs_list(jobs, &query, note_job, fresh_reply(), &has_more, &error), &error);
        assert_in_range(instructions, 1, 1000);
        buffer_append_text(&reply, has_more ? "..." : "");
        assert_string_equal(buffer_text(&reply), CASES[i].ids);
        cJSON_Delete(metadata);
    }
}

static void reads_wait_for_neither_the_supervisor_nor_a_commit(void **state) {
    (void)state;
    ResourceId id = submit(SPEC(""), NULL);
    pthread_mutex_lock(&jobs->ledger.lock);
    sql("BEGIN IMMEDIATE; DELETE FROM records");
    assert_contains(show(id), "\"state\":\"preparing\"");
    assert_string_equal(page_of(id, (RecordQuery){RECORD_EVENT, .limit = 9}), "1 ");
    sql("ROLLBACK");
    pthread_mutex_unlock(&jobs->ledger.lock);
}

static void a_failed_commit_is_reported_and_tried_again(void **state) {
    (void)state;
    ResourceId id = submit(SPEC(""), NULL);
    sql("CREATE TRIGGER fault BEFORE INSERT ON records BEGIN SELECT raise(ABORT, 'injected'); END");
    assert_false(jobs_pause(jobs, id.text, fresh_reply(), &error));
    assert_false(jobs_cancel(jobs, id.text, fresh_reply(), &error));
    assert_contains(error.message, "not yet on disk");
    assert_false(try_submit(SPEC(""), NULL));
    assert_contains(show(id), "\"state\":\"preparing\"");
    sql("DROP TRIGGER fault");
    eventually(strstr(show(id), "\"state\":\"cancelled\""));
    assert_string_equal(page_of(id, (RecordQuery){RECORD_EVENT, .limit = 9}), "1 2 3 ");
    assert_int_equal(sql("SELECT count(*) FROM jobs"), 1);
}

static ResourceId upload(int64_t expires_after) {
    Upload *file = upload_begin(jobs, &error);
    assert_ok(file && upload_write(file, "text\n", 5, &error), &error);
    assert_ok(upload_commit(file, "a.txt", "fine-tune", expires_after, fresh_reply(), &error), &error);
    return id_in_reply();
}

static void uploads_last_while_needed_and_leave_nothing(void **state) {
    (void)state;
    ResourceId needed = upload(3600), expired = upload(3600);
    Path needed_path, expired_path, cut_short = store_path(jobs->ledger.store, "files/file-0" UPLOAD_DRAFT);
    Path unknown = store_path(jobs->ledger.store, "files/file-1");
    assert_ok(uploads_path(jobs, needed.text, &needed_path, &error), &error);
    assert_ok(uploads_path(jobs, expired.text, &expired_path, &error), &error);
    assert_ok(file_replace(cut_short.text, "half", 4, &error), &error);
    assert_ok(file_replace(unknown.text, "whole", 5, &error), &error);
    char spec[128];
    snprintf(spec, sizeof spec, "{\"model\": \"m\", \"device\": \"cpu\", \"train_dataset\": \"%s\"}", needed.text);
    submit(spec, NULL);
    assert_false(uploads_delete(jobs, needed.text, &error));
    assert_int_equal(error.code, ERROR_CONFLICT);
    sql("UPDATE files SET expires_at = 1");
    assert_false(uploads_get(jobs, expired.text, fresh_reply(), &error));
    reopen();
    assert_false(is_file(cut_short.text));
    eventually(!is_file(expired_path.text));
    assert_true(is_file(needed_path.text) && is_file(unknown.text));
    assert_false(try_submit(spec, NULL));
    assert_string_equal(error.param, "train_dataset");
}

int main(void) {
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(refuses_a_second_server_and_a_newer_database),
        TEST(syncs_every_commit),
        TEST(a_key_names_one_job_across_restarts),
        TEST(the_queue_keeps_its_order_and_its_limit),
        TEST(pages_of_records_cost_what_they_hold),
        TEST(pages_of_jobs_cost_what_they_hold),
        TEST(reads_wait_for_neither_the_supervisor_nor_a_commit),
        TEST(a_failed_commit_is_reported_and_tried_again),
        TEST(uploads_last_while_needed_and_leave_nothing),
    };
    sqlite3_auto_extension((void (*)(void))watch_connection);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
