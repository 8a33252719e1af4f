// Token files kept by the digest of everything that decides them. Any number of processes may share the folder.
// The cache only saves time, so its failures are misses, never errors.
#pragma once

#include "runtime/common/base/hash.h"
#include "runtime/data/dataset_request.h"

// With `limit`, only reading shows how many of the files matter. So the key has the contents of the first alone, and
// the entry has those of all that were read. A Hub dataset's commit stands for its contents.
typedef struct {
    Digest name;   // empty if the cache is not to be used
    Digest *files; // of each local file, empty until it is needed; the caller frees them
} CacheKey;

// Fails only if the first file cannot be read.
bool cache_key(const DatasetRequest *request, CacheKey *key, Error *error);
// Puts the entry's files at the request's paths, after checking them. An entry that is damaged or outdated is removed,
// and one that merely cannot be read is not.
bool cache_fetch(const DatasetRequest *request, const CacheKey *key, DatasetReading *reading);
// Keeps the request's finished files, then drops the entries used longest ago while the cache is over its limits.
void cache_store(const DatasetRequest *request, const CacheKey *key, const DatasetReading *reading);
