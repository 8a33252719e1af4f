// Checks a machine by using it: a synced write where the data will go, and one small job on each kind of layout, whose
// results must agree.
#include <libgen.h>
#include <linux/magic.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "runtime/common/base/clock.h"
#include "server/cli/commands.h"
#include "server/cli/interrupt.h"
#include "server/text.h"

enum { ROWS = 24, JOB_SECONDS = 180, POLL_MICROSECONDS = 20000 };
static const double LOW_DISK_BYTES = 5e9, LOSS_TOLERANCE = 1e-3;

static const char SPEC[] =
    "{\"model\": {\"config\": {\"model_type\": \"gpt2\", \"vocab_size\": 257, \"n_positions\": 128, \"n_embd\": 64,"
    " \"n_head\": 1, \"n_layer\": 2}}, \"tokenizer\": \"bytes\", \"train_dataset\": \"rows.txt\", \"max_restarts\": 0,"
    " \"args\": {\"max_steps\": 6, \"effective_batch_size\": 8, \"learning_rate\": 0.003}}";

typedef enum { CHECK_OK, CHECK_WARNING, CHECK_FAILED } CheckVerdict;

typedef struct {
    bool json, failed;
    Jobs *jobs;
    int free_gpus;
    cJSON *reference; // the first job that succeeded
} Doctor;

PRINTF_LIKE(4) static void report(Doctor *doctor, CheckVerdict verdict, const char *subject, const char *format, ...) {
    static const char *const VERDICTS[] = {[CHECK_OK] = "ok", [CHECK_WARNING] = "warning", [CHECK_FAILED] = "failed"};
    char message[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    doctor->failed |= verdict == CHECK_FAILED;
    cJSON *check = cJSON_CreateObject();
    cJSON_AddStringToObject(check, "check", subject);
    cJSON_AddStringToObject(check, "status", VERDICTS[verdict]);
    cJSON_AddStringToObject(check, "message", message);
    if (doctor->json)
        display_json(check);
    else
        display_line("%-8s %-12s %s", VERDICTS[verdict], subject, message);
    cJSON_Delete(check);
    fflush(stdout);
}

static bool write_and_sync(const char *folder, Error *error) {
    static const char PAGE[4096];
    Path path;
    if (!path_format(&path, error, "%s/.lockstep-doctor-XXXXXX", folder))
        return false;
    int file = mkstemp(path.text);
    if (file < 0)
        return fail_errno(error, ERROR_IO, "cannot write in %s", folder);
    unlink(path.text);
    bool written = file_write(file, PAGE, sizeof PAGE, folder, error);
    return file_finish(file, folder, error) && written;
}

static void check_disk(Doctor *doctor, const char *data_dir) {
    Path path;
    snprintf(path.text, sizeof path.text, "%s", data_dir);
    char *folder = path.text; // the data folder may be yet to make
    while (access(folder, F_OK) != 0 && !text_equals(folder, ".") && !text_equals(folder, "/"))
        folder = dirname(folder);
    Error error;
    struct statfs disk;
    double start = clock_monotonic();
    if (!write_and_sync(folder, &error) ||
        (statfs(folder, &disk) != 0 && !fail_errno(&error, ERROR_IO, "cannot measure %s", folder))) {
        report(doctor, CHECK_FAILED, "disk", "%s", error.message);
        return;
    }
    double free_bytes = (double)disk.f_bavail * (double)disk.f_bsize;
    const char *concern = disk.f_type == NFS_SUPER_MAGIC ? "; the database is not safe on NFS"
                          : disk.f_type == TMPFS_MAGIC   ? "; it is in memory, so a reboot loses it"
                          : free_bytes < LOW_DISK_BYTES  ? "; that holds few checkpoints"
                                                         : "";
    report(doctor, *concern ? CHECK_WARNING : CHECK_OK, "disk", "%s has %s free, and a synced write takes %.1f ms%s",
           data_dir, short_bytes(free_bytes).text, 1e3 * (clock_monotonic() - start), concern);
}

static void check_device(void *context, const char *json, size_t length) {
    Doctor *doctor = context;
    cJSON *device = cJSON_ParseWithLength(json, length);
    bool available = json_bool(device, "available", false);
    doctor->free_gpus += available && text_equals(json_string(device, "type", NULL), "cuda");
    report(doctor, available ? CHECK_OK : CHECK_WARNING, json_string(device, "id", ""), "%s, %s%s%s",
           json_string(device, "name", ""), short_bytes(json_number(device, "memory_bytes", 0)).text,
           available ? "" : "; ", available ? "" : json_string(device, "reason", "not available"));
    if (json_get(device, "gpu_problem"))
        report(doctor, CHECK_WARNING, "cuda", "this machine's NVIDIA GPU cannot be used: %s",
               json_string(device, "gpu_problem", ""));
    cJSON_Delete(device);
}

// Gives the job once it has ended, or NULL.
static cJSON *run_to_end(Jobs *jobs, const cJSON *spec, Error *error) {
    Buffer text = {0};
    cJSON *job = jobs_submit(jobs, spec, NULL, &text, NULL, error) ? cJSON_Parse(text.data) : NULL;
    for (double deadline = clock_monotonic() + JOB_SECONDS; job && !job_has_ended(job); usleep(POLL_MICROSECONDS)) {
        buffer_clear(&text);
        bool patient = clock_monotonic() < deadline && !interrupt_requested();
        bool read = (patient ? jobs_get : jobs_cancel)(jobs, json_string(job, "id", ""), &text, error);
        cJSON_Delete(job);
        job = read ? cJSON_Parse(text.data) : NULL;
    }
    buffer_free(&text);
    return job;
}

static void judge(Doctor *doctor, const char *subject, const char *layout, const cJSON *job) {
    const cJSON *got = json_get(job, "progress"), *want = json_get(doctor->reference, "progress");
    double loss = json_number(got, "loss", NAN), tokens = json_number(got, "tokens_seen", NAN);
    double wanted_loss = json_number(want, "loss", loss), wanted_tokens = json_number(want, "tokens_seen", tokens);
    if (!text_equals(json_string(job, "state", NULL), "succeeded"))
        report(doctor, CHECK_FAILED, subject, "%s: %s", layout,
               json_string(json_get(job, "error"), "message", "the job did not end in time"));
    else if (tokens == wanted_tokens && fabs(loss - wanted_loss) <= LOSS_TOLERANCE * wanted_loss)
        report(doctor, CHECK_OK, subject, "%s trained on %.0f tokens to a loss of %.5f", layout, tokens, loss);
    else
        report(doctor, CHECK_FAILED, subject, "%s gave %.0f tokens and a loss of %.5f, not %.0f and %.5f", layout,
               tokens, loss, wanted_tokens, wanted_loss);
}

static void check_layout(Doctor *doctor, const char *device, int workers) {
    if (interrupt_requested())
        return;
    const char *subject = workers > 1 ? "collectives" : "training";
    char layout[48];
    snprintf(layout, sizeof layout, "%d %s worker%s", workers, device, workers > 1 ? "s" : "");
    cJSON *spec = cJSON_Parse(SPEC);
    cJSON_AddStringToObject(spec, "device", device);
    cJSON_AddNumberToObject(spec, "workers", workers);
    Error error = {.message = "out of memory"};
    cJSON *job = run_to_end(doctor->jobs, spec, &error);
    if (job)
        judge(doctor, subject, layout, job);
    else
        report(doctor, CHECK_FAILED, subject, "%s: %s", layout, error.message);
    if (!doctor->reference && text_equals(json_string(job, "state", NULL), "succeeded"))
        doctor->reference = cJSON_Duplicate(job, true);
    cJSON_Delete(job);
    cJSON_Delete(spec);
}

static bool write_rows(const char *folder, Error *error) {
    Buffer rows = {0};
    for (int row = 0; row < ROWS; row++)
        buffer_printf(&rows, "Row %d counts%*s in step.\n", row, row, "");
    Path path;
    bool written =
        path_format(&path, error, "%s/rows.txt", folder) && file_replace(path.text, rows.data, rows.length, error);
    buffer_free(&rows);
    return written;
}

static bool check_in_folder(Doctor *doctor, const char *folder, Error *error) {
    Path data;
    if (!path_format(&data, error, "%s/data", folder) || !write_rows(folder, error))
        return false;
    JobsOptions options = {.data_folder = data.text,
                           .base_folder = folder,
                           .allowed_paths = &folder,
                           .allowed_path_count = 1,
                           .max_preparing = 1,
                           .max_cpu_jobs = 1,
                           .quiet = true};
    if (!(doctor->jobs = jobs_open(&options, error)))
        return false;
    jobs_devices(doctor->jobs, check_device, doctor);
    check_layout(doctor, "cpu", 1);
    check_layout(doctor, "cpu", 2);
    if (doctor->free_gpus > 0)
        check_layout(doctor, "cuda", 1);
    if (doctor->free_gpus > 1)
        check_layout(doctor, "cuda", doctor->free_gpus);
    jobs_begin_shutdown(doctor->jobs);
    jobs_close(doctor->jobs);
    return true;
}

static bool check_training(Doctor *doctor, Error *error) {
    const char *temporary = getenv("TMPDIR");
    Path made, folder;
    if (!path_format(&made, error, "%s/lockstep-doctor-XXXXXX", temporary && *temporary ? temporary : "/tmp"))
        return false;
    if (!mkdtemp(made.text) || !realpath(made.text, folder.text))
        return fail_errno(error, ERROR_IO, "cannot create %s", made.text);
    bool checked = check_in_folder(doctor, folder.text, error);
    folder_remove(folder.text, &(Error){0});
    return checked;
}

ExitCode command_doctor(const CliSettings *settings) {
    interrupt_catch();
    Doctor doctor = {.json = settings->json};
    check_disk(&doctor, settings->data_dir);
    Error error;
    if (!check_training(&doctor, &error))
        report(&doctor, CHECK_FAILED, "training", "%s", error.message);
    cJSON_Delete(doctor.reference);
    return interrupt_requested() ? EXIT_INTERRUPTED : doctor.failed ? EXIT_JOB_FAILED : EXIT_DONE;
}
