// A strict stand-in for NCCL between the processes of an emulated machine: one communicator in each.
//
// Calls return ncclInProgress, and a collective reaches its stream only when it has been polled to success. Any use
// that NCCL leaves undefined ends the process. EMULATED_FAULT may name one of these:
//
//   nccl_p2p_hang, nccl_p2p_corrupt  every collective hangs, or gets one wrong byte, unless NCCL_P2P_DISABLE is 1
//   nccl_hang:N, nccl_corrupt:N      the same whatever the settings, after N good collectives
//   nccl_error:N                     the network fails in the background after N good collectives
//   nccl_memory                      the first collective finds the device full
//   nccl_slow_start:SECONDS          joining takes this long
//   nccl_slow_connection:SECONDS     the first collective stays in progress this long, as if connecting to peers
//   nccl_stuck                       as nccl_p2p_hang, and then ncclCommAbort never returns
#include <fcntl.h>
#include <inttypes.h>
#include <nccl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/common/base/clock.h"
#include "tests/emulation/emulation.h"

enum { MAX_RANKS = 8, MAILBOX_BYTES = 16 << 20, POLLS_IN_PROGRESS = 3 };

typedef enum { REDUCE_SCATTER, ALL_GATHER, ALL_REDUCE } Kind;

typedef struct {
    Kind kind;
    ncclDataType_t type;
    size_t count; // as the caller gave it
} Shape;

// One rank's part of the memory that all share. It is sparse: only what is written takes room.
typedef struct {
    atomic_int gpu_plus_one;    // 0 until the rank has joined
    atomic_llong posted, taken; // how many collectives it has written, and has read from everyone
    Shape shape;
    _Alignas(double) char data[MAILBOX_BYTES];
} Mailbox;

typedef struct {
    Shape shape;
    const void *send;
    void *receive;
    cudaStream_t stream;
    int64_t number; // from 1
    bool hangs, corrupts;
} Collective;

typedef struct {
    char signature[16];
    int pid, descriptor; // of the shared memory, which like NCCL's rendezvous lives in the id's maker
} Id;
static const char SIGNATURE[] = "NCCL double";

typedef enum { UNUSED, CONNECTING, READY, LAUNCHING, FINALIZING, FINALIZED, GONE } State;

static struct ncclComm {
    _Atomic State state;
    ncclResult_t error;
    const char *error_text;
    int rank, world, gpu, polls_left;
    double in_progress_until;
    Mailbox *mailboxes;
    Collective launching;
    int64_t issued, finished, bytes;
} the_comm = {.error_text = ""};

#define require(condition, ...) ((condition) ? (void)0 : emulation_violation("NCCL: " __VA_ARGS__))

static const char *setting(const char *name) {
    const char *value = getenv(name);
    return value ? value : "";
}

static size_t element_bytes(ncclDataType_t type) {
    require(type == ncclUint8 || type == ncclFloat32 || type == ncclFloat64, "type %d is not emulated", type);
    return type == ncclUint8 ? 1 : type == ncclFloat32 ? sizeof(float) : sizeof(double);
}

static size_t send_bytes(const Shape *shape) {
    return shape->count * element_bytes(shape->type) * (shape->kind == REDUCE_SCATTER ? the_comm.world : 1);
}

static size_t receive_bytes(const Shape *shape) {
    return shape->count * element_bytes(shape->type) * (shape->kind == ALL_GATHER ? the_comm.world : 1);
}

// In a ring's order, which is not rank order and so not the CPU's.
static void receive_sums(const Collective *call) {
    int owner = call->shape.kind == REDUCE_SCATTER ? the_comm.rank : 0;
    memset(call->receive, 0, receive_bytes(&call->shape));
    for (int hop = 1; hop <= the_comm.world; hop++) {
        const void *data = the_comm.mailboxes[(owner + hop) % the_comm.world].data;
        for (size_t i = 0, from = owner * call->shape.count; i < call->shape.count; i++, from++) {
            if (call->shape.type == ncclFloat32)
                ((float *)call->receive)[i] += ((const float *)data)[from];
            else
                ((double *)call->receive)[i] += ((const double *)data)[from];
        }
    }
}

static void receive(const Collective *call) {
    size_t sent = send_bytes(&call->shape);
    for (int rank = 0; rank < the_comm.world; rank++) {
        const Shape *theirs = &the_comm.mailboxes[rank].shape;
        require(theirs->kind == call->shape.kind && theirs->type == call->shape.type &&
                    theirs->count == call->shape.count,
                "collective %" PRId64 " differs between ranks %d and %d", call->number, the_comm.rank, rank);
        if (call->shape.kind == ALL_GATHER)
            memcpy((char *)call->receive + rank * sent, the_comm.mailboxes[rank].data, sent);
    }
    if (call->shape.kind != ALL_GATHER)
        receive_sums(call);
    if (call->corrupts)
        *(char *)call->receive ^= 1;
}

static bool run_collective(void *arguments) {
    const Collective *call = arguments;
    if (the_comm.state == GONE)
        return true;
    if (call->hangs)
        return false;
    require(call->number == the_comm.finished + 1, "collectives overtake each other on different streams");
    Mailbox *own = &the_comm.mailboxes[the_comm.rank];
    if (own->posted < call->number) {
        for (int rank = 0; rank < the_comm.world; rank++)
            if (the_comm.mailboxes[rank].taken < call->number - 1)
                return false;
        emulation_open_memory(true);
        own->shape = call->shape;
        memcpy(own->data, call->send, send_bytes(&call->shape));
        own->posted = call->number;
    }
    for (int rank = 0; rank < the_comm.world; rank++)
        if (the_comm.mailboxes[rank].posted < call->number)
            return false;
    emulation_open_memory(true);
    receive(call);
    own->taken = the_comm.finished = call->number;
    return true;
}

static void require_live(const struct ncclComm *comm) {
    require(comm == &the_comm && comm->state != UNUSED && comm->state != GONE, "this is not a live communicator");
}

static void require_state(const struct ncclComm *comm, State state, const char *call) {
    require_live(comm);
    require(comm->error == ncclSuccess, "%s after an error; only ncclCommAbort may follow one", call);
    require(comm->state == state, "%s while the communicator is in state %d, not %d", call, comm->state, state);
}

static void check_buffers(const Collective *call) {
    const char *send = call->send, *receive = call->receive;
    size_t sent = send_bytes(&call->shape), received = receive_bytes(&call->shape);
    require(sent <= MAILBOX_BYTES, "%zu bytes are more than the double carries", sent);
    require(emulation_is_device_memory(send, sent) && emulation_is_device_memory(receive, received),
            "a buffer is not device memory from end to end");
    require(((uintptr_t)send | (uintptr_t)receive) % element_bytes(call->shape.type) == 0, "a buffer is misaligned");
    bool apart = send + sent <= receive || receive + received <= send;
    bool in_place = call->shape.kind == REDUCE_SCATTER ? receive == send + the_comm.rank * received
                    : call->shape.kind == ALL_GATHER   ? send == receive + the_comm.rank * sent
                                                       : send == receive;
    require(apart || in_place, "the buffers overlap, but not as an in-place call's do");
}

static bool strikes(const char *fault) {
    int64_t good_collectives;
    return emulation_fault(fault, &good_collectives) && the_comm.issued > good_collectives;
}

static void set_error(ncclResult_t error, const char *text) {
    the_comm.error = error;
    the_comm.error_text = text;
}

static ncclResult_t begin(State state) {
    the_comm.state = state;
    the_comm.polls_left = POLLS_IN_PROGRESS;
    return ncclInProgress;
}

static void dawdle(const char *fault) {
    int64_t seconds;
    if (emulation_fault(fault, &seconds))
        the_comm.in_progress_until = clock_monotonic() + (double)seconds;
}

static void launch(void) {
    the_comm.state = READY;
    if (strikes("nccl_memory"))
        set_error(ncclUnhandledCudaError, "Cuda failure 2 'out of memory'");
    else
        emulation_enqueue(the_comm.launching.stream, run_collective, &the_comm.launching, sizeof(Collective));
}

static ncclResult_t issue(ncclComm_t comm, Collective call) {
    int gpu = -1;
    require_state(comm, READY, "a collective");
    require(cudaGetDevice(&gpu) == cudaSuccess && gpu == comm->gpu, "the current device is not the communicator's");
    require(call.stream, "a collective on the default stream would not overlap with anything");
    check_buffers(&call);
    call.number = ++comm->issued;
    bool peer_to_peer = strcmp(setting("NCCL_P2P_DISABLE"), "1") != 0;
    call.hangs = strikes("nccl_hang") || strikes("nccl_error") ||
                 (peer_to_peer && (strikes("nccl_p2p_hang") || strikes("nccl_stuck")));
    call.corrupts = strikes("nccl_corrupt") || (peer_to_peer && strikes("nccl_p2p_corrupt"));
    comm->bytes += (int64_t)(call.shape.kind == ALL_GATHER ? receive_bytes(&call.shape) : send_bytes(&call.shape));
    comm->launching = call;
    if (call.number == 1)
        dawdle("nccl_slow_connection");
    if (call.number % 4)
        return begin(LAUNCHING);
    launch(); // NCCL may also finish a call at once
    return comm->error;
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount, ncclDataType_t datatype,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    require(op == ncclSum && datatype != ncclUint8, "only sums of floats are emulated");
    Shape shape = {REDUCE_SCATTER, datatype, recvcount};
    return issue(comm, (Collective){.shape = shape, .send = sendbuff, .receive = recvbuff, .stream = stream});
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
    require(op == ncclSum && datatype != ncclUint8, "only sums of floats are emulated");
    Shape shape = {ALL_REDUCE, datatype, count};
    return issue(comm, (Collective){.shape = shape, .send = sendbuff, .receive = recvbuff, .stream = stream});
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount, ncclDataType_t datatype,
                           ncclComm_t comm, cudaStream_t stream) {
    Shape shape = {ALL_GATHER, datatype, sendcount};
    return issue(comm, (Collective){.shape = shape, .send = sendbuff, .receive = recvbuff, .stream = stream});
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
    Id id = {.pid = getpid(), .descriptor = memfd_create(SIGNATURE, MFD_CLOEXEC)};
    if (id.descriptor < 0 || ftruncate(id.descriptor, MAX_RANKS * sizeof(Mailbox)) != 0)
        return ncclSystemError;
    memcpy(id.signature, SIGNATURE, sizeof SIGNATURE);
    // Zeros and high bytes, all of which must survive the journey.
    for (int i = 0; i < NCCL_UNIQUE_ID_BYTES; i++)
        uniqueId->internal[i] = (char)(2 * i + 1);
    memcpy(uniqueId, &id, sizeof id);
    return ncclSuccess;
}

static Mailbox *map_mailboxes(const ncclUniqueId *unique_id) {
    Id id;
    memcpy(&id, unique_id, sizeof id);
    bool intact = memcmp(id.signature, SIGNATURE, sizeof SIGNATURE) == 0;
    for (int i = sizeof id; i < NCCL_UNIQUE_ID_BYTES; i++)
        intact &= unique_id->internal[i] == (char)(2 * i + 1);
    require(intact, "the id is not what ncclGetUniqueId gave");
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", id.pid, id.descriptor);
    int descriptor = open(path, O_RDWR | O_CLOEXEC);
    if (descriptor < 0)
        return NULL;
    void *memory = mmap(NULL, MAX_RANKS * sizeof(Mailbox), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    close(descriptor);
    return memory == MAP_FAILED ? NULL : memory;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank, ncclConfig_t *config) {
    const ncclConfig_t blank = NCCL_CONFIG_INITIALIZER;
    require(config && config->size == blank.size && config->magic == blank.magic, "the config is not initialized");
    require(config->blocking == 0 && strcmp(setting("NCCL_COMM_BLOCKING"), "1") != 0, "the communicator would block");
    require(the_comm.state == UNUSED, "only one communicator is emulated");
    require(0 <= rank && rank < nranks && nranks <= MAX_RANKS, "rank %d of %d", rank, nranks);
    fprintf(stderr, "NCCL double: NCCL_SOCKET_IFNAME=%s NCCL_P2P_DISABLE=%s\n", setting("NCCL_SOCKET_IFNAME"),
            setting("NCCL_P2P_DISABLE"));
    the_comm.mailboxes = map_mailboxes(&commId);
    if (!the_comm.mailboxes || cudaGetDevice(&the_comm.gpu) != cudaSuccess)
        return ncclSystemError;
    require(!atomic_exchange(&the_comm.mailboxes[rank].gpu_plus_one, the_comm.gpu + 1), "rank %d joins twice", rank);
    the_comm.rank = rank;
    the_comm.world = nranks;
    *comm = &the_comm;
    dawdle("nccl_slow_start");
    return begin(CONNECTING);
}

static void poll_connection(void) {
    for (int rank = 0; rank < the_comm.world; rank++)
        if (!the_comm.mailboxes[rank].gpu_plus_one)
            return;
    the_comm.state = READY;
    // Ranks with host ids of their own pass for separate hosts.
    for (int rank = 0; rank < the_comm.world && !*setting("NCCL_HOSTID"); rank++)
        if (rank != the_comm.rank && the_comm.mailboxes[rank].gpu_plus_one == the_comm.gpu + 1)
            set_error(ncclInvalidUsage, "Duplicate GPU detected");
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError) {
    require_live(comm);
    if (comm->polls_left > 0 || clock_monotonic() < comm->in_progress_until)
        comm->polls_left--;
    else if (comm->state == CONNECTING)
        poll_connection();
    else if (comm->state == LAUNCHING)
        launch();
    else if (comm->state == FINALIZING && comm->finished == comm->issued)
        comm->state = FINALIZED;
    else if (strikes("nccl_error"))
        set_error(ncclRemoteError, "connection closed by remote peer");
    bool in_progress = comm->state == CONNECTING || comm->state == LAUNCHING || comm->state == FINALIZING;
    *asyncError = comm->error != ncclSuccess ? comm->error : in_progress ? ncclInProgress : ncclSuccess;
    return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
    require_state(comm, READY, __func__);
    return begin(FINALIZING);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    require_state(comm, FINALIZED, __func__); // or it would block
    if (strcmp(setting("EMULATED_REPORT"), "1") == 0)
        fprintf(stderr, "CUDA emulation: {\"collectives\": %" PRId64 ", \"collective_bytes\": %" PRId64 "}\n",
                comm->issued, comm->bytes);
    comm->state = GONE;
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    if (!comm)
        return ncclSuccess;
    require_live(comm);
    while (emulation_fault("nccl_stuck", NULL))
        pause();
    comm->state = GONE;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result) {
    return result == ncclUnhandledCudaError ? "unhandled cuda error"
           : result == ncclInvalidUsage     ? "invalid usage"
           : result == ncclRemoteError      ? "remote process exited or there was a network error"
                                            : "unhandled system error";
}

const char *ncclGetLastError(ncclComm_t comm) {
    (void)comm;
    return the_comm.error_text;
}
