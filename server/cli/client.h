// The command line's side of the API. A refusal becomes an Error with the server's code and message, and a server
// that cannot be reached is ERROR_IO. Of several faults the Error is the last, and the others are printed.
#pragma once

#include <curl/curl.h>

#include "runtime/common/base/json.h"
#include "server/cli/settings.h"

struct Client {
    CURL *curl;
    const char *url, *token, *ca_cert;
    double open_time;
    int64_t next_offset;     // where the last log that was read goes on
    bool ignores_interrupts; // for the calls that wind down after one
};

// Takes a successful reply's body as it arrives.
typedef bool BodySink(void *context, const char *bytes, size_t size, Error *error);
// Takes one line of it, without its end.
typedef bool LineSink(void *context, const char *line, Error *error);

typedef struct {
    const char *job_id; // if set, `path` follows /v1/jobs/ID
    const char *path;   // with any query, already escaped
    const cJSON *body;  // makes it a POST,
    const char *method; // unless this says otherwise
    const char *upload; // a file to POST as a form
    const char *idempotency_key;
    BodySink *sink;
    void *context;
} ApiCall;

bool client_open(Client *client, const CliSettings *settings, Error *error);
void client_close(Client *client);
// Of the server's URL, less a slash at its end.
int client_url_length(const Client *client);

// Gives up, with an error, when the user interrupts.
bool client_call(Client *client, const ApiCall *call, Error *error);
// The same for a reply that is JSON, which the caller deletes. It needs no sink.
cJSON *client_fetch(Client *client, ApiCall call, Error *error);
// The same for a GET of a path that was built, which this frees.
cJSON *client_get(Client *client, Buffer *path, Error *error);
// For a stream. A connection that breaks leaves no half of a line.
bool client_read_lines(Client *client, ApiCall call, LineSink *sink, void *context, Error *error);
