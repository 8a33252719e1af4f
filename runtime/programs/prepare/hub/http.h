// Single requests to the Hub. Redirects are followed here, so that the token goes to the endpoint's origin alone.
#pragma once

#include "runtime/programs/prepare/hub/reply.h"
#include "runtime/programs/prepare/hub/settings.h"

typedef struct HubClient HubClient;

// Takes the file's bytes from `position` on. A server that ignores ranges starts again from 0.
typedef bool HubSink(void *context, int64_t position, const char *bytes, size_t size, Error *error);

// `settings` must outlive the client.
HubClient *hub_client_create(const HubSettings *settings, Error *error);
void hub_client_free(HubClient *client);
const HubSettings *hub_client_settings(const HubClient *client);
// Whether any response has come so far, whatever its status.
bool hub_client_was_answered(const HubClient *client);

// `route` is the URL's part after the endpoint. These succeed whenever a whole answer came, whatever its status;
// the network's failures are ERROR_DOWNLOAD_FAILED.
bool hub_client_head(HubClient *client, const char *route, HubReply *reply, Error *error);
bool hub_client_get(HubClient *client, const char *route, int64_t from, HubSink *sink, void *context, HubReply *reply,
                    Error *error);
