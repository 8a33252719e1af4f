// lockstep-worker-mpi: one rank on the CPU, in a job that may span hosts. mpirun or srun starts it.
#include "runtime/collectives/mpi/mpi_collectives.h"
#include "runtime/programs/worker/cpu_device.h"
#include "runtime/programs/worker/worker.h"

int main(void) {
    return worker_main(&(Platform){.open_backend = cpu_device_open, .open_collectives = mpi_collectives_open});
}
