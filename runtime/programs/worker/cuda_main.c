// lockstep-worker-cuda: one rank on one GPU, or with --probe a list of the GPUs.
#include <stdio.h>
#include <string.h>

#include "runtime/collectives/nccl/nccl_collectives.h"
#include "runtime/device/cuda/cuda_backend.h"
#include "runtime/device/cuda/probe.h"
#include "runtime/programs/worker/worker.h"

static Backend *open_backend(const Placement *placement, Error *error) {
    nccl_collectives_configure(placement);
    return cuda_backend_open(placement, error);
}

static int print_probe(void) {
    cJSON *report = probe_gpus();
    Buffer line = {0};
    channel_encode(&line, report);
    bool printed = report && !line.failed && fputs(line.data, stdout) >= 0 && fflush(stdout) == 0;
    buffer_free(&line);
    cJSON_Delete(report);
    return printed ? 0 : 1;
}

int main(int argc, char **argv) {
    if (argc == 2 && strcmp(argv[1], "--probe") == 0)
        return print_probe();
    return worker_main(&(Platform){.open_backend = open_backend, .open_collectives = nccl_collectives_open});
}
