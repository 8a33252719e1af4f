// Downloads one file into the cache: resumed, verified, and once only when several processes want it.
#pragma once

#include "runtime/hub/http.h"

typedef struct {
    HubClient *client;
    const char *route;
    const char *etag; // 64 hex digits are the file's SHA-256, and 40 its Git hash; others check nothing
    int64_t size;
    const char *path, *lock_path; // in folders that exist
    double patience_seconds;
} HubBlob;

bool hub_blob_download(const HubBlob *blob, Error *error);
