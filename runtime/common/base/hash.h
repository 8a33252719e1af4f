// XXH3-128 digests, and CRC-32 for files that are written in pieces. They detect damage and change; they are no defence
// against forgery.
#pragma once

#include <stddef.h>
#include <stdint.h>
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

// A checksum starts at 0, and adding advances the pulse.
uint32_t checksum_add(uint32_t checksum, const void *bytes, size_t size);
// A whole's checksum is the exclusive or of its pieces' shares, in any order.
uint32_t checksum_share(uint32_t of_piece, int64_t bytes_after_piece);
Digest checksum_digest(uint32_t checksum);
bool checksum_file(const char *path, ErrorCode code, Digest *digest, Error *error);
