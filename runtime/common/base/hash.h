// XXH3-128 digests. They detect damage and change; they are no defence against forgery.
#pragma once

#include <stddef.h>
#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

#include "runtime/common/base/error.h"

typedef struct {
    char hex[33];
} Digest;

typedef struct {
    XXH3_state_t state;
} Hasher;

void hasher_start(Hasher *hasher);
// Advances the pulse as it goes, so that hashing a large input is no stall.
void hasher_add(Hasher *hasher, const void *bytes, size_t size);
Digest hasher_digest(const Hasher *hasher);

Digest hash_bytes(const void *bytes, size_t size);
bool hash_file(const char *path, ErrorCode code, Digest *digest, Error *error);
// `path` is for the message.
bool hash_open_file(int descriptor, const char *path, ErrorCode code, Digest *digest, Error *error);
