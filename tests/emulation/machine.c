// The runtime's double: devices, errors, and the settings in the environment.
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/emulation/device.h"

EmulatedCounts emulated_counts;

static _Thread_local int current_device;
static _Thread_local cudaError_t last_error;
static cudaError_t fatal_error;

void emulation_violation(const char *format, ...) {
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fprintf(stderr, "CUDA emulation: %s\n", message);
    abort();
}

int64_t emulation_setting(const char *name, int64_t fallback) {
    const char *text = getenv(name);
    return text && *text ? strtoll(text, NULL, 10) : fallback;
}

__attribute__((destructor)) static void report(void) {
    const EmulatedCounts *counts = &emulated_counts;
    if (emulation_setting("EMULATED_REPORT", 0))
        fprintf(stderr,
                "CUDA emulation: {\"launches\": %" PRId64 ", \"tensor_core_instructions\": %" PRId64
                ", \"heuristics\": %" PRId64 ", \"drains\": %" PRId64 ", \"uploaded_bytes\": %" PRId64
                ", \"downloaded_bytes\": %" PRId64 ", \"allocations\": %" PRId64 ", \"longest_overlap\": %" PRId64
                "}\n",
                counts->launches, counts->tensor_core_instructions, counts->heuristics, counts->drains,
                counts->uploaded_bytes, counts->downloaded_bytes, counts->allocations, counts->longest_overlap);
}

// As in the real list, the first entry that names no GPU ends it.
static int visible_gpus(int gpus[MOST_EMULATED_GPUS]) {
    int64_t installed = emulation_setting("EMULATED_GPUS", 1);
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    int count = 0;
    while (count < installed && count < MOST_EMULATED_GPUS) {
        char *end = NULL;
        long gpu = list ? strtol(list, &end, 10) : count;
        if (gpu < 0 || gpu >= installed || (list && end == list))
            break;
        gpus[count++] = (int)gpu;
        if (list)
            list = end + (*end == ',');
    }
    return count;
}

// -1 for a device that does not exist.
static int gpu_of(int device) {
    int gpus[MOST_EMULATED_GPUS];
    return device >= 0 && device < visible_gpus(gpus) ? gpus[device] : -1;
}

int emulation_current_gpu(void) {
    return gpu_of(current_device);
}

bool emulation_fault(const char *name, int64_t *number) {
    const char *fault = getenv("EMULATED_FAULT");
    size_t length = strlen(name);
    if (!fault || strncmp(fault, name, length) != 0 || (fault[length] != '\0' && fault[length] != ':'))
        return false;
    if (number)
        *number = fault[length] ? strtoll(fault + length + 1, NULL, 10) : 0;
    return emulation_setting("EMULATED_FAULT_GPU", emulation_current_gpu()) == emulation_current_gpu();
}

static int capability(void) {
    return (int)emulation_setting("EMULATED_CAPABILITY", 90);
}

size_t emulation_shared_limit(void) {
    int kibibytes = capability() < 80 ? 64 : capability() == 80 ? 163 : capability() == 90 ? 227 : 99;
    return (size_t)kibibytes << 10;
}

// Errors

cudaError_t emulation_result(cudaError_t status) {
    if (fatal_error)
        status = fatal_error;
    if (status)
        last_error = status;
    return status;
}

void emulation_fail_fatally(cudaError_t status) {
    fatal_error = status;
}

bool emulation_has_failed(void) {
    return fatal_error != cudaSuccess;
}

cudaError_t cudaGetLastError(void) {
    cudaError_t status = fatal_error ? fatal_error : last_error;
    last_error = cudaSuccess;
    return status;
}

typedef struct {
    cudaError_t status;
    const char *name, *text;
} ErrorText;

#define ERROR_TEXT(status, text)                                                                                       \
    { status, #status, text }

static const ErrorText *text_of(cudaError_t status) {
    static const ErrorText texts[] = {
        ERROR_TEXT(cudaSuccess, "no error"),
        ERROR_TEXT(cudaErrorInvalidValue, "invalid argument"),
        ERROR_TEXT(cudaErrorMemoryAllocation, "out of memory"),
        ERROR_TEXT(cudaErrorInvalidConfiguration, "invalid configuration argument"),
        ERROR_TEXT(cudaErrorInsufficientDriver, "CUDA driver version is insufficient for CUDA runtime version"),
        ERROR_TEXT(cudaErrorNoDevice, "no CUDA-capable device is detected"),
        ERROR_TEXT(cudaErrorInvalidDevice, "invalid device ordinal"),
        ERROR_TEXT(cudaErrorNoKernelImageForDevice, "no kernel image is available for execution on the device"),
        ERROR_TEXT(cudaErrorNotReady, "device not ready"),
        ERROR_TEXT(cudaErrorIllegalAddress, "an illegal memory access was encountered"),
        ERROR_TEXT(cudaErrorUnknown, "unknown error"),
    };
    const ErrorText *text = texts;
    while (text->status != status && text->status != cudaErrorUnknown)
        text++;
    return text;
}

const char *cudaGetErrorName(cudaError_t error) {
    return text_of(error)->name;
}

const char *cudaGetErrorString(cudaError_t error) {
    return text_of(error)->text;
}

// Devices

cudaError_t cudaDriverGetVersion(int *driverVersion) {
    *driverVersion = emulation_fault("no_driver", NULL) ? 0 : CUDART_VERSION;
    return cudaSuccess;
}

static cudaError_t check_device(int device) {
    if (emulation_fault("no_driver", NULL))
        return emulation_result(cudaErrorInsufficientDriver);
    return emulation_result(gpu_of(0) < 0        ? cudaErrorNoDevice
                            : gpu_of(device) < 0 ? cudaErrorInvalidDevice
                                                 : cudaSuccess);
}

cudaError_t cudaGetDeviceCount(int *count) {
    int gpus[MOST_EMULATED_GPUS];
    cudaError_t status = check_device(0);
    *count = status ? 0 : visible_gpus(gpus);
    return status;
}

cudaError_t cudaSetDevice(int device) {
    cudaError_t status = check_device(device);
    if (!status)
        current_device = device;
    return status;
}

cudaError_t cudaGetDevice(int *device) {
    *device = current_device;
    return check_device(current_device);
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device) {
    *prop = (struct cudaDeviceProp){.name = "Emulated GPU",
                                    .uuid.bytes[15] = (char)gpu_of(device),
                                    .major = capability() / 10,
                                    .minor = capability() % 10,
                                    .totalGlobalMem = emulation_setting("EMULATED_MEMORY", 1 << 30)};
    return check_device(device);
}

// Unlike the real call, this frees nothing.
cudaError_t cudaDeviceReset(void) {
    emulation_drain();
    fatal_error = last_error = cudaSuccess;
    return cudaSuccess;
}
