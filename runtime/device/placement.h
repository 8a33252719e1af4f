// A rank's place in its job, from the `start` message: all that a back end or collectives need in order to open.
#pragma once

#include "runtime/common/protocol/link.h"
#include "runtime/common/spec/arguments.h"
#include "runtime/device/backend.h"

enum { MAX_HEAD_SHAPES = 2 };

typedef struct {
    int rank, world;
    int local_rank, local_world; // among the job's ranks on this host
    int threads;
    double stall_seconds;         // the spec's limit
    DType precision;              // what the spec asks for; a back end without it computes in fp32
    bool tf32;                    // likewise
    Heads heads[MAX_HEAD_SHAPES]; // the model's, so that a back end can check the kernels that it will use; 0 ends them
    bool bidirectional;           // the model's attention
    bool only_answers;            // the model is loaded for completions, not for training
    Link *link;                   // for notices, the rendezvous, and further members of `start`
} Placement;

static inline DType precision_asked(const Arguments *args) {
    return args->bf16 ? DTYPE_BF16 : args->fp16 ? DTYPE_F16 : DTYPE_F32;
}
