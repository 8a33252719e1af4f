// Downloads one file into the cache: resumed, verified, and once only when several processes want it.
#pragma once

#include "runtime/programs/prepare/hub/cache.h"
#include "runtime/programs/prepare/hub/retry.h"

typedef struct {
    const HubCache *cache;
    HubClient *client;
    Link *link;
    const char *file, *route;
    const char *etag; // 64 hex digits are the file's SHA-256, and 40 its Git hash; others check nothing
    int64_t size;     // -1 if the Hub did not say
} HubBlob;

bool hub_blob_download(const HubBlob *blob, Error *error);
// Removes what killed processes left of blobs that are whole by now.
void hub_blob_sweep(const HubCache *cache);
