#include "jobs/queue/probe.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/common/base/files.h"
#include "runtime/common/base/host.h"

static const char PROGRAM[] = "lockstep-worker-cuda";
// Unless a daemon keeps them ready, the driver first brings up every GPU, for some seconds each.
enum { PROBE_TIMEOUT_SECONDS = 120, MAX_ANSWER_BYTES = 1 << 16 };

void probe_init(Probe *probe) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    bool hidden = visible && (!visible[0] || strcmp(visible, "-1") == 0);
    *probe = (Probe){.output = -1, .expected = !hidden && host_has_nvidia_gpu()};
    Path program;
    if (hidden)
        error_set(&probe->problem, ERROR_NOT_FOUND, "CUDA_VISIBLE_DEVICES is %s", visible[0] ? visible : "empty");
    else if (!path_of_program(PROGRAM, &program, &probe->problem))
        error_set(&probe->problem, ERROR_NOT_FOUND, "this Lockstep was built without CUDA");
    else
        probe->possible = true;
    probe->known = !probe->possible;
}

bool probe_misses_gpus(const Probe *probe) {
    return probe->expected && probe->known && !probe->present;
}

static void close_output(Probe *probe) {
    if (probe->output >= 0)
        close(probe->output);
    probe->output = -1;
}

void probe_free(Probe *probe) {
    process_kill(&probe->process);
    process_reap(&probe->process);
    close_output(probe);
    cJSON_Delete(probe->devices);
}

static bool launch(Probe *probe, Error *error) {
    Path program;
    if (!process_reap(&probe->process))
        return fail(error, ERROR_DEVICE_FAILED, "the last GPU probe is stuck in the driver");
    if (!path_of_program(PROGRAM, &program, error))
        return false;
    if ((probe->output = memfd_create("lockstep-probe", MFD_CLOEXEC)) < 0)
        return fail_errno(error, ERROR_INTERNAL, "cannot create a file for the GPU probe");
    ProcessSetup setup = {.arguments = (const char *const[]){program.text, "--probe", NULL},
                          .descriptors = {-1, probe->output, STDERR_FILENO, -1, -1}};
    return process_start(&probe->process, &setup, error);
}

void probe_start(Probe *probe, double now) {
    if (!probe->possible || probe->running)
        return;
    probe->running = true;
    probe->started_at = now;
    if (!launch(probe, &probe->problem))
        close_output(probe);
}

static bool adopt(Probe *probe, cJSON *answer, Error *error) {
    GpuSet present = 0, busy = 0;
    int64_t least_memory = 0;
    const cJSON *device;
    cJSON_ArrayForEach(device, json_get(answer, "devices")) {
        int64_t index = json_integer(device, "index", -1);
        if (index < 0 || index >= MAX_GPUS)
            return fail(error, ERROR_DEVICE_FAILED, "the GPU probe gave a device without a usable index");
        present |= gpu_bit((int)index);
        busy |= json_bool(device, "busy", false) ? gpu_bit((int)index) : 0;
        int64_t bytes = json_integer(device, "memory_bytes", 0);
        if (!least_memory || bytes < least_memory)
            least_memory = bytes;
    }
    error_set(error, ERROR_DEVICE_FAILED, "%s", json_string(answer, "error", present ? "" : "no GPU was found"));
    if (!present && probe->present)
        return false; // a driver in trouble: jobs wait for it rather than fail or move to the CPU
    cJSON_Delete(probe->devices);
    probe->devices = cJSON_DetachItemFromObjectCaseSensitive(answer, "devices");
    probe->present = present;
    probe->busy = busy;
    probe->least_memory_bytes = least_memory;
    return true;
}

static bool read_answer(Probe *probe, Error *error) {
    char text[MAX_ANSWER_BYTES];
    ssize_t size = pread(probe->output, text, sizeof text, 0);
    if (size <= 0) {
        process_describe_end(&probe->process, error);
        return fail(error, ERROR_DEVICE_FAILED, "the GPU probe %s", error->message);
    }
    cJSON *answer = json_parse(text, (size_t)size, JSON_MAX_DEPTH, error);
    bool adopted = answer ? adopt(probe, answer, error) : fail_within(error, ERROR_DEVICE_FAILED, "the GPU probe");
    cJSON_Delete(answer);
    return adopted;
}

bool probe_poll(Probe *probe, double now) {
    bool ended = process_reap(&probe->process);
    if (!probe->running)
        return false;
    if (probe->output < 0) {
        probe->failing = true;
    } else if (ended) {
        probe->failing = !read_answer(probe, &probe->problem);
    } else if (now - probe->started_at > PROBE_TIMEOUT_SECONDS) {
        process_kill(&probe->process);
        probe->failing = true;
        error_set(&probe->problem, ERROR_DEVICE_FAILED, "the GPU probe gave no answer in %d s", PROBE_TIMEOUT_SECONDS);
    } else {
        return false;
    }
    close_output(probe);
    probe->running = false;
    probe->known = true;
    probe->ended_at = now;
    probe->seconds = now - probe->started_at;
    return true;
}
