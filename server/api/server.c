#include "server/api/server.h"

#include <microhttpd.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/clock.h"
#include "runtime/common/base/host.h"
#include "server/api/openapi.h"
#include "server/api/routes.h"
#include "server/http/dispatch.h"
#include "server/http/state.h"

enum {
    IDLE_SECONDS = 120,
    UNSENT_BYTES = 128 << 10, // that the kernel keeps for a client that does not read
    SHUTDOWN_POLL_MICROSECONDS = 20000,
    SHUTDOWN_SERVING_SECONDS = 5,
};

static bool read_pem(const char *path, Buffer *out, Error *error) {
    MappedFile file;
    if (!file_map(path, ERROR_IO, &file, error))
        return false;
    buffer_append(out, file.data, file.size);
    file_unmap(&file);
    return !out->failed || fail_memory(error);
}

static bool load_tls(Server *server, Error *error) {
    const ServerOptions *options = &server->options;
    if (!options->certificate_path != !options->key_path)
        return fail(error, ERROR_INVALID_REQUEST, "TLS needs both --tls-cert and --tls-key");
    return !options->key_path || (read_pem(options->certificate_path, &server->certificate, error) &&
                                  read_pem(options->key_path, &server->key, error));
}

static int listen_at(const struct addrinfo *address, const ServerOptions *options, Error *error) {
    int listener = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener >= 0 && setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(listener, address->ai_addr, address->ai_addrlen) == 0 && listen(listener, SOMAXCONN) == 0) {
        setsockopt(listener, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){UNSENT_BYTES}, sizeof(int));
        return listener;
    }
    error_set_errno(error, ERROR_IO, "cannot listen on %s port %d", options->host, options->port);
    if (listener >= 0)
        close(listener);
    return -1;
}

// Sets up the guard first, since it decides whether the address may be used at all.
static int open_listener(Server *server, Error *error) {
    const ServerOptions *options = &server->options;
    char port[16];
    snprintf(port, sizeof port, "%d", options->port);
    struct addrinfo *address;
    int status = getaddrinfo(options->host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &address);
    if (status != 0) {
        error_set(error, ERROR_IO, "cannot listen on %s: %s", options->host, gai_strerror(status));
        return -1;
    }
    int listener =
        guard_init(&server->guard, options, address->ai_addr, error) ? listen_at(address, options, error) : -1;
    if (listener >= 0) {
        getsockname(listener, address->ai_addr, &address->ai_addrlen);
        getnameinfo(address->ai_addr, address->ai_addrlen, NULL, 0, port, sizeof port, NI_NUMERICSERV);
        server->port = (int)strtol(port, NULL, 10);
        bool bracketed = strchr(options->host, ':');
        snprintf(server->url, sizeof server->url, "%s://%s%s%s:%s", options->key_path ? "https" : "http",
                 bracketed ? "[" : "", options->host, bracketed ? "]" : "", port);
    }
    freeaddrinfo(address);
    return listener;
}

// A decoded NUL would cut the text short, so that /v1/jobs/ID%00/other named the job itself. Such text stays as it
// came.
static size_t unescape(void *context, struct MHD_Connection *connection, char *text) {
    (void)context, (void)connection;
    return strstr(text, "%00") ? strlen(text) : MHD_http_unescape(text);
}

static bool start_daemon(Server *server, int listener, Error *error) {
    bool tls = server->options.key_path;
    struct MHD_OptionItem options[] = {
        {MHD_OPTION_LISTEN_SOCKET, listener, NULL},
        {MHD_OPTION_THREAD_POOL_SIZE, min_i64(max_i64(host_cores(), 2), 8), NULL},
        {MHD_OPTION_CONNECTION_LIMIT, server->connections.max_sockets, NULL},
        {MHD_OPTION_NOTIFY_CONNECTION, (intptr_t)connections_notify, &server->connections},
        {MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS, NULL},
        {MHD_OPTION_NOTIFY_COMPLETED, (intptr_t)dispatch_completed, server},
        {MHD_OPTION_UNESCAPE_CALLBACK, (intptr_t)unescape, NULL},
        {tls ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0, (char *)buffer_text(&server->certificate)},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, (char *)buffer_text(&server->key)},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"},
        {MHD_OPTION_END, 0, NULL},
    };
    unsigned flags = MHD_USE_EPOLL_INTERNAL_THREAD | MHD_ALLOW_SUSPEND_RESUME | (tls ? MHD_USE_TLS : 0);
    server->daemon =
        MHD_start_daemon(flags, 0, NULL, NULL, dispatch_request, server, MHD_OPTION_ARRAY, options, MHD_OPTION_END);
    if (!server->daemon && tls)
        return fail(error, ERROR_IO, "cannot start TLS: %s and %s must be a PEM certificate and its unencrypted key",
                    server->options.certificate_path, server->options.key_path);
    return server->daemon || fail_errno(error, ERROR_IO, "cannot start the HTTP threads");
}

static bool start_executors(Server *server, Error *error) {
    static const size_t THREADS[WORK_KINDS] = {[WORK_READ] = 8, [WORK_SCAN] = 4, [WORK_CHANGE] = 8, [WORK_STOP] = 4};
    for (WorkKind work = WORK_INSTANT + 1; work < WORK_KINDS; work++)
        if (!(server->executors[work] = executor_start(THREADS[work], error)))
            return false;
    return true;
}

static bool start_parts(Server *server, Error *error) {
    connections_init(&server->connections, server->options.token, server->options.key_path);
    if (!load_tls(server, error) || !openapi_print(ROUTES, ROUTE_COUNT, &server->openapi, error))
        return false;
    int listener = open_listener(server, error);
    if (listener < 0)
        return false;
    server->waker = waker_start(error);
    server->options.jobs.on_change = waker_notify;
    server->options.jobs.context = server->waker;
    server->jobs = server->waker && start_executors(server, error) ? jobs_open(&server->options.jobs, error) : NULL;
    if (server->jobs)
        return start_daemon(server, listener, error); // which takes the listener
    close(listener);
    return false;
}

Server *server_start(const ServerOptions *options, Error *error) {
    Server *server = calloc(1, sizeof *server);
    if (!server) {
        fail_memory(error);
        return NULL;
    }
    server->options = *options;
    server->routes = ROUTES;
    server->route_count = ROUTE_COUNT;
    server->start_time = clock_unix();
    bool started = start_parts(server, error);
    server->options.token = server->options.read_token = NULL;
    if (started)
        return server;
    server_stop(server);
    return NULL;
}

const char *server_url(const Server *server) {
    return server->url;
}

// Lets clients see their jobs return to the queue. jobs_close does the rest of the waiting.
static void serve_while_jobs_save(Server *server) {
    jobs_begin_shutdown(server->jobs);
    double deadline = clock_monotonic() + SHUTDOWN_SERVING_SECONDS;
    while (jobs_statistics(server->jobs).jobs[JOB_RUNNING] > 0 && clock_monotonic() < deadline)
        usleep(SHUTDOWN_POLL_MICROSECONDS);
}

void server_stop(Server *server) {
    if (server->jobs)
        serve_while_jobs_save(server);
    // The daemon may stop only when no connection is suspended, and these are all that suspend them.
    for (WorkKind work = 0; work < WORK_KINDS; work++)
        if (server->executors[work])
            executor_stop(server->executors[work]);
    if (server->waker)
        waker_stop(server->waker);
    if (server->daemon)
        MHD_stop_daemon(server->daemon);
    if (server->jobs)
        jobs_close(server->jobs);
    for (WorkKind work = 0; work < WORK_KINDS; work++)
        free(server->executors[work]);
    free(server->waker);
    buffer_free(&server->certificate);
    buffer_free(&server->key);
    buffer_free(&server->openapi);
    free(server);
}
