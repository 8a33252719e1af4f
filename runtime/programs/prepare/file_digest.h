// Digests of weight files. A large file's is remembered, so that the next job on it starts without reading it.
#pragma once

#include "runtime/common/base/hash.h"

// Start from {0}.
typedef struct {
    Digest contents;
    Digest stamp; // of the file's identity, size and times when `contents` was taken
} FileDigest;

// Brings the digest up to date, which costs nothing while the file is untouched. `cache_folder` may be NULL.
bool file_digest_refresh(FileDigest *digest, const char *path, const char *cache_folder, Error *error);
