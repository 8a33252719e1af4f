// The convolution and the delta rule from where a sequence left off. Both go a token at a time, so a row's bits do not
// depend on the piece that it is in.
#pragma once

#include "runtime/device/cpu/kernels/convolution.h"
#include "runtime/device/cpu/kernels/delta_rule.h"

// A slot's history is a ring of its last `taps` inputs.
static void convolve_with_history(const CachedConvolution *cached, const TapStrip *strip, int begin, int end) {
    const Convolution *op = &cached->convolution;
    float *history =
        (float *)cached->history + (int64_t)cached->pieces.slots[begin] * op->taps * op->width + strip->first;
    for (int64_t row = begin; row < end; row++) {
        int position = op->positions[row];
        memcpy(history + position % op->taps * op->width, (const float *)op->in + row * op->in_stride + strip->first,
               strip->columns * sizeof *history);
        for (int i = 0; i < strip->columns; i += LANES) {
            Vector sum = splat(0);
            for (int tap = first_tap(op, row); tap < op->taps; tap++)
                sum = multiply_add(
                    load_some(history + (position + 1 + tap) % op->taps * op->width + i, strip->columns - i),
                    load(strip->weights[tap] + i), sum);
            store_some((float *)op->out + row * op->width + strip->first + i, activate(op->kind, sum).value,
                       strip->columns - i);
        }
    }
}

static void convolve_strips_with_history(const void *context, Span span) {
    const CachedConvolution *op = context;
    for (int64_t number = span.first; number < span.end; number++) {
        load_tap_strip(span.scratch, &op->convolution, number);
        for (int piece = 0; piece < op->pieces.count; piece++)
            convolve_with_history(op, span.scratch, op->pieces.starts[piece], op->pieces.starts[piece + 1]);
    }
}

static void cached_convolution(Backend *backend, const CachedConvolution *op) {
    cpu_run(backend, convolve_strips_with_history, op, divide_up(op->convolution.width, CONVOLVED_COLUMNS),
            (int64_t)op->pieces.rows * CONVOLVED_COLUMNS * op->convolution.taps);
}

static void recur_over_token(const DeltaChunk *chunk, SmallMatrix state, int token) {
    DeltaScratch *scratch = chunk->scratch;
    const float *query = scratch->queries + token * DELTA_PITCH, *key = scratch->keys + token * DELTA_PITCH;
    float *update = scratch->updates, *out = matrix_row(chunk_outputs(chunk, chunk->op->out), token);
    float decay = expf(scratch->g[token]), beta = scratch->beta[token];
    scale_floats(update, matrix_row(chunk_part(chunk, chunk->op->qkv, DELTA_VALUES), token), beta, state.columns);
    for (int i = 0; i < state.rows; i++)
        add_scaled_floats(update, matrix_row(state, i), -beta * decay * key[i], state.columns);
    memset(out, 0, state.columns * sizeof *out);
    for (int i = 0; i < state.rows; i++) {
        float *row = matrix_row(state, i);
        scale_floats(row, row, decay, state.columns);
        add_scaled_floats(row, update, key[i], state.columns);
        add_scaled_floats(out, row, query[i], state.columns);
    }
    scale_floats(out, out, 1 / sqrtf((float)state.rows), state.columns);
}

static void recur_over_pieces(const void *context, Span span) {
    const CachedDeltaRule *op = context;
    DeltaScratch *scratch = span.scratch;
    DeltaHeads heads = op->rule.heads;
    int64_t floats = (int64_t)heads.key_size * heads.value_size;
    for (int64_t item = span.first; item < span.end; item++) {
        int piece = (int)(item / heads.value), head = (int)(item % heads.value), row = op->pieces.starts[piece];
        float *state = op->states + ((int64_t)op->pieces.slots[row] * heads.value + head) * floats;
        if (op->pieces.positions[row] == 0)
            memset(state, 0, floats * sizeof *state);
        for (int number = 0; number < chunk_count(&op->rule, piece); number++) {
            DeltaChunk chunk = locate_chunk(&op->rule, scratch, piece, head, number);
            load_gates(&chunk);
            load_unit_rows(like_keys(&chunk, scratch->queries), scratch->query_factors,
                           chunk_part(&chunk, op->rule.qkv, DELTA_QUERIES));
            load_unit_rows(like_keys(&chunk, scratch->keys), scratch->key_factors,
                           chunk_part(&chunk, op->rule.qkv, DELTA_KEYS));
            for (int token = 0; token < chunk.tokens; token++)
                recur_over_token(&chunk, small_matrix(state, heads.key_size, heads.value_size, heads.value_size),
                                 token);
        }
    }
}

static void cached_delta_rule(Backend *backend, const CachedDeltaRule *op) {
    DeltaHeads heads = op->rule.heads;
    cpu_run(backend, recur_over_pieces, op, (int64_t)op->pieces.count * heads.value,
            2 * (int64_t)op->pieces.longest * heads.key_size * heads.value_size);
}
