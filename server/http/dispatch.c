#include "server/http/dispatch.h"

#include <stdlib.h>

#include "runtime/common/base/clock.h"
#include "runtime/common/base/log.h"
#include "runtime/common/spec/spec.h"
#include "server/http/reply.h"
#include "server/http/upload_form.h"
#include "server/text.h"

// A client that is still sending may miss an early reply, so this much of a refused body is read and dropped.
enum { MAX_DISCARDED_BYTES = 64 << 20 };
enum { HUNG_UP_SECONDS = 2, MAX_BODIES_MIB = 64 };

typedef struct {
    Request request;
    Buffer body;
    int64_t body_bytes, body_share; // that have come, and of the server's quota
    int64_t discarded_bytes;
    ExecutorTask task;
} Exchange;

static bool has_reply(const Request *request) {
    return request->reply.status != 0;
}

static bool is_read(const Request *request) {
    return text_equals(request->route->method, "GET");
}

static bool match_path(const char *pattern, const char *url, Request *request) {
    while (*pattern) {
        if (*pattern != '{') {
            if (*pattern++ != *url++)
                return false;
            continue;
        }
        bool is_id = text_after(pattern, "{id}");
        char *value = is_id ? request->id : request->name;
        size_t length = strcspn(url, is_id ? "/" : "");
        if (length == 0 || length >= (is_id ? sizeof request->id : sizeof request->name))
            return false;
        *(char *)mempcpy(value, url, length) = '\0';
        url += length;
        pattern = strchr(pattern, '}') + 1;
    }
    return *url == '\0';
}

// The dashboard's files lie at the root, but never below the API's prefix.
static bool serves_path(const Route *route, Request *request) {
    return match_path(route->path, request->url, request) &&
           (text_after(route->path, "/v1/") || !text_after(request->url, "/v1/"));
}

static const Route *find_route(Request *request) {
    const char *method = text_equals(request->method, "HEAD") ? "GET" : request->method;
    const Route *routes = request->server->routes;
    for (size_t i = 0; i < request->server->route_count; i++)
        if (text_equals(routes[i].method, method) && serves_path(&routes[i], request))
            return &routes[i];
    return NULL;
}

static void refuse_unrouted(Request *request) {
    Buffer methods = {0};
    const Route *routes = request->server->routes;
    for (size_t i = 0; i < request->server->route_count; i++)
        if (!strstr(routes[i].path, "{path}") && serves_path(&routes[i], request))
            buffer_printf(&methods, "%s%s", methods.length ? ", " : "", routes[i].method);
    Error error;
    if (methods.length) {
        error_set(&error, ERROR_INVALID_REQUEST, "%.200s takes %s, not %.20s", request->url, methods.data,
                  request->method);
        reply_refusal(request, MHD_HTTP_METHOD_NOT_ALLOWED, "method_not_allowed", error.message);
        reply_header(request, "Allow", "%s", methods.data);
    } else {
        error_set(&error, ERROR_NOT_FOUND, "there is no route %.200s; /openapi.json lists them", request->url);
        reply_error(request, &error);
    }
    buffer_free(&methods);
}

static bool check_source(const Request *request, Error *error) {
    const char *host = request_header(request, "Host");
    if (!guard_check_host(&request->server->guard, host, error) ||
        !guard_check_origin(request_header(request, "Origin"), host, error))
        return false;
    // Browsers send no Origin for another site's images and scripts, but they do say this. Links may be followed.
    const char *site = request_header(request, "Sec-Fetch-Site");
    bool foreign = text_equals(site, "cross-site") || text_equals(site, "same-site");
    bool link =
        text_equals(request->method, "GET") && text_equals(request_header(request, "Sec-Fetch-Mode"), "navigate");
    return !foreign || link || fail(error, ERROR_FORBIDDEN, "requests from other sites are refused");
}

static int64_t declared_length(const Request *request) {
    const char *header = request_header(request, "Content-Length");
    return header ? strtoll(header, NULL, 10) : 0;
}

static bool check_body_size(int64_t size, Error *error) {
    return size <= SPEC_MAX_BYTES ||
           fail(error, ERROR_TOO_LARGE, "the body is larger than a spec's limit of 1 MiB (%d bytes)", SPEC_MAX_BYTES);
}

static bool check_admitted(Request *request, Error *error) {
    const Route *route = request->route;
    if (!route->public && request->access < ACCESS_WRITE && !is_read(request))
        return fail(error, ERROR_FORBIDDEN, "this token or session may only read");
    if (!request_check_query(request, error))
        return false;
    if (route->body != BODY_UPLOAD)
        return check_body_size(declared_length(request), error);
    if (!connection_claim(request->client, USE_LASTING, 1, error))
        return false;
    request->form = upload_form_begin(request->jobs, request_header(request, "Content-Type"), declared_length(request),
                                      request->server->options.max_upload_bytes, error);
    return request->form;
}

// Judges a request by its headers. It has a reply afterwards only if it was refused.
static void admit(Request *request) {
    Error error;
    request->route = find_route(request);
    request->access =
        guard_access(&request->server->guard, request_header(request, "Authorization"), request_session(request));
    connection_heard(request->client, request->access != ACCESS_NONE);
    if (!check_source(request, &error)) {
        reply_error(request, &error);
        return;
    }
    if (!request->route) {
        refuse_unrouted(request);
    } else if (!request->route->public && request->access == ACCESS_NONE) {
        reply_unauthorized(request);
    } else if (!check_admitted(request, &error)) {
        reply_error(request, &error);
    }
}

static bool keep_piece(Exchange *exchange, const char *piece, size_t size, Error *error) {
    Request *request = &exchange->request;
    if (request->form)
        return upload_form_feed(request->form, piece, size, error);
    if (!check_body_size(exchange->body_bytes += (int64_t)size, error))
        return false;
    if (request->route->body == BODY_NONE) // as is every route that needs no token
        return true;
    if (!quota_grow(&request->server->body_bytes, MAX_BODIES_MIB << 20, &exchange->body_share, exchange->body_bytes))
        return fail(error, ERROR_QUEUE_FULL, "the server is at its limit of %d MiB of request bodies; try again later",
                    MAX_BODIES_MIB);
    buffer_append(&exchange->body, piece, size);
    return !exchange->body.failed || fail_memory(error);
}

// libmicrohttpd misses a hang-up that arrives together with data, and would keep half an upload until it times out.
static void hurry_if_hung_up(const Request *request) {
    if (connection_is_hung_up(request->client))
        MHD_set_connection_option(request->connection, MHD_CONNECTION_OPTION_TIMEOUT, (unsigned)HUNG_UP_SECONDS);
}

static void drop_body(Exchange *exchange) {
    Request *request = &exchange->request;
    upload_form_free(request->form);
    cJSON_Delete(request->json);
    cJSON_Delete(request->faults);
    request->form = NULL;
    request->json = request->faults = NULL;
    buffer_free(&exchange->body);
    quota_release(&request->server->body_bytes, &exchange->body_share);
}

static enum MHD_Result receive(Exchange *exchange, const char *piece, size_t size) {
    Request *request = &exchange->request;
    Error error;
    hurry_if_hung_up(request);
    if (has_reply(request)) {
        exchange->discarded_bytes += (int64_t)size;
    } else if (keep_piece(exchange, piece, size, &error)) {
        connection_heard(request->client, request->access != ACCESS_NONE);
    } else {
        reply_error(request, &error);
        drop_body(exchange);
    }
    return exchange->discarded_bytes <= MAX_DISCARDED_BYTES ? MHD_YES : MHD_NO;
}

// The usual slips with curl, which otherwise read as "invalid JSON at line 1, column 1".
static const char *curl_slip(const Exchange *exchange) {
    const char *body = buffer_text(&exchange->body), *ending = strrchr(body, '.');
    if (text_after(body, "--") && text_after(request_header(&exchange->request, "Content-Type"), "multipart/"))
        return "a form";
    return text_equals(ending, ".json") && !strpbrk(body, "{\n") ? "a file's name" : NULL;
}

static bool parse_body(Exchange *exchange, Error *error) {
    Request *request = &exchange->request;
    BodyKind kind = request->route->body;
    if (kind != BODY_JSON && (kind != BODY_OPTIONAL_JSON || exchange->body.length == 0))
        return true;
    if (exchange->body.length == 0)
        return fail(error, ERROR_INVALID_JSON, "the body is empty, and should be a JSON object");
    request->json = text_parse_json(exchange->body.data, exchange->body.length, error);
    const char *slip = request->json ? NULL : curl_slip(exchange);
    if (slip)
        return fail(error, ERROR_INVALID_JSON, "the body is %s, not JSON; with curl, write -d @PATH", slip);
    return request->json &&
           (cJSON_IsObject(request->json) || fail(error, ERROR_INVALID_SPEC, "the body must be a JSON object"));
}

static void run_handler(void *context) {
    Exchange *exchange = context;
    Request *request = &exchange->request;
    request->reply.status = request->route->creates ? MHD_HTTP_CREATED : MHD_HTTP_OK;
    request->reply.media_type = request->route->media_type;
    Error error;
    bool wanted = !is_read(request) || request_is_awaited(request, &error); // it may have waited long for a thread
    if (!wanted || !parse_body(exchange, &error) || !request->route->handle(request, &error))
        reply_error(request, &error);
}

static enum MHD_Result answer(Exchange *exchange) {
    Request *request = &exchange->request;
    Server *server = request->server;
    drop_body(exchange);
    connection_begin_reply(request->client);
    enum MHD_Result result = reply_send(request);
    size_t index = request->route ? (size_t)(request->route - server->routes) : server->route_count;
    traffic_count(&server->traffic, index, request->reply.status, clock_monotonic() - request->start_time);
    if (!server->options.jobs.quiet && request->route && !is_read(request))
        log_line("%s %.200s %u", request->method, request->url, request->reply.status);
    return result;
}

static void refuse_for_shutdown(Request *request) {
    reply_refusal(request, MHD_HTTP_SERVICE_UNAVAILABLE, "shutting_down", "the server is shutting down");
}

// Returns whether the connection sleeps. Otherwise the request has its reply.
static bool await_reply(Exchange *exchange) {
    Request *request = &exchange->request;
    drop_body(exchange);
    Error error;
    bool is_ready = false;
    if (!request_is_awaited(request, &error) || !request->pending.try_reply(request, &is_ready, &error))
        reply_error(request, &error);
    else if (!is_ready && request_sleep(request))
        return true;
    else if (!is_ready)
        refuse_for_shutdown(request);
    return false;
}

// Gives the request to the threads for its kind of work. False if it has its reply instead.
static bool hand_over(Exchange *exchange) {
    Request *request = &exchange->request;
    exchange->task = (ExecutorTask){.connection = request->connection, .run = run_handler, .context = exchange};
    Error error;
    if (!connection_claim(request->client, request->work == WORK_STOP ? USE_URGENT : USE_BRIEF, 0, &error))
        reply_error(request, &error);
    else if (executor_submit(request->server->executors[request->work], &exchange->task))
        return true;
    else if (is_read(request))
        run_handler(exchange);
    else
        refuse_for_shutdown(request);
    return false;
}

// Called when the body is complete, again after a task has run, and whenever a pending reply wakes.
static enum MHD_Result conclude(Exchange *exchange) {
    Request *request = &exchange->request;
    if (has_reply(request))
        return request->pending.try_reply && await_reply(exchange) ? MHD_YES : answer(exchange);
    request->start_time = clock_monotonic();
    request->work = request->route->work;
    if (request->work == WORK_INSTANT)
        run_handler(exchange);
    return !has_reply(request) && hand_over(exchange) ? MHD_YES : answer(exchange);
}

enum MHD_Result dispatch_request(void *context, struct MHD_Connection *connection, const char *url, const char *method,
                                 const char *version, const char *piece, size_t *piece_size, void **state) {
    (void)version;
    Server *server = context;
    Exchange *exchange = *state;
    if (exchange) {
        size_t size = *piece_size;
        *piece_size = 0;
        return size ? receive(exchange, piece, size) : conclude(exchange);
    }
    Connection *client = connection_of(connection);
    *state = exchange = client ? malloc(sizeof *exchange) : NULL;
    if (!exchange)
        return MHD_NO;
    *exchange = (Exchange){.request = {.server = server,
                                       .jobs = server->jobs,
                                       .connection = connection,
                                       .client = client,
                                       .start_time = clock_monotonic(),
                                       .method = method,
                                       .url = url}};
    Request *request = &exchange->request;
    admit(request);
    // A reply at this point closes the connection, which is worth it only to spare the client a large body.
    if (has_reply(request) && (request_header(request, "Expect") || declared_length(request) > MAX_DISCARDED_BYTES))
        return answer(exchange);
    return MHD_YES;
}

void dispatch_completed(void *context, struct MHD_Connection *connection, void **state,
                        enum MHD_RequestTerminationCode reason) {
    (void)context, (void)connection, (void)reason;
    Exchange *exchange = *state;
    if (!exchange)
        return;
    Request *request = &exchange->request;
    drop_body(exchange);
    reply_free(&request->reply);
    if (request->pending.release)
        request->pending.release(request->pending.state);
    quota_release(&request->server->reply_bytes, &request->reply_share);
    connection_end_request(request->client);
    free(exchange);
    *state = NULL;
}
