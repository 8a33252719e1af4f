// A file's content, out of its compression or its zip archive if it has one. The bytes decide, never the name.
// The file is read, not mapped, so that truncating it meanwhile cannot raise a signal.
#pragma once

#include "runtime/data/sources/dataset_file.h"

// Beyond what gzip can reach. Without a limit, a few hundred bytes could hold a job in preparation for weeks.
enum { MAX_EXPANSION = 2000, FREE_UNPACKED_BYTES = 64 << 20 };

static inline int64_t max_unpacked_bytes(const DatasetFile *file) {
    return FREE_UNPACKED_BYTES + MAX_EXPANSION * file->bytes;
}

typedef struct Unpacker Unpacker;

// Errors name the file.
Unpacker *unpacker_open(const DatasetFile *file, Error *error);
void unpacker_close(Unpacker *unpacker);

// The name of the one data file in a zip archive, and otherwise NULL.
const char *unpacker_member(const Unpacker *unpacker);
// Appends to `content` until that holds `length` bytes, or the content ends. Shows its progress in the pulse.
// Damage is ERROR_BAD_DATASET, which does not name the file; what came before it has then been appended.
bool unpacker_fill(Unpacker *unpacker, Buffer *content, size_t length, Error *error);

// The length of a file's name without an ending such as ".gz".
size_t unpacked_name_length(const char *name);
