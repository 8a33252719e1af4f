#include "runtime/device/cpu/base/thread_pool.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/futex.h"
#include "runtime/common/base/pulse.h"
#include "runtime/device/pages.h"

enum { SPAN_COST = 1 << 15, SHARED_COST = 4 * SPAN_COST };
// Long enough to bridge the gap between two operations of a step.
static const double SPIN_SECONDS = 100e-6;

typedef struct {
    ThreadPool *pool;
    pthread_t thread;
    void *scratch;
} Helper;

struct ThreadPool {
    // The loop in hand. A helper may read it only while it holds one of its spans.
    SpanTask *task;
    const void *context;
    int64_t count, span_items, spans;

    _Atomic int64_t untaken, unfinished;
    Signal posted, finished;
    atomic_bool closing;
    char *scratch; // the caller's comes first
    size_t scratch_bytes;
    int helper_count;
    Helper helpers[];
};

#ifdef __x86_64__
static unsigned flush_subnormals(void) {
    enum { FLUSH_OUTPUTS = 1 << 15, FLUSH_INPUTS = 1 << 6 };
    unsigned before = _mm_getcsr();
    _mm_setcsr(before | FLUSH_OUTPUTS | FLUSH_INPUTS);
    return before;
}

static void restore_subnormals(unsigned before) {
    _mm_setcsr(before);
}
#else
static unsigned flush_subnormals(void) {
    return 0;
}

static void restore_subnormals(unsigned before) {
    (void)before;
}
#endif

static void wait_for(Signal *signal, uint32_t seen) {
    if (!signal_spin(signal, seen, SPIN_SECONDS))
        signal_sleep(signal, seen);
}

static void run_spans(ThreadPool *pool, void *scratch) {
    for (int64_t untaken = atomic_load(&pool->untaken); untaken > 0;) {
        if (!atomic_compare_exchange_weak(&pool->untaken, &untaken, untaken - 1))
            continue;
        int64_t first = (pool->spans - untaken) * pool->span_items;
        pool->task(pool->context, (Span){first, min_i64(first + pool->span_items, pool->count), scratch});
        pulse_advance();
        if (atomic_fetch_sub(&pool->unfinished, 1) == 1)
            signal_raise(&pool->finished);
        untaken = atomic_load(&pool->untaken);
    }
}

static void *help(void *argument) {
    const Helper *helper = argument;
    ThreadPool *pool = helper->pool;
    flush_subnormals();
    for (;;) {
        uint32_t seen = atomic_load(&pool->posted.value);
        if (atomic_load(&pool->closing))
            return NULL;
        run_spans(pool, helper->scratch);
        wait_for(&pool->posted, seen);
    }
}

void thread_pool_run(ThreadPool *pool, SpanTask *task, const void *context, int64_t count, int64_t item_cost) {
    if (count <= 0)
        return;
    unsigned before = flush_subnormals();
    if (count == 1 || count * item_cost < SHARED_COST) {
        task(context, (Span){0, count, pool->scratch});
        pulse_advance();
    } else {
        uint32_t seen = atomic_load(&pool->finished.value);
        pool->task = task;
        pool->context = context;
        pool->count = count;
        pool->span_items = divide_up(SPAN_COST, item_cost);
        pool->spans = divide_up(count, pool->span_items);
        atomic_store(&pool->unfinished, pool->spans);
        atomic_store(&pool->untaken, pool->spans);
        signal_raise(&pool->posted);
        run_spans(pool, pool->scratch);
        wait_for(&pool->finished, seen);
    }
    restore_subnormals(before);
}

static bool start_helpers(ThreadPool *pool, int threads, size_t scratch_bytes, Error *error) {
    pool->scratch_bytes = (size_t)threads * scratch_bytes;
    pool->scratch = pages_allocate(pool->scratch_bytes);
    if (!pool->scratch)
        return fail_memory(error);
    for (; pool->helper_count < threads - 1; pool->helper_count++) {
        Helper *helper = &pool->helpers[pool->helper_count];
        *helper = (Helper){.pool = pool, .scratch = pool->scratch + (size_t)(pool->helper_count + 1) * scratch_bytes};
        errno = pthread_create(&helper->thread, NULL, help, helper);
        if (errno)
            return fail_errno(error, ERROR_INTERNAL, "cannot start %d compute threads", threads);
    }
    return true;
}

ThreadPool *thread_pool_open(int threads, size_t scratch_bytes, Error *error) {
    ThreadPool *pool = calloc(1, sizeof *pool + (size_t)threads * sizeof(Helper));
    if (pool ? start_helpers(pool, threads, scratch_bytes, error) : fail_memory(error))
        return pool;
    thread_pool_close(pool);
    return NULL;
}

void thread_pool_close(ThreadPool *pool) {
    if (!pool)
        return;
    atomic_store(&pool->closing, true);
    signal_raise(&pool->posted);
    for (int i = 0; i < pool->helper_count; i++)
        pthread_join(pool->helpers[i].thread, NULL);
    pages_release(pool->scratch, pool->scratch_bytes);
    free(pool);
}
