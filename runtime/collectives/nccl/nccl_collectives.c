// Collectives run on a stream of their own, so that the passes go on beside them. Two events tie each to the
// back end's stream, and tell a rank that waits for its peers from one that waits for its own GPU:
//
//   back end     --- operations --- reached --- more operations ------------ join --- operations ---
//   collectives                        `------- collective ------- finished ---'
#include "runtime/collectives/nccl/nccl_collectives.h"

#include <stdio.h>
#include <stdlib.h>

#include "runtime/collectives/known_values.h"
#include "runtime/collectives/nccl/communicator.h"
#include "runtime/common/base/pulse.h"
#include "runtime/device/cuda/cuda_backend.h"

// Two for each layer of a deep model. With more in flight, the host waits.
enum { MAX_IN_FLIGHT = 256 };
// The trial gives up, and aborts NCCL, before the supervisor would call it a stall and restart it on the same path.
static const double TRIAL_SHARE_OF_STALL = 0.5;

typedef struct {
    const char *operation;
    cudaEvent_t reached, finished;
} Flight;

typedef struct {
    Collectives base;
    Backend *backend;
    Communicator communicator;
    cudaStream_t stream;
    Flight flights[MAX_IN_FLIGHT]; // a ring, of which [retired, base.issued) are not known to have finished
    int64_t joined, retired;
    bool on_trial, failed;
} NcclGroup;

static Flight *flight_at(NcclGroup *group, int64_t index) {
    return &group->flights[index % MAX_IN_FLIGHT];
}

static bool remember(NcclGroup *group, bool succeeded) {
    group->failed |= !succeeded;
    return succeeded;
}

static bool poll_event(cudaEvent_t event, bool *happened, Error *error) {
    cudaError_t status = cudaEventQuery(event);
    *happened = status == cudaSuccess;
    return status == cudaErrorNotReady || cuda_succeeded(status, "waiting for a collective", error);
}

static bool retire_finished(NcclGroup *group, Error *error) {
    for (bool finished; group->retired < group->base.issued; group->retired++) {
        if (!poll_event(flight_at(group, group->retired)->finished, &finished, error))
            return false;
        if (!finished)
            break;
        pulse_advance();
        deadline_restart(&group->communicator.deadline);
    }
    cuda_backend_note_collectives(group->backend, group->retired < group->base.issued);
    return true;
}

static bool watch_flights(NcclGroup *group, bool *waiting, Error *error) {
    *waiting = false;
    if (!retire_finished(group, error))
        return false;
    if (group->retired == group->base.issued)
        return true;
    const Flight *oldest = flight_at(group, group->retired);
    if (!poll_event(oldest->reached, waiting, error))
        return false;
    if (!*waiting)
        deadline_restart(&group->communicator.deadline);
    return communicator_keep_waiting(&group->communicator, oldest->operation, error);
}

static bool watch(void *context, bool *waiting, Error *error) {
    return remember(context, watch_flights(context, waiting, error));
}

// A retired flight needs no wait, and its events may be serving another by now.
static void join_first(Collectives *base, int64_t count) {
    NcclGroup *group = (NcclGroup *)base;
    if (count <= group->joined || count <= group->retired)
        return;
    group->joined = count;
    cuda_backend_await(group->backend, flight_at(group, count - 1)->finished);
}

static bool drain(NcclGroup *group, Error *error) {
    collectives_join(&group->base);
    return group->backend->ops->synchronize(group->backend, error) && retire_finished(group, error);
}

static bool make_room(NcclGroup *group, Error *error) {
    if (group->base.issued - group->retired == MAX_IN_FLIGHT && !retire_finished(group, error))
        return false;
    return group->base.issued - group->retired < MAX_IN_FLIGHT || drain(group, error);
}

// NCCL connects to peers inside the first call of each kind. That is still its start, which may take minutes: the
// supervisor keeps every rank's deadline open while one is `connecting`. Only the transfers are on trial.
static void enter_trial_phase(const NcclGroup *group, const char *phase) {
    if (!group->on_trial)
        return;
    pulse_advance();
    pulse_enter(phase);
}

static bool begin(NcclGroup *group, const char *operation, Error *error) {
    enter_trial_phase(group, "connecting");
    if (group->failed)
        return fail(error, ERROR_COLLECTIVE_FAILED, "%s follows a collective that failed", operation);
    if (!remember(group, make_room(group, error)))
        return false;
    Flight *flight = flight_at(group, group->base.issued);
    flight->operation = operation;
    cudaError_t status = cudaEventRecord(flight->reached, cuda_backend_stream(group->backend));
    if (status == cudaSuccess)
        status = cudaStreamWaitEvent(group->stream, flight->reached, 0);
    return remember(group, cuda_succeeded(status, "starting a collective", error));
}

static bool end(NcclGroup *group, ncclResult_t result, Error *error) {
    const Flight *flight = flight_at(group, group->base.issued);
    bool queued = communicator_settle(&group->communicator, result, flight->operation, error) &&
                  cuda_succeeded(cudaEventRecord(flight->finished, group->stream), "starting a collective", error);
    enter_trial_phase(group, "testing");
    cuda_backend_note_collectives(group->backend, true);
    return remember(group, queued);
}

static bool reduce_scatter(Collectives *base, float *values, int64_t count_per_rank, Error *error) {
    NcclGroup *group = (NcclGroup *)base;
    if (!begin(group, "reduce_scatter", error))
        return false;
    ncclResult_t result = ncclReduceScatter(values, values + base->rank * count_per_rank, count_per_rank, ncclFloat32,
                                            ncclSum, group->communicator.handle, group->stream);
    return end(group, result, error);
}

static bool all_gather(Collectives *base, void *data, size_t bytes_per_rank, Error *error) {
    NcclGroup *group = (NcclGroup *)base;
    if (!begin(group, "all_gather", error))
        return false;
    ncclResult_t result = ncclAllGather((char *)data + base->rank * bytes_per_rank, data, bytes_per_rank, ncclUint8,
                                        group->communicator.handle, group->stream);
    return end(group, result, error);
}

static bool all_reduce(Collectives *base, double *values, int64_t count, Error *error) {
    NcclGroup *group = (NcclGroup *)base;
    if (!begin(group, "all_reduce", error))
        return false;
    ncclResult_t result =
        ncclAllReduce(values, values, count, ncclFloat64, ncclSum, group->communicator.handle, group->stream);
    return end(group, result, error);
}

static void destroy_stream(NcclGroup *group) {
    for (Flight *flight = group->flights; flight < group->flights + MAX_IN_FLIGHT; flight++) {
        if (flight->reached)
            cudaEventDestroy(flight->reached);
        if (flight->finished)
            cudaEventDestroy(flight->finished);
    }
    if (group->stream)
        cudaStreamDestroy(group->stream);
}

static void close_group(Collectives *base) {
    NcclGroup *group = (NcclGroup *)base;
    Error error;
    if (!group->failed && !(drain(group, &error) && communicator_close(&group->communicator, &error)))
        fprintf(stderr, "%s\n", error.message);
    cuda_backend_watch(group->backend, NULL, NULL);
    if (communicator_abort(&group->communicator))
        destroy_stream(group);
    free(group);
}

static const CollectivesOps NCCL_OPS = {.close = close_group,
                                        .reduce_scatter = reduce_scatter,
                                        .all_gather = all_gather,
                                        .all_reduce = all_reduce,
                                        .join_first = join_first};

// At the highest priority, a collective's few blocks start ahead of the backward pass's many.
static bool create_stream(NcclGroup *group, Error *error) {
    int lowest, highest;
    cudaError_t status = cudaDeviceGetStreamPriorityRange(&lowest, &highest);
    if (status == cudaSuccess)
        status = cudaStreamCreateWithPriority(&group->stream, cudaStreamNonBlocking, highest);
    for (int i = 0; i < MAX_IN_FLIGHT && status == cudaSuccess; i++) {
        status = cudaEventCreateWithFlags(&group->flights[i].reached, cudaEventDisableTiming);
        if (status == cudaSuccess)
            status = cudaEventCreateWithFlags(&group->flights[i].finished, cudaEventDisableTiming);
    }
    return cuda_succeeded(status, "creating the collectives' stream", error);
}

static bool uses_peer_to_peer(const Placement *placement) {
    return json_bool(link_start(placement->link), "peer_to_peer", true);
}

// NCCL connects peers and takes its device memory on first use, so the trial also comes before memory is sized.
static bool run_trial(NcclGroup *group, const Placement *placement, Error *error) {
    group->on_trial = true;
    group->communicator.deadline = deadline_after(TRIAL_SHARE_OF_STALL * placement->stall_seconds, placement->link);
    bool passed = known_values_check(&group->base, group->backend, error);
    group->communicator.deadline = deadline_backstop(placement);
    group->on_trial = false;
    if (passed || error->code != ERROR_COLLECTIVE_FAILED)
        return passed;
    if (uses_peer_to_peer(placement))
        return fail_within(error, ERROR_PEER_TO_PEER_FAILED, "the GPUs failed a trial with known values");
    return fail_within(error, ERROR_COLLECTIVE_FAILED,
                       "the GPUs failed a trial with known values, even without peer-to-peer transfers");
}

void nccl_collectives_configure(const Placement *placement) {
    setenv("NCCL_COMM_BLOCKING", "0", true); // it overrides the communicator's own setting
    if (!uses_peer_to_peer(placement))
        setenv("NCCL_P2P_DISABLE", "1", true);

    // The rest yield to the user's own settings.
    setenv("NCCL_DEBUG", "WARN", false);
    setenv("NCCL_NVLS_ENABLE", "0", false); // sums taken inside a switch may differ from run to run
    setenv("NCCL_RAS_ENABLE", "0", false);  // a diagnostics port that jobs on one host would contend for
    if (placement->local_world == placement->world)
        setenv("NCCL_SOCKET_IFNAME", "lo", false); // NCCL's sockets accept anyone who can reach them
}

Collectives *nccl_collectives_open(const Placement *placement, Backend *backend, Error *error) {
    NcclGroup *group = calloc(1, sizeof *group);
    if (!group) {
        fail_memory(error);
        return NULL;
    }
    group->base = (Collectives){.ops = &NCCL_OPS, .rank = placement->rank, .world = placement->world};
    group->backend = backend;
    pulse_enter("connecting");
    cuda_backend_watch(backend, watch, group);
    if (create_stream(group, error) && communicator_open(&group->communicator, placement, error) &&
        run_trial(group, placement, error))
        return &group->base;
    group->failed = true;
    close_group(&group->base);
    return NULL;
}
