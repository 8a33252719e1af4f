// A collective is one or more rounds. In each, a rank fills its outbox, meets the others, and reads theirs.
// Rounds take turns between two outboxes, so one meeting a round is enough: no rank can be two rounds ahead.
#include "runtime/collectives/shared_memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/futex.h"
#include "runtime/common/base/host.h"
#include "runtime/common/base/pulse.h"

// Small enough that what passes through stays in the processor's shared cache.
enum { OUTBOX_BYTES = 2 << 20 };
static const double SPIN_SECONDS = 200e-6;

typedef struct {
    int64_t sequence, bytes;
    char operation[16];
} PostedCall;

typedef struct {
    _Alignas(64) _Atomic int64_t round; // `call` is that of this round
    PostedCall call;
} Arrival;

// The start of the file. The outboxes follow it, and then what `share` gives out.
typedef struct {
    _Atomic int64_t arrivals; // over all rounds
    Signal released;
    atomic_flag blamed; // taken by the one rank that writes `mismatch`
    atomic_bool broken; // `mismatch` is ready
    Error mismatch;
    Arrival ranks[2][SHARED_MEMORY_MOST_RANKS];
} Board;

typedef struct {
    Collectives group;
    Backend *backend;
    int descriptor;
    Board *board;
    void *shared;
    size_t shared_bytes;
    PostedCall call;
    int64_t round; // meetings so far
    bool spins;
} SharedMemory;

static size_t mapped_bytes(const SharedMemory *self) {
    return (size_t)(1 + 2 * self->group.world) * OUTBOX_BYTES;
}

static void *outbox(const SharedMemory *self, int rank, int64_t round) {
    return (char *)self->board + (1 + 2 * rank + round % 2) * OUTBOX_BYTES;
}

static void *outgoing(const SharedMemory *self) {
    return outbox(self, self->group.rank, self->round + 1);
}

static const void *incoming(const SharedMemory *self, int rank) {
    return outbox(self, rank, self->round);
}

static SharedMemory *begin_call(Collectives *group, const char *operation, int64_t bytes) {
    SharedMemory *self = (SharedMemory *)group;
    self->call = (PostedCall){.sequence = self->call.sequence + 1, .bytes = bytes};
    snprintf(self->call.operation, sizeof self->call.operation, "%s", operation);
    return self;
}

// Tells every rank, so that all fail with the same words.
static void report_mismatch(SharedMemory *self, const Arrival *arrivals, int first, int second) {
    Board *board = self->board;
    if (atomic_flag_test_and_set(&board->blamed))
        return;
    const PostedCall *a = &arrivals[first].call, *b = &arrivals[second].call;
    error_set(&board->mismatch, ERROR_COLLECTIVE_MISMATCH,
              "rank %d called %s of %lld bytes as its collective %lld, but rank %d called %s of %lld bytes as its "
              "collective %lld",
              first, a->operation, (long long)a->bytes, (long long)a->sequence, second, b->operation,
              (long long)b->bytes, (long long)b->sequence);
    atomic_store(&board->broken, true);
    signal_raise(&board->released);
}

// Of any two ranks, the later to arrive sees the other's call. A rank that disagrees does not count as arrived.
static void arrive(SharedMemory *self) {
    int rank = self->group.rank, world = self->group.world;
    Arrival *arrivals = self->board->ranks[++self->round % 2];
    arrivals[rank].call = self->call;
    atomic_store(&arrivals[rank].round, self->round);
    for (int peer = 0; peer < world; peer++)
        if (atomic_load(&arrivals[peer].round) == self->round &&
            memcmp(&arrivals[peer].call, &self->call, sizeof self->call) != 0) {
            report_mismatch(self, arrivals, (int)min_i64(rank, peer), (int)max_i64(rank, peer));
            return;
        }
    if (atomic_fetch_add(&self->board->arrivals, 1) + 1 == self->round * world)
        signal_raise(&self->board->released);
}

// A meeting that all ranks reached counts, even if a later one has failed by the time this rank wakes.
static bool wait_for_all(SharedMemory *self) {
    Board *board = self->board;
    uint32_t seen = atomic_load(&board->released.value);
    if (atomic_load(&board->broken))
        return false;
    arrive(self);
    if (!signal_spin(&board->released, seen, self->spins ? SPIN_SECONDS : 0)) {
        pulse_set_waiting(true);
        signal_sleep(&board->released, seen);
        pulse_set_waiting(false);
    }
    return atomic_load(&board->arrivals) >= self->round * self->group.world;
}

static bool meet(SharedMemory *self, Error *error) {
    if (!wait_for_all(self)) {
        *error = self->board->mismatch;
        return false;
    }
    pulse_advance();
    return true;
}

// Dropout that drops nothing is the back end's threaded addition.
static void add_floats(Backend *backend, float *to, const float *from, int64_t count) {
    enum { WIDTH = 4096 };
    int64_t whole = count / WIDTH * WIDTH;
    if (whole)
        backend->ops->dropout(backend, &(ApplyDropout){to, from, true, (int)(whole / WIDTH), .width = WIDTH});
    if (count > whole)
        backend->ops->dropout(backend,
                              &(ApplyDropout){to + whole, from + whole, true, 1, .width = (int)(count - whole)});
}

// An outbox has a part for each peer, starting with the next rank up. A rank's own slice is never copied.
static bool reduce_scatter(Collectives *group, float *values, int64_t count_per_rank, Error *error) {
    int rank = group->rank, world = group->world;
    SharedMemory *self = begin_call(group, "reduce_scatter", count_per_rank * world * (int64_t)sizeof *values);
    int64_t part = OUTBOX_BYTES / 64 / (world - 1) * (64 / (int64_t)sizeof *values), done = 0;
    do {
        int64_t count = min_i64(part, count_per_rank - done);
        for (int step = 1; step < world; step++)
            self->backend->ops->copy(self->backend, (float *)outgoing(self) + (step - 1) * part,
                                     values + (rank + step) % world * count_per_rank + done,
                                     (size_t)count * sizeof *values);
        if (!meet(self, error))
            return false;
        for (int step = 1; step < world; step++)
            add_floats(self->backend, values + rank * count_per_rank + done,
                       (const float *)incoming(self, (rank + world - step) % world) + (step - 1) * part, count);
        done += count;
    } while (done < count_per_rank);
    return true;
}

static bool all_gather(Collectives *group, void *data, size_t bytes_per_rank, Error *error) {
    SharedMemory *self = begin_call(group, "all_gather", (int64_t)bytes_per_rank * group->world);
    size_t done = 0;
    do {
        size_t bytes = (size_t)min_i64(OUTBOX_BYTES, (int64_t)(bytes_per_rank - done));
        char *slices = (char *)data + done;
        self->backend->ops->copy(self->backend, outgoing(self), slices + (size_t)group->rank * bytes_per_rank, bytes);
        if (!meet(self, error))
            return false;
        for (int peer = 0; peer < group->world; peer++)
            if (peer != group->rank)
                self->backend->ops->copy(self->backend, slices + (size_t)peer * bytes_per_rank, incoming(self, peer),
                                         bytes);
        done += bytes;
    } while (done < bytes_per_rank);
    return true;
}

// Every rank adds all the outboxes in rank order.
static bool all_reduce(Collectives *group, double *values, int64_t count, Error *error) {
    SharedMemory *self = begin_call(group, "all_reduce", count * (int64_t)sizeof *values);
    int64_t done = 0;
    do {
        int64_t part = min_i64(OUTBOX_BYTES / sizeof *values, count - done);
        memcpy(outgoing(self), values + done, (size_t)part * sizeof *values);
        if (!meet(self, error))
            return false;
        memcpy(values + done, incoming(self, 0), (size_t)part * sizeof *values);
        for (int peer = 1; peer < group->world; peer++) {
            const double *theirs = incoming(self, peer);
            for (int64_t i = 0; i < part; i++)
                values[done + i] += theirs[i];
        }
        done += part;
    } while (done < count);
    return true;
}

// All ranks grow the file to the same size, so it does not matter who is first.
static void *map_file(const SharedMemory *self, size_t offset, size_t bytes, Error *error) {
    void *memory = ftruncate(self->descriptor, (off_t)(offset + bytes)) == 0
                       ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, self->descriptor, (off_t)offset)
                       : MAP_FAILED;
    if (memory == MAP_FAILED) {
        error_set_errno(error, ERROR_COLLECTIVE_FAILED, "cannot map %zu bytes of the workers' shared memory", bytes);
        return NULL;
    }
    return memory;
}

static void *share(Collectives *group, size_t bytes, Error *error) {
    pulse_enter_collective("share", (int64_t)bytes);
    SharedMemory *self = begin_call(group, "share", (int64_t)bytes);
    if (self->shared) {
        error_set(error, ERROR_INTERNAL, "the workers' memory can be shared only once");
        return NULL;
    }
    if (!meet(self, error))
        return NULL;
    self->shared_bytes = bytes ? bytes : 1;
    self->shared = map_file(self, mapped_bytes(self), self->shared_bytes, error);
    if (self->shared)
        madvise(self->shared, self->shared_bytes, MADV_HUGEPAGE);
    return self->shared;
}

static void close_group(Collectives *group) {
    SharedMemory *self = (SharedMemory *)group;
    if (!self)
        return;
    if (self->shared)
        munmap(self->shared, self->shared_bytes);
    if (self->board)
        munmap(self->board, mapped_bytes(self));
    free(self);
}

static bool connect_ranks(SharedMemory *self, Error *error) {
    if (self->group.world < 2 || self->group.world > SHARED_MEMORY_MOST_RANKS)
        return fail(error, ERROR_COLLECTIVE_FAILED, "shared memory joins 2 to %d workers, not %d",
                    SHARED_MEMORY_MOST_RANKS, self->group.world);
    self->board = map_file(self, 0, mapped_bytes(self), error);
    pulse_enter_collective("connect", 0);
    return self->board && meet(begin_call(&self->group, "connect", 0), error);
}

Collectives *shared_memory_open(int descriptor, int rank, int world, Backend *backend, Error *error) {
    static const CollectivesOps ops = {.close = close_group,
                                       .reduce_scatter = reduce_scatter,
                                       .all_gather = all_gather,
                                       .all_reduce = all_reduce,
                                       .share = share};
    SharedMemory *self = malloc(sizeof *self);
    if (self)
        *self = (SharedMemory){
            {.ops = &ops, .rank = rank, .world = world}, backend, descriptor, .spins = world <= host_cores()};
    if (self ? connect_ranks(self, error) : fail_memory(error))
        return &self->group;
    close_group((Collectives *)self);
    return NULL;
}
