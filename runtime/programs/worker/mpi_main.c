// lockstep-worker-mpi: one rank on the CPU, in a job that may span hosts. mpirun or srun starts it.
#include "runtime/collectives/mpi/mpi_collectives.h"
#include "runtime/device/cpu/cpu_backend.h"
#include "runtime/programs/worker/worker.h"

static Backend *open_backend(const Placement *placement, Error *error) {
    return cpu_backend_open(placement->threads, error);
}

int main(void) {
    return worker_main(&(Platform){.open_backend = open_backend, .open_collectives = mpi_collectives_open});
}
