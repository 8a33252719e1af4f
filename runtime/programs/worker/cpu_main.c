// lockstep-worker-cpu: one rank of a job on the CPU.
#include "runtime/collectives/shared_memory.h"
#include "runtime/device/cpu/cpu_backend.h"
#include "runtime/programs/worker/worker.h"

static Backend *open_backend(const Placement *placement, Error *error) {
    return cpu_backend_open(placement->threads, error);
}

static Collectives *open_collectives(const Placement *placement, Backend *backend, Error *error) {
    return shared_memory_open(SHARED_MEMORY_DESCRIPTOR, placement->rank, placement->world, backend, error);
}

int main(void) {
    return worker_main(&(Platform){.open_backend = open_backend, .open_collectives = open_collectives});
}
