// Writes the trainable tensors, and their moments, to files that all ranks share. Each rank writes only what it owns,
// at its places in the files: at once, or from a copy while training goes on.
#pragma once

#include <stdatomic.h>

#include "runtime/train/state.h"

enum { OF_WEIGHTS, OF_MOMENTS, STATE_FILES };

typedef struct {
    int64_t offset, bytes; // in the file
    const char *values;    // on the device, or in the copy
} FilePiece;

typedef struct {
    Path path; // empty if it is not wanted
    int64_t bytes;
    uint32_t checksum; // this rank's share of the file's CRC-32
    Buffer header;
    FilePiece *pieces;
    int piece_count;
} StateFile;

// Start from {0} with the files' paths, at which there must be nothing, and close on failure too.
typedef struct {
    StateFile files[STATE_FILES];
    const Team *team;
    bool is_copied; // so that the pieces are on the host
    atomic_bool is_abandoned;
} StateWriter;

// The host memory that a rank needs for a copy.
int64_t state_copy_bytes(const Layout *layout);

// Finds the rank's pieces, and copies them aside if given room for that. It first checks that ranks which hold the same
// weights agree on them; `step` is for that message. Collective.
bool state_writer_open(StateWriter *writer, const Team *team, const Optimizer *optimizer, int64_t step, char *copy,
                       Error *error);
// Writes and syncs the pieces. From a copy, any thread may do so.
bool state_writer_write(StateWriter *writer, Error *error);
void state_writer_close(StateWriter *writer);
