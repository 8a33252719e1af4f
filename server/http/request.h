// One request, and the reply that its handler builds.
#pragma once

#include <microhttpd.h>

#include "server/http/route.h"
#include "server/http/state.h"

enum { MAX_REPLY_HEADERS = 6, REQUEST_NAME_BYTES = 1024 };

typedef struct {
    unsigned status;
    const char *media_type;
    Buffer body;
    struct MHD_Response *source; // a file or stream, in place of `body`
    const char *header_names[MAX_REPLY_HEADERS];
    size_t header_count;
    Buffer header_values; // each with its terminator
} Reply;

// For a reply that depends on something which no thread is to wait for. The handler sets this and returns.
typedef struct {
    // Called on the connection's thread until it fails or has made the reply. It must call waker_watch first.
    bool (*try_reply)(Request *request, bool *is_ready, Error *error);
    void (*release)(void *state); // when the request ends, which is after any stream has
    void *state;
    Sleeper sleeper;
} PendingReply;

struct Request {
    Server *server;
    Jobs *jobs;
    struct MHD_Connection *connection;
    Connection *client; // the same, for its claims
    double start_time;  // monotonic: of the last byte
    const char *method, *url;
    const Route *route;
    WorkKind work;                          // the route's, until reply_later
    char id[128], name[REQUEST_NAME_BYTES]; // the path's placeholders; {path} goes to `name`
    Access access;
    cJSON *json;             // the body of a route that takes JSON: an object, or NULL where that is optional
    cJSON *faults;           // for a handler that looks for more than one: an array, which a 422 lists
    struct UploadForm *form; // the body of an upload
    Reply reply;
    PendingReply pending;
    int64_t reply_share; // of the server's `reply_bytes`
};

// Each is NULL when it was not sent.
const char *request_header(const Request *request, const char *name);
const char *request_session(const Request *request);
// An empty value counts as not sent.
const char *request_text(const Request *request, const char *name);

// The value of one of the route's PARAMETER_COUNT parameters, or its fallback.
int64_t request_count(const Request *request, const char *name);
// The pairs of a PARAMETER_PAIRS parameter as an object, which the caller deletes.
cJSON *request_pairs(const Request *request, const char *name);
// Holds the query to the route's parameters.
bool request_check_query(const Request *request, Error *error);

// Fails once the client has left, so that work which would take long can stop.
bool request_is_awaited(const Request *request, Error *error);
// Suspends the connection of a pending reply until there is news, or for a moment, since a suspended connection does
// not notice that its client has left. False once the server is stopping.
bool request_sleep(Request *request);

// Followed by the server's port, since a browser keeps one set of cookies for all ports of a host.
#define SESSION_COOKIE_PREFIX "lockstep_session_"
