// Single requests to the Hub. Redirects are followed here, so that the token goes to the endpoint's origin alone.
#pragma once

#include <stdint.h>

#include "runtime/hub/settings.h"

typedef struct HubClient HubClient;

// A text is empty, and `size` is -1, if no response gave it.
typedef struct {
    long status;
    char commit[64], etag[160], error_code[64];
    int64_t size;
} HubReply;

// Takes the file's bytes from `position` on. A server that ignores ranges starts again from 0.
typedef bool HubSink(void *context, int64_t position, const char *bytes, size_t size, Error *error);

// `settings` must outlive the client.
HubClient *hub_client_create(const HubSettings *settings, Error *error);
void hub_client_free(HubClient *client);

// `route` is the URL's part after the endpoint. These succeed whenever a whole answer came, whatever its status;
// the network's failures are ERROR_DOWNLOAD_FAILED.
bool hub_client_head(HubClient *client, const char *route, HubReply *reply, Error *error);
bool hub_client_get(HubClient *client, const char *route, int64_t from, HubSink *sink, void *context, HubReply *reply,
                    Error *error);

static inline bool hub_status_may_pass(long status) {
    return status == 408 || status == 429 || status >= 500;
}

// Call after a failed try: pauses, twice as long each time, and returns true; or returns false after `tries` failures.
bool hub_client_retry(const HubClient *client, int *failures, int tries);
