// Who may ask what: tokens, browser sessions, and the checks that keep other web sites out.
#pragma once

#include <sys/socket.h>

#include "server/http/options.h"

// Each includes the ones before it.
typedef enum { ACCESS_NONE, ACCESS_READ, ACCESS_WRITE } Access;

enum { SESSION_SECONDS = 7 * 24 * 3600 };

// Tokens are kept only as SHA-256 digests, whose fixed size also makes comparing them take constant time.
typedef struct {
    unsigned char bytes[32];
} Secret;

typedef struct {
    bool has_token, has_read_token;
    Secret token, read_token;
    Secret session_key; // from both tokens, so that sessions outlive a restart but not a change of either
    bool loopback;
    char machine_name[256];
    const ServerOptions *options;
} Guard;

typedef struct {
    char text[96];
} Session;

// Refuses to serve beyond loopback without a token. `address` is the one to listen on.
bool guard_init(Guard *guard, const ServerOptions *options, const struct sockaddr *address, Error *error);

// Each takes a header's value, or NULL if it is missing.
bool guard_check_host(const Guard *guard, const char *host, Error *error);
bool guard_check_origin(const char *origin, const char *host, Error *error);
// A session only ever reads: browsers send cookies to every port of a host, and with requests that others provoke.
Access guard_access(const Guard *guard, const char *authorization, const char *session);

Session guard_session(const Guard *guard, int64_t expires_at);
