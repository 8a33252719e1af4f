// lockstep-worker-cpu: one rank of a job on the CPU.
#include "runtime/collectives/shared_memory.h"
#include "runtime/programs/worker/cpu_device.h"
#include "runtime/programs/worker/worker.h"

static Collectives *open_collectives(const Placement *placement, Backend *backend, Error *error) {
    return shared_memory_open(SHARED_MEMORY_DESCRIPTOR, placement->rank, placement->world, backend, error);
}

int main(void) {
    return worker_main(&(Platform){.open_backend = cpu_device_open, .open_collectives = open_collectives});
}
