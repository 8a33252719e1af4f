// Token files kept by the digest of everything that decides them. Any number of processes may share the folder.
// The cache only saves time, so its failures are misses, never errors.
#pragma once

#include "runtime/data/dataset_request.h"

// `content` is the digest of the dataset's file.
Digest cache_key(const DatasetRequest *request, Digest content);
// Puts the entry's files at the request's paths, after checking them. A damaged entry is removed, and one that merely
// cannot be read is not.
bool cache_fetch(const DatasetRequest *request, Digest key, DatasetReport *report);
// Keeps the request's finished files, then drops the entries used longest ago while the cache is over its limits.
void cache_store(const DatasetRequest *request, Digest key, const DatasetReport *report);
