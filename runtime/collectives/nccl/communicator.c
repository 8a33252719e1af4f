#include "runtime/collectives/nccl/communicator.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/pulse.h"
#include "runtime/device/cuda/cuda_backend.h"

enum { ID_DIGITS = 2 * NCCL_UNIQUE_ID_BYTES, ABORT_SECONDS = 1 };

static bool fail_nccl(const Communicator *communicator, ncclResult_t result, const char *action, Error *error) {
    // NCCL has no code for a full device; only its message tells.
    const char *detail = ncclGetLastError(NULL);
    bool full = result == ncclUnhandledCudaError && (strstr(detail, "out of memory") || strstr(detail, "alloc"));
    return fail(error, full ? ERROR_OUT_OF_MEMORY : ERROR_COLLECTIVE_FAILED, "NCCL failed on rank %d in %s: %s%s%s",
                communicator->rank, action, ncclGetErrorString(result), *detail ? ": " : "", detail);
}

static ncclResult_t current_state(const Communicator *communicator) {
    ncclResult_t state, result = ncclCommGetAsyncError(communicator->handle, &state);
    return result == ncclSuccess ? state : result;
}

static bool has_time_left(Communicator *communicator, const char *action, Error *error) {
    return !deadline_passed(&communicator->deadline) ||
           fail(error, ERROR_COLLECTIVE_FAILED, "%s did not finish on rank %d within %.3g s", action,
                communicator->rank, communicator->deadline.limit_seconds);
}

bool communicator_keep_waiting(Communicator *communicator, const char *action, Error *error) {
    ncclResult_t state = current_state(communicator);
    return state == ncclSuccess ? has_time_left(communicator, action, error)
                                : fail_nccl(communicator, state, action, error);
}

bool communicator_settle(Communicator *communicator, ncclResult_t result, const char *action, Error *error) {
    deadline_restart(&communicator->deadline);
    // A call that stays in progress is connecting to peers, which NCCL does on the first use of each algorithm.
    pulse_set_waiting(result == ncclInProgress);
    while (result == ncclInProgress && has_time_left(communicator, action, error)) {
        deadline_rest(&communicator->deadline);
        result = current_state(communicator);
    }
    pulse_set_waiting(false);
    if (result == ncclInProgress)
        return false;
    return result == ncclSuccess || fail_nccl(communicator, result, action, error);
}

// The id names a socket that its maker listens on, so a rank must make it, anew for each attempt.
static bool publish_id(const Communicator *communicator, Link *link, ncclUniqueId *id, Error *error) {
    ncclResult_t result = ncclGetUniqueId(id);
    if (result != ncclSuccess)
        return fail_nccl(communicator, result, "opening the rendezvous", error);
    char text[ID_DIGITS + 1];
    for (int i = 0; i < NCCL_UNIQUE_ID_BYTES; i++)
        snprintf(text + 2 * i, 3, "%02x", (unsigned char)id->internal[i]);
    link_publish_rendezvous(link, text);
    return true;
}

static bool await_id(Link *link, ncclUniqueId *id, Error *error) {
    const char *text = link_await_rendezvous(link);
    if (strlen(text) != ID_DIGITS || strspn(text, "0123456789abcdef") != ID_DIGITS)
        return fail(error, ERROR_INTERNAL, "the rendezvous is not an NCCL id");
    for (int i = 0; i < NCCL_UNIQUE_ID_BYTES; i++)
        id->internal[i] = (char)strtoul((char[]){text[2 * i], text[2 * i + 1], '\0'}, NULL, 16);
    return true;
}

bool communicator_open(Communicator *communicator, const Placement *placement, Error *error) {
    *communicator = (Communicator){.rank = placement->rank, .deadline = deadline_backstop(placement)};
    ncclUniqueId id;
    if (!cuda_succeeded(cudaGetDevice(&communicator->gpu), "finding the current GPU", error) ||
        !(placement->rank == 0 ? publish_id(communicator, placement->link, &id, error)
                               : await_id(placement->link, &id, error)))
        return false;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclResult_t result = ncclCommInitRankConfig(&communicator->handle, placement->world, id, placement->rank, &config);
    // Some releases report success when they have only started.
    return communicator_settle(communicator, result == ncclSuccess ? ncclInProgress : result, "connecting", error);
}

bool communicator_close(Communicator *communicator, Error *error) {
    ncclResult_t result = ncclCommFinalize(communicator->handle);
    if (!communicator_settle(communicator, result == ncclSuccess ? ncclInProgress : result, "closing", error))
        return false;
    result = ncclCommDestroy(communicator->handle);
    communicator->handle = NULL;
    return result == ncclSuccess || fail_nccl(communicator, result, "closing", error);
}

static void *run_abort(void *argument) {
    Communicator *communicator = argument;
    cudaSetDevice(communicator->gpu); // a new thread would otherwise open a context on GPU 0
    ncclCommAbort(communicator->handle);
    free(communicator);
    return NULL;
}

bool communicator_abort(Communicator *communicator) {
    if (!communicator->handle)
        return true;
    Communicator *copy = malloc(sizeof *copy);
    if (!copy)
        return false;
    *copy = *communicator;
    communicator->handle = NULL;
    pthread_t thread;
    if (pthread_create(&thread, NULL, run_abort, copy) != 0) {
        free(copy);
        return false;
    }
    struct timespec limit;
    clock_gettime(CLOCK_REALTIME, &limit);
    limit.tv_sec += ABORT_SECONDS;
    if (pthread_timedjoin_np(thread, NULL, &limit) == 0)
        return true;
    pthread_detach(thread);
    return false;
}
