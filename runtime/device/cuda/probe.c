#include "runtime/device/cuda/probe.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/arithmetic.h"

enum { OLDEST_CAPABILITY = 75, UUID_TEXT_BYTES = 41 };

// NVML comes with the driver, not the Toolkit, so the little that is used of it is declared here. It reads a GPU's
// state without opening a context, which would take memory from whoever is using that GPU.
enum { NVML_SUCCESS = 0, NVML_INSUFFICIENT_SIZE = 7 };
typedef struct {
    unsigned long long total, free, used;
} NvmlMemory;

typedef struct {
    bool ready;
    int (*init)(void);
    int (*find)(const char *uuid, void **device);
    int (*memory)(void *device, NvmlMemory *memory);
    int (*processes)(void *device, unsigned *count, void *processes);
} Nvml;

typedef struct {
    int64_t free_bytes, used_bytes;
    bool taken; // by a process that the driver lists, or that keeps others out
} GpuUsage;

static Nvml nvml_open(void) {
    Nvml nvml = {0};
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    if (!library)
        return nvml;
    nvml.init = dlsym(library, "nvmlInit_v2");
    nvml.find = dlsym(library, "nvmlDeviceGetHandleByUUID");
    nvml.memory = dlsym(library, "nvmlDeviceGetMemoryInfo");
    nvml.processes = dlsym(library, "nvmlDeviceGetComputeRunningProcesses_v3");
    nvml.ready = nvml.init && nvml.find && nvml.memory && nvml.processes && nvml.init() == NVML_SUCCESS;
    return nvml;
}

// By UUID, because NVML's numbering ignores CUDA_VISIBLE_DEVICES.
static bool usage_from_nvml(const Nvml *nvml, const char *uuid, GpuUsage *usage) {
    void *device;
    NvmlMemory memory;
    if (!nvml->ready || nvml->find(uuid, &device) != NVML_SUCCESS || nvml->memory(device, &memory) != NVML_SUCCESS)
        return false;
    unsigned room = 0; // so that any process at all is one too many
    *usage = (GpuUsage){.free_bytes = (int64_t)memory.free,
                        .used_bytes = (int64_t)memory.used,
                        .taken = nvml->processes(device, &room, NULL) == NVML_INSUFFICIENT_SIZE};
    return true;
}

// Opens a context, and gives it back before the next GPU's.
static cudaError_t usage_from_runtime(int index, GpuUsage *usage) {
    size_t free_bytes = 0, total_bytes = 0;
    cudaError_t status = cudaSetDevice(index);
    if (status == cudaSuccess) {
        status = cudaMemGetInfo(&free_bytes, &total_bytes);
        cudaDeviceReset();
    }
    *usage = (GpuUsage){.free_bytes = (int64_t)free_bytes,
                        .used_bytes = (int64_t)(total_bytes - free_bytes),
                        .taken = status == cudaErrorDevicesUnavailable || status == cudaErrorMemoryAllocation};
    return usage->taken ? cudaSuccess : status;
}

// A container does not see processes outside it, so memory counts too, beyond what the driver and a desktop hold.
static bool is_busy(const GpuUsage *usage) {
    const char *share = getenv("LOCKSTEP_SHARE_GPUS");
    if (share && strcmp(share, "1") == 0)
        return false;
    int64_t idle_bytes = max_i64(INT64_C(1536) << 20, (usage->free_bytes + usage->used_bytes) / 50);
    return usage->taken || usage->used_bytes > idle_bytes;
}

static void format_uuid(const cudaUUID_t *uuid, char text[UUID_TEXT_BYTES]) {
    int length = snprintf(text, UUID_TEXT_BYTES, "GPU");
    for (int i = 0; i < 16; i++) {
        bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        length += snprintf(text + length, UUID_TEXT_BYTES - length, "%s%02x", starts_group ? "-" : "",
                           (unsigned char)uuid->bytes[i]);
    }
}

static bool is_usable(int index, cudaError_t status, Error *error) {
    return status == cudaSuccess ||
           fail(error, ERROR_DEVICE_FAILED, "GPU %d cannot be used: %s", index, cudaGetErrorString(status));
}

static bool add_gpu(cJSON *devices, const Nvml *nvml, int index, Error *error) {
    struct cudaDeviceProp properties;
    if (!is_usable(index, cudaGetDeviceProperties(&properties, index), error))
        return false;
    char uuid[UUID_TEXT_BYTES], capability[24];
    format_uuid(&properties.uuid, uuid);
    snprintf(capability, sizeof capability, "%d.%d", properties.major, properties.minor);
    if (properties.major * 10 + properties.minor < OLDEST_CAPABILITY)
        return fail(error, ERROR_DEVICE_FAILED, "GPU %d (%s) has compute capability %s, and Lockstep needs %d.%d",
                    index, properties.name, capability, OLDEST_CAPABILITY / 10, OLDEST_CAPABILITY % 10);
    GpuUsage usage;
    if (!usage_from_nvml(nvml, uuid, &usage) && !is_usable(index, usage_from_runtime(index, &usage), error))
        return false;

    cJSON *device = cJSON_CreateObject();
    cJSON_AddNumberToObject(device, "index", index);
    cJSON_AddStringToObject(device, "name", properties.name);
    cJSON_AddStringToObject(device, "uuid", uuid);
    cJSON_AddStringToObject(device, "compute_capability", capability);
    cJSON_AddNumberToObject(device, "memory_bytes", (double)properties.totalGlobalMem);
    cJSON_AddNumberToObject(device, "free_bytes", (double)usage.free_bytes);
    cJSON_AddBoolToObject(device, "busy", is_busy(&usage));
    if (cJSON_AddItemToArray(devices, device))
        return true;
    cJSON_Delete(device);
    return fail_memory(error);
}

static bool add_gpus(cJSON *devices, Error *error) {
    int count = 0, driver = 0;
    cudaError_t status = cudaGetDeviceCount(&count);
    if (status != cudaSuccess) {
        cudaDriverGetVersion(&driver);
        return fail(error, ERROR_DEVICE_FAILED, "%s",
                    driver ? cudaGetErrorString(status) : "no NVIDIA driver is installed");
    }
    Nvml nvml = nvml_open();
    bool all_usable = true;
    for (int index = 0; index < count; index++)
        all_usable &= add_gpu(devices, &nvml, index, error);
    return all_usable;
}

cJSON *probe_gpus(void) {
    Error error;
    cJSON *report = cJSON_CreateObject();
    bool all_usable = add_gpus(cJSON_AddArrayToObject(report, "devices"), &error);
    json_set(report, "error", all_usable ? cJSON_CreateNull() : cJSON_CreateString(error.message));
    return report;
}
