// MPI only moves the bytes. Its own reductions may add in any order, so sums are taken here, in the order that
// ranks on one host use: a job gives the same bits on either.
// Every call is non-blocking and polled, because MPI's blocking calls spin and have no deadline.
#include "runtime/collectives/mpi/mpi_collectives.h"

#include <inttypes.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/collectives/deadline.h"
#include "runtime/collectives/known_values.h"
#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/pulse.h"

// Large buffers travel in pieces, which bounds the memory, keeps counts within an int, and lets the pulse advance.
enum { INBOX_BYTES = 8 << 20, CACHE_LINE_BYTES = 64 };

typedef enum { CALL_REDUCE_SCATTER, CALL_ALL_GATHER, CALL_ALL_REDUCE, CALL_CLOSE } CallKind;
static const char *const CALL_NAMES[] = {[CALL_REDUCE_SCATTER] = "reduce_scatter",
                                         [CALL_ALL_GATHER] = "all_gather",
                                         [CALL_ALL_REDUCE] = "all_reduce",
                                         [CALL_CLOSE] = "close"};

typedef struct {
    int64_t kind, bytes;
} MpiCall;

typedef struct {
    Collectives base;
    Deadline deadline;
    const char *operation; // the one in progress
    MPI_Request request;
    int64_t piece_bytes; // per rank
    void *inbox;         // [world, piece_bytes]
    bool failed;         // after which MPI is never called again, as it may still hold a request
} MpiGroup;

static bool succeeded(MpiGroup *group, int status, Error *error) {
    if (status == MPI_SUCCESS)
        return true;
    char text[MPI_MAX_ERROR_STRING] = "";
    MPI_Error_string(status, text, &(int){0});
    group->failed = true;
    return fail(error, ERROR_COLLECTIVE_FAILED, "MPI failed on rank %d in %s: %s", group->base.rank, group->operation,
                text);
}

// Takes what a non-blocking call returned, and polls its request.
static bool complete(MpiGroup *group, int status, Error *error) {
    int done = false;
    deadline_restart(&group->deadline);
    pulse_set_waiting(true);
    while (status == MPI_SUCCESS && !deadline_passed(&group->deadline)) {
        status = MPI_Test(&group->request, &done, MPI_STATUS_IGNORE);
        if (done)
            break;
        deadline_rest(&group->deadline);
    }
    pulse_set_waiting(false);
    if (!succeeded(group, status, error))
        return false;
    if (!done) {
        group->failed = true;
        return fail(error, ERROR_COLLECTIVE_FAILED, "%s did not finish on rank %d within %.3g s", group->operation,
                    group->base.rank, group->deadline.limit_seconds);
    }
    pulse_advance();
    return true;
}

// Fills the inbox with `bytes` from each rank, in rank order.
static bool gather_to_inbox(MpiGroup *group, const void *own, int bytes, Error *error) {
    memcpy((char *)group->inbox + (size_t)group->base.rank * bytes, own, bytes);
    int status = MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, group->inbox, bytes, MPI_BYTE, MPI_COMM_WORLD,
                                &group->request);
    return complete(group, status, error);
}

// Ranks compare their calls first: MPI would hang on a mismatch, or cut the data short.
static bool agree_on(MpiGroup *group, CallKind kind, int64_t bytes, Error *error) {
    if (group->failed)
        return fail(error, ERROR_COLLECTIVE_FAILED, "%s follows a collective that failed", CALL_NAMES[kind]);
    group->operation = CALL_NAMES[kind];
    if (!gather_to_inbox(group, &(MpiCall){.kind = kind, .bytes = bytes}, sizeof(MpiCall), error))
        return false;
    const MpiCall *calls = group->inbox;
    for (int rank = 1; rank < group->base.world; rank++) {
        if (calls[rank].kind == calls[0].kind && calls[rank].bytes == calls[0].bytes)
            continue;
        group->failed = true;
        if (calls[0].kind == CALL_CLOSE || calls[rank].kind == CALL_CLOSE)
            return fail(error, ERROR_COLLECTIVE_FAILED, "rank %d left the job while others went on",
                        calls[0].kind == CALL_CLOSE ? 0 : rank);
        return fail(error, ERROR_COLLECTIVE_MISMATCH,
                    "rank 0 entered %s of %" PRId64 " bytes, but rank %d entered %s of %" PRId64 " bytes",
                    CALL_NAMES[calls[0].kind], calls[0].bytes, rank, CALL_NAMES[calls[rank].kind], calls[rank].bytes);
    }
    return true;
}

// A type whose element r is the first `bytes` of slice r.
static int create_piece_type(int bytes, int64_t slice_bytes, MPI_Datatype *piece) {
    MPI_Datatype run;
    int status = MPI_Type_contiguous(bytes, MPI_BYTE, &run);
    if (status != MPI_SUCCESS)
        return status;
    status = MPI_Type_create_resized(run, 0, slice_bytes, piece);
    MPI_Type_free(&run);
    return status == MPI_SUCCESS ? MPI_Type_commit(piece) : status;
}

// Sends a piece of each slice to its rank's inbox, or fills a piece of each slice from its rank.
static bool move_pieces(MpiGroup *group, CallKind kind, void *first, int bytes, int64_t slice_bytes, Error *error) {
    MPI_Datatype piece;
    if (!succeeded(group, create_piece_type(bytes, slice_bytes, &piece), error))
        return false;
    int status =
        kind == CALL_REDUCE_SCATTER
            ? MPI_Ialltoall(first, 1, piece, group->inbox, bytes, MPI_BYTE, MPI_COMM_WORLD, &group->request)
            : MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, first, 1, piece, MPI_COMM_WORLD, &group->request);
    bool moved = complete(group, status, error);
    MPI_Type_free(&piece);
    return moved;
}

// To this rank's own values, from the rank below it and on round the ring.
static void add_peers_floats(const Collectives *group, float *restrict sums, const float *restrict rows, int count) {
    for (int hop = 1; hop < group->world; hop++) {
        const float *row = rows + (group->rank + group->world - hop) % group->world * count;
        for (int i = 0; i < count; i++)
            sums[i] += row[i];
    }
}

static void sum_doubles(double *restrict sums, const double *restrict rows, int count, int world) {
    memcpy(sums, rows, count * sizeof *sums);
    for (int rank = 1; rank < world; rank++)
        for (int i = 0; i < count; i++)
            sums[i] += rows[rank * count + i];
}

static bool reduce_scatter(Collectives *base, float *values, int64_t count_per_rank, Error *error) {
    MpiGroup *group = (MpiGroup *)base;
    const int size = sizeof *values;
    if (!agree_on(group, CALL_REDUCE_SCATTER, count_per_rank * size * base->world, error))
        return false;
    for (int64_t done = 0, count; done < count_per_rank; done += count) {
        count = min_i64(count_per_rank - done, group->piece_bytes / size);
        if (!move_pieces(group, CALL_REDUCE_SCATTER, values + done, count * size, count_per_rank * size, error))
            return false;
        add_peers_floats(base, values + base->rank * count_per_rank + done, group->inbox, count);
    }
    return true;
}

static bool all_gather(Collectives *base, void *data, size_t bytes_per_rank, Error *error) {
    MpiGroup *group = (MpiGroup *)base;
    int64_t slice_bytes = (int64_t)bytes_per_rank;
    if (!agree_on(group, CALL_ALL_GATHER, slice_bytes * base->world, error))
        return false;
    for (int64_t done = 0, bytes; done < slice_bytes; done += bytes) {
        bytes = min_i64(slice_bytes - done, group->piece_bytes);
        if (!move_pieces(group, CALL_ALL_GATHER, (char *)data + done, bytes, slice_bytes, error))
            return false;
    }
    return true;
}

static bool all_reduce(Collectives *base, double *values, int64_t total, Error *error) {
    MpiGroup *group = (MpiGroup *)base;
    const int size = sizeof *values;
    if (!agree_on(group, CALL_ALL_REDUCE, total * size, error))
        return false;
    for (int64_t done = 0, count; done < total; done += count) {
        count = min_i64(total - done, group->piece_bytes / size);
        if (!gather_to_inbox(group, values + done, count * size, error))
            return false;
        sum_doubles(values + done, group->inbox, count, base->world);
    }
    return true;
}

// MPI_Finalize blocks until all ranks call it, so it is called only once all are known to be about to.
static void close_group(Collectives *base) {
    MpiGroup *group = (MpiGroup *)base;
    if (agree_on(group, CALL_CLOSE, 0, &(Error){0}))
        MPI_Finalize();
    free(group);
}

static const CollectivesOps MPI_OPS = {
    .close = close_group, .reduce_scatter = reduce_scatter, .all_gather = all_gather, .all_reduce = all_reduce};

// MPI_Init has no non-blocking form. If a rank never arrives, the supervisor ends this wait.
static bool start_mpi(const Placement *placement, Error *error) {
    int threading = 0, rank = 0, world = 0;
    pulse_set_waiting(true);
    int status = MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &threading);
    pulse_set_waiting(false);
    if (status != MPI_SUCCESS || threading < MPI_THREAD_FUNNELED)
        return fail(error, ERROR_COLLECTIVE_FAILED, "MPI did not start with support for threads");
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world);
    if (rank != placement->rank || world != placement->world)
        return fail(error, ERROR_COLLECTIVE_FAILED,
                    "MPI made this process rank %d of %d, but the job needs rank %d of %d; check that it was started "
                    "by mpirun or by srun --mpi=pmix",
                    rank, world, placement->rank, placement->world);
    return true;
}

Collectives *mpi_collectives_open(const Placement *placement, Backend *backend, Error *error) {
    pulse_enter("connecting");
    if (!start_mpi(placement, error))
        return NULL;
    int64_t piece_bytes = round_up(INBOX_BYTES / placement->world, CACHE_LINE_BYTES);
    MpiGroup *group = malloc(sizeof *group + piece_bytes * placement->world);
    if (!group) {
        fail_memory(error);
        return NULL;
    }
    *group = (MpiGroup){.base = {.ops = &MPI_OPS, .rank = placement->rank, .world = placement->world},
                        .deadline = deadline_backstop(placement),
                        .piece_bytes = piece_bytes,
                        .inbox = group + 1};
    if (known_values_check(&group->base, backend, error))
        return &group->base;
    free(group);
    return NULL;
}
