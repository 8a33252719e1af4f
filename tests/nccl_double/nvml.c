// A stand-in for libnvidia-ml.so.1. The file that NVML_DOUBLE_FILE names has a line "UUID PROCESSES USED_BYTES" for
// each GPU that the library knows. Every GPU has 80 GiB.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, UNINITIALIZED = 1, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7 };
static const unsigned long long TOTAL_BYTES = 80ULL << 30;

typedef struct {
    unsigned long long processes, used_bytes;
} Gpu;

int nvmlInit_v2(void);
int nvmlDeviceGetHandleByUUID(const char *uuid, Gpu **gpu);
int nvmlDeviceGetMemoryInfo(const Gpu *gpu, unsigned long long total_free_used[3]);
int nvmlDeviceGetComputeRunningProcesses_v3(const Gpu *gpu, unsigned *count, void *processes);

static char table[4096];

int nvmlInit_v2(void) {
    const char *path = getenv("NVML_DOUBLE_FILE");
    FILE *file = path ? fopen(path, "r") : NULL;
    if (!file)
        return UNINITIALIZED;
    size_t length = fread(table, 1, sizeof table - 1, file);
    fclose(file);
    return length ? SUCCESS : UNINITIALIZED;
}

// The handle lasts until the next one is asked for.
int nvmlDeviceGetHandleByUUID(const char *uuid, Gpu **gpu) {
    static Gpu found;
    char *line = strstr(table, uuid);
    if (!line)
        return *table ? NOT_FOUND : UNINITIALIZED;
    found.processes = strtoull(line + strlen(uuid), &line, 10);
    found.used_bytes = strtoull(line, NULL, 10);
    *gpu = &found;
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(const Gpu *gpu, unsigned long long total_free_used[3]) {
    total_free_used[0] = TOTAL_BYTES;
    total_free_used[1] = TOTAL_BYTES - gpu->used_bytes;
    total_free_used[2] = gpu->used_bytes;
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(const Gpu *gpu, unsigned *count, void *processes) {
    if (*count > 0 || processes)
        abort(); // only counting is emulated
    *count = (unsigned)gpu->processes;
    return gpu->processes ? INSUFFICIENT_SIZE : SUCCESS;
}
