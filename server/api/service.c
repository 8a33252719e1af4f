// The server itself: devices, health, browser sessions and the dashboard's files.
#include "runtime/common/base/clock.h"
#include "server/api/handlers.h"
#include "server/embedded.h"
#include "server/text.h"

bool api_list_devices(Request *request, Error *error) {
    (void)error;
    reply_list_begin(request);
    jobs_devices(request->jobs, reply_list_item, request);
    reply_list_end(request, false);
    return true;
}

bool api_get_health(Request *request, Error *error) {
    if (!jobs_are_healthy(request->jobs, error)) {
        reply_refusal(request, MHD_HTTP_SERVICE_UNAVAILABLE, error_code_name(error->code), error->message);
        return true;
    }
    buffer_append_text(&request->reply.body, "{\"status\":\"ok\",\"version\":\"" LOCKSTEP_VERSION "\"}");
    return true;
}

bool api_get_session(Request *request, Error *error) {
    (void)error;
    static const char *const NAMES[] = {[ACCESS_NONE] = "none", [ACCESS_READ] = "read", [ACCESS_WRITE] = "write"};
    buffer_printf(&request->reply.body, "{\"token_required\":%s,\"access\":\"%s\"}",
                  request->server->guard.has_token ? "true" : "false", NAMES[request->access]);
    return true;
}

static void set_cookie(Request *request, const char *value, int seconds) {
    const Server *server = request->server;
    bool secure = server->options.key_path || text_after(request_header(request, "Origin"), "https:");
    reply_header(request, "Set-Cookie",
                 SESSION_COOKIE_PREFIX "%d=%s; Path=/v1; Max-Age=%d; HttpOnly; SameSite=Strict%s", server->port, value,
                 seconds, secure ? "; Secure" : "");
}

bool api_open_session(Request *request, Error *error) {
    const Guard *guard = &request->server->guard;
    // Only a token will do, or a session could renew itself for ever.
    if (guard_access(guard, request_header(request, "Authorization"), NULL) == ACCESS_NONE) {
        reply_unauthorized(request);
        return true;
    }
    if (guard->has_token)
        set_cookie(request, guard_session(guard, (int64_t)clock_unix() + SESSION_SECONDS).text, SESSION_SECONDS);
    return api_get_session(request, error);
}

bool api_close_session(Request *request, Error *error) {
    set_cookie(request, "", 0);
    request->access = guard_access(&request->server->guard, NULL, NULL);
    return api_get_session(request, error);
}

static const char *media_type_of(const char *name) {
    static const char *const TYPES[][2] = {
        {".html", "text/html; charset=utf-8"},
        {".css", "text/css; charset=utf-8"},
        {".js", "text/javascript; charset=utf-8"},
        {".json", "application/json"},
        {".svg", "image/svg+xml"},
        {".png", "image/png"},
    };
    for (size_t i = 0; i < COUNT_OF(TYPES); i++)
        if (text_equals(strrchr(name, '.'), TYPES[i][0]))
            return TYPES[i][1];
    return "application/octet-stream";
}

bool api_get_asset(Request *request, Error *error) {
    const char *name = text_equals(request->url, "/") ? "index.html" : request->name;
    const EmbeddedFile *file = WEB_FILES;
    while (file->name && !text_equals(file->name, name))
        file++;
    if (!file->name)
        return fail(error, ERROR_NOT_FOUND, "there is no route %.200s; /openapi.json lists them", request->url);
    request->reply.media_type = media_type_of(name);
    if (reply_is_cached(request, file->version))
        return true;
    request->reply.source = MHD_create_response_from_buffer(file->size, (void *)file->bytes, MHD_RESPMEM_PERSISTENT);
    return request->reply.source || fail_memory(error);
}
