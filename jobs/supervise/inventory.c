#include "jobs/supervise/inventory.h"

#include <stdio.h>
#include <unistd.h>

#include "runtime/common/base/clock.h"

// Adds the members that all devices have. `gpu` is empty for the CPU, and `reason` NULL if it is available.
static void add_use(const Devices *devices, cJSON *device, GpuSet gpu, const char *reason) {
    cJSON_AddStringToObject(device, "type", gpu ? "cuda" : "cpu");
    cJSON_AddBoolToObject(device, "available", !reason);
    json_set(device, "reason", reason ? cJSON_CreateString(reason) : cJSON_CreateNull());
    cJSON *holders = cJSON_AddArrayToObject(device, "jobs");
    for (const Run *run = devices->runs; holders && run; run = run->next)
        if (run->job && (gpu ? (run->gpus & gpu) != 0 : run->lane == LANE_CPU))
            cJSON_AddItemToArray(holders, cJSON_CreateString(run->job_id.text));
    cJSON *models = cJSON_AddArrayToObject(device, "models");
    for (const Guest *guest = devices->guests; models && guest; guest = guest->next)
        if (guest->stage != GUEST_WAITING && guest->gpu == gpu)
            cJSON_AddItemToArray(models, cJSON_CreateString(guest->name));
}

static cJSON *describe_cpu(const Devices *devices) {
    char name[32];
    snprintf(name, sizeof name, "CPU, %d core%s", devices->site->cores, devices->site->cores == 1 ? "" : "s");
    cJSON *device = cJSON_CreateObject();
    cJSON_AddStringToObject(device, "id", "cpu");
    cJSON_AddStringToObject(device, "name", name);
    cJSON_AddNumberToObject(device, "cores", devices->site->cores);
    cJSON_AddNumberToObject(device, "memory_bytes", (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE));
    if (probe_misses_gpus(&devices->probe))
        cJSON_AddStringToObject(device, "gpu_problem", devices->probe.problem.message);
    add_use(devices, device, 0, devices_free_slots(devices, LANE_CPU) > 0 ? NULL : "held by a job");
    return device;
}

static const char *why_unavailable(const Devices *devices, GpuSet gpu) {
    if (devices->ledger->fleet.lent & gpu)
        return "lent to a model until a job needs it";
    if (devices->ledger->fleet.held & gpu)
        return devices->ledger->fleet.unusable & gpu ? "held by a worker that cannot be killed" : "held by a job";
    if (devices->ledger->fleet.unusable & gpu)
        return devices->probe.failing ? devices->probe.problem.message : "in use by another program";
    return NULL;
}

static cJSON *describe_gpu(const Devices *devices, const cJSON *probed) {
    static const char *const COPIED[] = {"index", "name", "uuid", "compute_capability", "memory_bytes", "free_bytes"};
    int index = (int)json_integer(probed, "index", 0);
    char id[16];
    snprintf(id, sizeof id, "cuda:%d", index);
    cJSON *device = cJSON_CreateObject();
    cJSON_AddStringToObject(device, "id", id);
    for (size_t i = 0; i < COUNT_OF(COPIED); i++)
        json_set(device, COPIED[i], cJSON_Duplicate(json_get(probed, COPIED[i]), true));
    add_use(devices, device, gpu_bit(index), why_unavailable(devices, gpu_bit(index)));
    return device;
}

void devices_publish(Devices *devices) {
    devices_survey(devices);
    for (Lane lane = 0; lane < LANE_COUNT; lane++)
        devices->ledger->fleet.rechecked_for[lane] = devices_await_recheck(devices, lane, clock_monotonic());
    for (Lane lane = 0; lane < LANE_GPU; lane++)
        devices->ledger->fleet.free_slots[lane] = devices_free_slots(devices, lane);
    cJSON *list = cJSON_CreateArray();
    if (list) {
        cJSON_AddItemToArray(list, describe_cpu(devices));
        const cJSON *probed;
        cJSON_ArrayForEach(probed, devices->probe.devices) {
            cJSON_AddItemToArray(list, describe_gpu(devices, probed));
        }
    }
    bulletin_set_devices(&devices->ledger->bulletin, &devices->ledger->fleet, list, devices_hold(devices));
}
