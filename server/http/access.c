#include "server/http/access.h"

#include <arpa/inet.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "runtime/common/base/clock.h"
#include "server/text.h"

static Secret secret_of(const void *bytes, size_t size) {
    Secret secret;
    SHA256(bytes, size, secret.bytes);
    return secret;
}

static bool secrets_match(const Secret *a, const Secret *b) {
    return CRYPTO_memcmp(a->bytes, b->bytes, sizeof a->bytes) == 0;
}

static bool is_loopback_v4(const struct in_addr *address) {
    return ntohl(address->s_addr) >> 24 == 127;
}

static bool is_loopback(const struct sockaddr *address) {
    return address->sa_family == AF_INET ? is_loopback_v4(&((const struct sockaddr_in *)address)->sin_addr)
                                         : IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
}

static bool keep_token(const char *token, const char *what, Secret *secret, Error *error) {
    if (!token)
        return true;
    bool visible = *token != '\0';
    for (const unsigned char *at = (const unsigned char *)token; *at; at++)
        visible = visible && *at > ' ' && *at <= '~';
    *secret = secret_of(token, strlen(token));
    return visible ||
           fail(error, ERROR_INVALID_REQUEST, "the %s must be ASCII text without spaces, and not empty", what);
}

bool guard_init(Guard *guard, const ServerOptions *options, const struct sockaddr *address, Error *error) {
    *guard = (Guard){.has_token = options->token,
                     .has_read_token = options->read_token,
                     .loopback = is_loopback(address),
                     .options = options};
    gethostname(guard->machine_name, sizeof guard->machine_name - 1);
    if (!guard->has_token && !guard->loopback)
        return fail(error, ERROR_FORBIDDEN,
                    "other machines can reach %s, so it needs a token: --token-file, --token or LOCKSTEP_TOKEN",
                    options->host);
    if (guard->has_read_token && (!guard->has_token || text_equals(options->token, options->read_token)))
        return fail(error, ERROR_INVALID_REQUEST, "a read-only token needs a different, full token beside it");
    if (!keep_token(options->token, "token", &guard->token, error) ||
        !keep_token(options->read_token, "read-only token", &guard->read_token, error))
        return false;
    Secret both[] = {guard->token, guard->read_token};
    guard->session_key = secret_of(both, sizeof both);
    return true;
}

// A name that the server does not know may be another site's, pointed at this machine to get around the browser's
// same-origin rule. Addresses cannot be used that way.
static bool is_own_name(const Guard *guard, const char *name) {
    if (strcasecmp(name, guard->options->host) == 0 || strcasecmp(name, "localhost") == 0)
        return true;
    for (size_t i = 0; i < guard->options->allowed_host_count; i++)
        if (strcasecmp(name, guard->options->allowed_hosts[i]) == 0)
            return true;
    struct in_addr v4;
    struct in6_addr v6;
    if (inet_pton(AF_INET, name, &v4) == 1)
        return !guard->loopback || is_loopback_v4(&v4);
    if (inet_pton(AF_INET6, name, &v6) == 1)
        return !guard->loopback || IN6_IS_ADDR_LOOPBACK(&v6);
    return !guard->loopback && strcasecmp(name, guard->machine_name) == 0;
}

bool guard_check_host(const Guard *guard, const char *host, Error *error) {
    if (!host) // HTTP/1.0, which no browser speaks
        return true;
    bool bracketed = host[0] == '[';
    size_t length = strcspn(host + bracketed, bracketed ? "]" : ":");
    char name[256] = "";
    if (length < sizeof name)
        memcpy(name, host + bracketed, length);
    return is_own_name(guard, name) ||
           fail(error, ERROR_FORBIDDEN, "this server does not answer to the host \"%.255s\"; --allow-host adds a name",
                host);
}

bool guard_check_origin(const char *origin, const char *host, Error *error) {
    if (!origin)
        return true;
    // Either scheme, since a proxy in front may be the one that speaks TLS.
    const char *authority = text_after(origin, text_after(origin, "https:") ? "https://" : "http://");
    return (authority && host && strcasecmp(authority, host) == 0) ||
           fail(error, ERROR_FORBIDDEN, "requests from the origin \"%.255s\" are refused", origin);
}

Session guard_session(const Guard *guard, int64_t expires_at) {
    Session session = {0};
    int length = snprintf(session.text, sizeof session.text, "%lld.", (long long)expires_at);
    Secret signature = {0};
    HMAC(EVP_sha256(), guard->session_key.bytes, sizeof guard->session_key.bytes, (unsigned char *)session.text,
         (size_t)length, signature.bytes, NULL);
    for (size_t i = 0; i < sizeof signature.bytes; i++)
        snprintf(session.text + length + 2 * i, 3, "%02x", signature.bytes[i]);
    return session;
}

static bool is_live_session(const Guard *guard, const char *text) {
    int64_t expires_at = strtoll(text, NULL, 10);
    Session genuine = guard_session(guard, expires_at);
    return (double)expires_at > clock_unix() && strlen(text) == strlen(genuine.text) &&
           CRYPTO_memcmp(text, genuine.text, strlen(text)) == 0;
}

Access guard_access(const Guard *guard, const char *authorization, const char *session) {
    static const char SCHEME[] = "Bearer ";
    if (!guard->has_token)
        return ACCESS_WRITE;
    if (!authorization || strncasecmp(authorization, SCHEME, strlen(SCHEME)) != 0)
        return session && is_live_session(guard, session) ? ACCESS_READ : ACCESS_NONE;
    const char *token = authorization + strlen(SCHEME);
    token += strspn(token, " ");
    Secret given = secret_of(token, strlen(token));
    if (secrets_match(&given, &guard->token))
        return ACCESS_WRITE;
    return guard->has_read_token && secrets_match(&given, &guard->read_token) ? ACCESS_READ : ACCESS_NONE;
}
