// Attention to cached keys, a page at a time, keeping only a running softmax. Pages begin at fixed positions and a
// hidden key adds an exact zero, so a row's bits do not depend on the piece that it is in.
//
// A page has the values of CACHE_PAGE positions, [CACHE_PAGE, size], and then their keys, [size, CACHE_PAGE]: each is
// the second factor of a product as it lies.
#pragma once

#include <float.h>

#include "runtime/device/cpu/base/cpu.h"
#include "runtime/device/cpu/kernels/small_matrix.h"

// A key head's queries in a piece are numbered by row, and within it by head. A task takes this many.
enum { CACHE_READERS = 8 * TILE_ROWS };

typedef struct {
    float queries[CACHE_READERS * MAX_HEAD_SIZE], results[CACHE_READERS * MAX_HEAD_SIZE];
    float scores[CACHE_READERS * CACHE_PAGE];
    float peaks[CACHE_READERS], totals[CACHE_READERS];
} CacheScratch;
_Static_assert(sizeof(CacheScratch) <= CPU_SCRATCH_BYTES, "a thread's scratch holds a task's queries");

typedef struct {
    const CachedAttention *op;
    CacheScratch *scratch;
    int start, key_head, group; // the piece's first row, and the query heads for each key head
    int first, count;           // of the queries
} CacheReaders;

static float *cache_page(const CachedAttention *op, int row, int key_head, int position) {
    int64_t ring = (int64_t)op->pieces.slots[row] * op->heads.key_value + key_head;
    return (float *)op->cache +
           (ring * op->capacity + position % op->capacity / CACHE_PAGE * CACHE_PAGE) * 2 * op->heads.size;
}

static void store_in_cache(const void *context, Span span) {
    const CachedAttention *op = context;
    Heads heads = op->heads;
    for (int64_t item = span.first; item < span.end; item++) {
        int head = (int)(item / op->pieces.rows), row = (int)(item % op->pieces.rows);
        int position = op->pieces.positions[row], place = position % CACHE_PAGE;
        const float *key =
            (const float *)op->qkv + (int64_t)row * heads_width(heads) + (heads.query + head) * heads.size;
        float *page = cache_page(op, row, head, position), *keys = page + CACHE_PAGE * heads.size;
        memcpy(page + place * heads.size, key + heads.key_value * heads.size, heads.size * sizeof *page);
        for (int i = 0; i < heads.size; i++)
            keys[i * CACHE_PAGE + place] = key[i];
    }
}

static int reader_row(const CacheReaders *readers, int query) {
    return readers->start + (readers->first + query) / readers->group;
}

static int64_t reader_offset(const CacheReaders *readers, int query, int64_t stride) {
    int head = readers->key_head * readers->group + (readers->first + query) % readers->group;
    return reader_row(readers, query) * stride + head * readers->op->heads.size;
}

static int reader_position(const CacheReaders *readers, int query) {
    return readers->op->pieces.positions[reader_row(readers, query)];
}

// Turns a query's scores into weights relative to its highest score so far, and rescales what came before.
static void weigh_page(const CacheReaders *readers, int query, int first_key) {
    CacheScratch *scratch = readers->scratch;
    int size = readers->op->heads.size, window = readers->op->window ? readers->op->window : INT32_MAX;
    float *scores = scratch->scores + query * CACHE_PAGE, *result = scratch->results + query * size;
    int32_t furthest = reader_position(readers, query) - first_key;
    Vector peaks = splat(scratch->peaks[query]), total = splat(0);
    for (int key = 0; key < CACHE_PAGE; key += LANES) {
        Integers distance = furthest - key - lane_numbers();
        store(scores + key, choose((distance >= 0) & (distance < window), load(scores + key), splat(-INFINITY)));
        peaks = larger(load(scores + key), peaks);
    }
    float peak = largest_lane(peaks), shrink = exponential(splat(scratch->peaks[query] - peak))[0];
    for (int key = 0; key < CACHE_PAGE; key += LANES) {
        store(scores + key, exponential(load(scores + key) - peak));
        total += load(scores + key);
    }
    scratch->peaks[query] = peak;
    scratch->totals[query] = scratch->totals[query] * shrink + sum_lanes(total);
    scale_floats(result, result, shrink, size);
}

static void read_cache(const CacheReaders *readers) {
    const CachedAttention *op = readers->op;
    CacheScratch *scratch = readers->scratch;
    int size = op->heads.size, count = readers->count, end = reader_position(readers, count - 1) + 1;
    SmallMatrix queries = small_matrix(scratch->queries, count, size, size);
    SmallMatrix results = small_matrix(scratch->results, count, size, size);
    memset(scratch->results, 0, (size_t)count * size * sizeof(float));
    for (int query = 0; query < count; query++) {
        memcpy(matrix_row(queries, query),
               (const float *)op->qkv + reader_offset(readers, query, heads_width(op->heads)), size * sizeof(float));
        scratch->peaks[query] = -FLT_MAX; // finite, since a window can hide a whole page from a query
        scratch->totals[query] = 0;
    }
    int first_seen = op->window ? (int)max_i64(0, reader_position(readers, 0) - op->window + 1) : 0;
    for (int first_key = first_seen / CACHE_PAGE * CACHE_PAGE; first_key < end; first_key += CACHE_PAGE) {
        int keys = (int)min_i64(CACHE_PAGE, end - first_key);
        float *page = cache_page(op, readers->start, readers->key_head, first_key);
        SmallMatrix scores = small_matrix(scratch->scores, count, keys, CACHE_PAGE);
        multiply_small(scores, false, op->scale, queries,
                       small_matrix(page + CACHE_PAGE * size, size, keys, CACHE_PAGE));
        for (int query = 0; query < count; query++)
            weigh_page(readers, query, first_key);
        multiply_small(results, true, 1, scores, small_matrix(page, keys, size, size));
    }
    for (int query = 0; query < count; query++)
        scale_floats((float *)op->out + reader_offset(readers, query, op->heads.query * size),
                     matrix_row(results, query), 1 / scratch->totals[query], size);
}

static int64_t reader_tasks(const CachedAttention *op) {
    return divide_up((int64_t)op->pieces.longest * (op->heads.query / op->heads.key_value), CACHE_READERS);
}

static void read_caches(const void *context, Span span) {
    const CachedAttention *op = context;
    int64_t tasks = reader_tasks(op);
    for (int64_t item = span.first; item < span.end; item++) {
        const int32_t *starts = op->pieces.starts + item / tasks / op->heads.key_value;
        CacheReaders readers = {.op = op,
                                .scratch = span.scratch,
                                .start = starts[0],
                                .key_head = (int)(item / tasks % op->heads.key_value),
                                .group = op->heads.query / op->heads.key_value,
                                .first = (int)(item % tasks) * CACHE_READERS};
        readers.count = (int)min_i64(CACHE_READERS, (starts[1] - starts[0]) * readers.group - readers.first);
        if (readers.count > 0)
            read_cache(&readers);
    }
}

static void cached_attention(Backend *backend, const CachedAttention *op) {
    Pieces pieces = op->pieces;
    if (op->stores)
        cpu_run(backend, store_in_cache, op, (int64_t)pieces.rows * op->heads.key_value, LINE * op->heads.size);
    cpu_run(backend, read_caches, op, reader_tasks(op) * pieces.count * op->heads.key_value,
            min_i64(pieces.furthest + CACHE_PAGE, op->capacity) * op->heads.size * (4 + min_i64(pieces.longest, 16)));
}
