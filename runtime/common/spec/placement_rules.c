// Where a job runs. A resume is held to these again.
#include "runtime/common/base/arithmetic.h"
#include "runtime/common/spec/rules.h"

static void settle_command_gpus(Spec *spec, Review *review) {
    if (!spec->has.gpus_per_worker)
        return;
    int64_t each = spec->gpus_per_worker;
    if (spec->device == (each ? SPEC_DEVICE_CPU : SPEC_DEVICE_CUDA))
        review_refuse(review, "gpus_per_worker", "gpus_per_worker is %lld, but device is \"%s\"", (long long)each,
                      each ? "cpu" : "cuda");
    spec->device = each ? SPEC_DEVICE_CUDA : SPEC_DEVICE_CPU;
    if (each > 1 && spec->workers == SPEC_AUTO_WORKERS)
        spec->workers = max_i64(1, spec->nodes);
}

static int hosts_of(const Spec *spec) {
    return (int)max_i64(1, spec->nodes);
}

static int fewest_workers(const Spec *spec) {
    return spec->workers == SPEC_AUTO_WORKERS ? hosts_of(spec) : (int)spec->workers;
}

static void check_workers(Spec *spec, Review *review) {
    int hosts = hosts_of(spec), workers = fewest_workers(spec);
    if (workers < hosts)
        review_refuse(review, "nodes", "nodes is %d, but workers is only %d", hosts, workers);
    if (spec->device == SPEC_DEVICE_CPU && workers > SPEC_MAX_CPU_WORKERS * hosts)
        review_refuse(review, "workers", "workers is %d, and the limit is %d CPU workers on a host", workers,
                      SPEC_MAX_CPU_WORKERS);
}

static void settle_devices(Spec *spec, Review *review) {
    int picked = cJSON_GetArraySize(spec->devices), needed = fewest_workers(spec) * spec_gpus_per_worker(spec);
    if (!picked)
        return;
    if (spec->has.nodes)
        review_refuse(review, "devices", "devices picks GPUs of the server's own host, so it cannot go with nodes");
    else if (spec->device == SPEC_DEVICE_CPU)
        review_refuse(review, "devices", "devices picks GPUs, but device is \"cpu\"");
    else if (needed > picked)
        review_refuse(review, "workers", "the workers need %d GPUs, but devices lists only %d", needed, picked);
    spec->device = SPEC_DEVICE_CUDA;
}

const SpecRule PLACEMENT_RULES[] = {
    {settle_command_gpus, ""},
    {check_workers, "nodes gpus_per_worker"},
    {settle_devices, "gpus_per_worker"},
    {0},
};
