// The CPU worker with one fault in it. The file that FAULT_FILE names describes the fault, as a JSON object:
//   kind         "nan_loss", "nan_gradient", "bit_flip", "wrong_collective", "allocation"
//                "slow_loss": a loss takes until a pause has been asked for
//                "held_loss": a loss takes until the fault's file is there again; "held_allocation" likewise
//   rank, step   where it strikes; any step if left out
//   phase        and in which phase; any if left out
//   nth          which of the matching calls, from 1
//   bytes        for "allocation": the most that the rank can hold
// A fault strikes once, by removing its file. A limit on allocation lasts.
#include <linux/capability.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/collectives/shared_memory.h"
#include "runtime/common/base/pulse.h"
#include "runtime/programs/worker/cpu_device.h"
#include "runtime/programs/worker/worker.h"

static const char *fault_path;
static cJSON *fault; // NULL on the ranks that it spares
static const BackendOps *sound_ops;
static BackendOps faulty_ops;
static Collectives *group;
static Link *supervisor;
static int64_t allocated;

static bool is_kind(const char *kind) {
    return strcmp(json_string(fault, "kind", ""), kind) == 0;
}

static bool strikes(const char *kind) {
    static int64_t calls;
    if (!is_kind(kind))
        return false;
    int64_t step = pulse_snapshot().step;
    const char *phase = pulse_snapshot().phase;
    return json_integer(fault, "step", step) == step && strcmp(json_string(fault, "phase", phase), phase) == 0 &&
           ++calls == json_integer(fault, "nth", 1) && unlink(fault_path) == 0;
}

static void hold_if(const char *kind) {
    if (strikes(kind))
        while (access(fault_path, F_OK) != 0)
            usleep(1000);
}

static void faulty_cross_entropy(Backend *backend, const CrossEntropy *op) {
    if (strikes("nan_loss"))
        *(float *)op->logits = NAN;
    if (strikes("slow_loss"))
        while (!link_pause_requested(supervisor))
            usleep(1000);
    hold_if("held_loss");
    sound_ops->cross_entropy(backend, op);
    if (strikes("nan_gradient"))
        *(float *)op->logits = NAN;
    Error error;
    if (strikes("wrong_collective") && !collectives_all_reduce(group, (double[3]){0}, 3, &error))
        pause(); // the other ranks report it
}

static const float *last_updated;

static void faulty_adamw(Backend *backend, const AdamW *op) {
    sound_ops->adamw(backend, op);
    last_updated = op->weights;
}

// Zeroing follows the exchange of updated weights, so a bit flipped here differs between ranks.
static void faulty_zero(Backend *backend, void *memory, size_t bytes) {
    if (last_updated && strikes("bit_flip"))
        *(unsigned char *)last_updated ^= 1;
    last_updated = NULL;
    sound_ops->zero(backend, memory, bytes);
}

static void *faulty_allocate(Backend *backend, size_t bytes) {
    hold_if("held_allocation");
    if (is_kind("allocation") && allocated + (int64_t)bytes > json_integer(fault, "bytes", 0))
        return NULL;
    allocated += (int64_t)bytes;
    return sound_ops->allocate(backend, bytes);
}

static void faulty_release(Backend *backend, void *memory, size_t bytes) {
    allocated -= (int64_t)bytes;
    sound_ops->release(backend, memory, bytes);
}

static Backend *open_backend(const Placement *placement, Error *error) {
    supervisor = placement->link;
    fault_path = getenv("FAULT_FILE");
    cJSON *described = fault_path ? json_read_file(fault_path, ERROR_IO, error) : NULL;
    // Without capabilities, root too is bound by files' modes.
    syscall(SYS_capset, &(struct __user_cap_header_struct){.version = _LINUX_CAPABILITY_VERSION_3},
            (struct __user_cap_data_struct[_LINUX_CAPABILITY_U32S_3]){0});
    if (json_integer(described, "rank", 0) == placement->rank)
        fault = described;
    else
        cJSON_Delete(described);
    Backend *backend = cpu_device_open(placement, error);
    if (!backend)
        return NULL;
    sound_ops = backend->ops;
    faulty_ops = *sound_ops;
    faulty_ops.cross_entropy = faulty_cross_entropy;
    faulty_ops.adamw = faulty_adamw;
    faulty_ops.zero = faulty_zero;
    faulty_ops.allocate = faulty_allocate;
    faulty_ops.release = faulty_release;
    backend->ops = &faulty_ops;
    return backend;
}

static Collectives *open_collectives(const Placement *placement, Backend *backend, Error *error) {
    return group = shared_memory_open(SHARED_MEMORY_DESCRIPTOR, placement->rank, placement->world, backend, error);
}

int main(void) {
    return worker_main(&(Platform){.open_backend = open_backend, .open_collectives = open_collectives});
}
