// From attention's input to its queries, keys and values: the projection, and then whatever the family has of putting
// its outputs in order, a norm on each head, and rotary positions.
#pragma once

#include "runtime/model/layers/linear.h"

enum { MAX_HEAD_RUNS = 3 };

// Heads of the projection's output, and where they go. Columns count in heads.
typedef struct {
    int count, from, from_step, to;
    bool are_gates;
} HeadRun;

typedef struct {
    Heads heads; // those that it computes: no keys and values in a layer that borrows them
    int rope;
    Linear projection;
    HeadRun runs[MAX_HEAD_RUNS];         // none if the output is in order already
    const Tensor *query_norm, *key_norm; // NULL for none

    // Each stage's buffer is the next one's where the stage between them is left out.
    BufferId projected, ordered, out;
    BufferId gates;      // [T, queries], or NO_BUFFER; backward wants their gradient here
    BufferId head_stats; // [T, normalized heads]
} Qkv;

// `out_lifetime` is that of the result.
Qkv qkv_add(NetworkBuilder *builder, const SublayerPlan *plan, const AttentionConfig *config, Lifetime out_lifetime);
void qkv_forward(const Pass *pass, const Qkv *qkv);
// `d_out` is used as scratch. `d_input` is overwritten, and may be NULL.
void qkv_backward(const Pass *pass, const Qkv *qkv, void *d_out, void *d_input);
