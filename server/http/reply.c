#include "server/http/reply.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/hash.h"
#include "runtime/common/base/log.h"
#include "server/text.h"

#define JSON_MEDIA_TYPE "application/json"
#define CONTENT_POLICY "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"

enum { MAX_UNREAD_MIB = 256, RETRY_SECONDS = 5 };

void reply_header(Request *request, const char *name, const char *format, ...) {
    Reply *reply = &request->reply;
    assert(reply->header_count < MAX_REPLY_HEADERS);
    char value[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(value, sizeof value, format, arguments);
    va_end(arguments);
    reply->header_names[reply->header_count++] = name;
    buffer_append(&reply->header_values, value, strlen(value) + 1);
}

void reply_free(Reply *reply) {
    if (reply->source)
        MHD_destroy_response(reply->source);
    buffer_free(&reply->body);
    buffer_free(&reply->header_values);
    *reply = (Reply){0};
}

void reply_later(Request *request) {
    reply_free(&request->reply);
    request->work = WORK_READ;
}

static unsigned status_of(ErrorCode code) {
    static const unsigned STATUSES[ERROR_CODE_COUNT] = {
        [ERROR_INVALID_JSON] = 400,     [ERROR_INVALID_REQUEST] = 400, [ERROR_FORBIDDEN] = 403,
        [ERROR_NOT_FOUND] = 404,        [ERROR_CONFLICT] = 409,        [ERROR_TOO_LARGE] = 413,
        [ERROR_INVALID_SPEC] = 422,     [ERROR_BAD_DATASET] = 422,     [ERROR_BAD_MODEL] = 422,
        [ERROR_QUEUE_FULL] = 429,       [ERROR_OUT_OF_MEMORY] = 503,   [ERROR_DISK_FULL] = 507,
        [ERROR_NO_CHAT_TEMPLATE] = 422,
    };
    return STATUSES[code] ? STATUSES[code] : MHD_HTTP_INTERNAL_SERVER_ERROR;
}

static const char *type_of(unsigned status) {
    switch (status) {
    case MHD_HTTP_UNAUTHORIZED:
        return "authentication_error";
    case MHD_HTTP_FORBIDDEN:
        return "permission_error";
    default:
        return status < 500 ? "invalid_request_error" : "server_error";
    }
}

static void print_text_or_null(Buffer *out, const char *text) {
    if (text && *text)
        json_print_string(out, text, strlen(text));
    else
        buffer_append_text(out, "null");
}

static void print_fault(Buffer *out, const char *message, const char *param) {
    buffer_append_text(out, "\"message\":");
    print_text_or_null(out, message);
    buffer_append_text(out, ",\"param\":");
    print_text_or_null(out, param);
}

// A handler that listed no faults has found just the one.
static void print_faults(Request *request, const char *message, const char *param) {
    Buffer *body = &request->reply.body;
    buffer_append_text(body, ",\"errors\":");
    if (request->faults && request->faults->child) {
        json_print(body, request->faults);
        return;
    }
    buffer_append_text(body, "[{");
    print_fault(body, message, param);
    buffer_append_text(body, "}]");
}

// Leaves both objects open.
static void begin_failure(Buffer *out, unsigned status, const char *code, const char *message, const char *param) {
    buffer_printf(out, "{\"error\":{\"type\":\"%s\",\"code\":\"%s\",", type_of(status), code);
    print_fault(out, message, param);
}

void reply_print_error(Buffer *out, const Error *error) {
    begin_failure(out, status_of(error->code), error_code_name(error->code), error->message, error->param);
    buffer_append_text(out, "}}");
}

static void reply_failure(Request *request, unsigned status, const char *code, const char *message, const char *param) {
    Reply *reply = &request->reply;
    reply_free(reply);
    reply->status = status;
    begin_failure(&reply->body, status, code, message, param);
    if (status == status_of(ERROR_INVALID_SPEC))
        print_faults(request, message, param);
    buffer_append_text(&reply->body, "}}");
    if (status == MHD_HTTP_CONFLICT) // OpenAI's clients would repeat the request
        reply_header(request, "X-Should-Retry", "false");
    if (status == MHD_HTTP_TOO_MANY_REQUESTS)
        reply_header(request, "Retry-After", "%d", RETRY_SECONDS);
    if (status >= 500)
        log_line("%s %.200s failed: %s", request->method, request->url, message);
}

void reply_error(Request *request, const Error *error) {
    reply_failure(request, status_of(error->code), error_code_name(error->code), error->message, error->param);
}

void reply_refusal(Request *request, unsigned status, const char *code, const char *message) {
    reply_failure(request, status, code, message, NULL);
}

void reply_unauthorized(Request *request) {
    reply_refusal(request, MHD_HTTP_UNAUTHORIZED, "invalid_token",
                  "this server needs a valid token, sent as \"Authorization: Bearer TOKEN\"");
    reply_header(request, "WWW-Authenticate", "Bearer");
}

void reply_list_begin(Request *request) {
    buffer_append_text(&request->reply.body, "{\"object\":\"list\",\"data\":[");
}

void reply_list_item(void *request, const char *json, size_t length) {
    Buffer *body = &((Request *)request)->reply.body;
    if (body->length && body->data[body->length - 1] != '[')
        buffer_append_text(body, ",");
    buffer_append(body, json, length);
}

void reply_list_end(Request *request, bool has_more) {
    buffer_append_text(&request->reply.body, has_more ? "],\"has_more\":true}" : "],\"has_more\":false}");
}

// Opens the body's object again, up to where the new member's value goes.
static Buffer *begin_member(Request *request, const char *name) {
    Buffer *body = &request->reply.body;
    if (!body->failed)
        body->length--; // the closing brace
    buffer_printf(body, ",\"%s\":", name);
    return body;
}

void reply_add_member(Request *request, const char *name, const char *text_or_null) {
    Buffer *body = begin_member(request, name);
    print_text_or_null(body, text_or_null);
    buffer_append_text(body, "}");
}

void reply_add_count(Request *request, const char *name, int64_t count) {
    buffer_printf(begin_member(request, name), "%lld}", (long long)count);
}

void reply_deleted(Request *request, const char *object) {
    buffer_printf(&request->reply.body, "{\"object\":\"%s\",\"deleted\":true}", object);
    reply_add_member(request, "id", request->id);
}

bool reply_json(Request *request, cJSON *value, Error *error) {
    if (!value)
        return fail_memory(error);
    json_print(&request->reply.body, value);
    cJSON_Delete(value);
    return true;
}

bool reply_is_cached(Request *request, const char *version) {
    char tag[96];
    snprintf(tag, sizeof tag, "\"%s\"", version);
    reply_header(request, "ETag", "%s", tag);
    const char *held = request_header(request, "If-None-Match");
    if (!held || !(strstr(held, tag) || text_equals(held, "*")))
        return false;
    request->reply.status = MHD_HTTP_NOT_MODIFIED;
    buffer_clear(&request->reply.body);
    return true;
}

static bool reply_file_part(Request *request, int descriptor, int64_t offset, int64_t size, Error *error) {
    if (!connection_claim(request->client, USE_LASTING, 1, error))
        return close(descriptor), false;
    request->reply.source = MHD_create_response_from_fd_at_offset64((uint64_t)size, descriptor, (uint64_t)offset);
    if (!request->reply.source)
        close(descriptor);
    return request->reply.source || fail_memory(error);
}

// Reads "bytes=FIRST-LAST", either end optional, into [begin, end). Any other form asks for the whole file.
static bool parse_range(const char *header, int64_t size, int64_t *begin, int64_t *end) {
    const char *range = text_after(header, "bytes=");
    char first[48];
    if (!range || snprintf(first, sizeof first, "%s", range) >= (int)sizeof first || !strchr(first, '-'))
        return false;
    char *last = strchr(first, '-');
    *last++ = '\0';
    int64_t from = 0, to = JSON_MAX_INTEGER;
    if ((*first && !text_to_count(first, &from)) || ((*last || !*first) && !text_to_count(last, &to)) || to < from)
        return false;
    *begin = *first ? from : max_i64(size - to, 0);
    *end = *first ? min_i64(to + 1, size) : size;
    return true;
}

static void name_download(Request *request, const char *filename) {
    Buffer escaped = {0};
    text_append_escaped(&escaped, filename);
    // The plain form, which `curl -J` reads, can hold only names that need no escapes.
    if (text_equals(escaped.data, filename))
        reply_header(request, "Content-Disposition", "attachment; filename=\"%.800s\"", filename);
    else
        reply_header(request, "Content-Disposition", "attachment; filename*=UTF-8''%s", buffer_text(&escaped));
    buffer_free(&escaped);
}

bool reply_download(Request *request, int descriptor, const char *filename, Error *error) {
    struct stat file;
    if (fstat(descriptor, &file) != 0 || !S_ISREG(file.st_mode)) {
        close(descriptor);
        return fail(error, ERROR_NOT_FOUND, "\"%s\" is not a file", filename);
    }
    int64_t identity[] = {(int64_t)file.st_ino, file.st_size, file.st_mtim.tv_sec, file.st_mtim.tv_nsec};
    Digest version = hash_bytes(identity, sizeof identity);
    if (reply_is_cached(request, version.hex))
        return close(descriptor), true;

    long long size = file.st_size;
    int64_t begin = 0, end = size;
    const char *required = request_header(request, "If-Range");
    if ((!required || strstr(required, version.hex)) &&
        parse_range(request_header(request, "Range"), size, &begin, &end)) {
        if (begin >= end) {
            reply_refusal(request, MHD_HTTP_RANGE_NOT_SATISFIABLE, "bad_range", "the range lies beyond the file's end");
            reply_header(request, "Content-Range", "bytes */%lld", size);
            return close(descriptor), true;
        }
        request->reply.status = MHD_HTTP_PARTIAL_CONTENT;
        reply_header(request, "Content-Range", "bytes %lld-%lld/%lld", (long long)begin, (long long)end - 1, size);
    }
    reply_header(request, "Accept-Ranges", "bytes");
    name_download(request, filename);
    return reply_file_part(request, descriptor, begin, end - begin, error);
}

ssize_t reply_copy_out(const Buffer *page, size_t *sent, char *out, size_t room) {
    size_t size = (size_t)min_i64((int64_t)room, (int64_t)(page->length - *sent));
    memcpy(out, page->data + *sent, size);
    *sent += size;
    return (ssize_t)size;
}

// Only a read can be refused at this point: a change has been made.
static void finish_read(Request *request) {
    const Buffer *body = &request->reply.body;
    if (reply_is_cached(request, hash_bytes(body->data, body->length).hex) ||
        quota_grow(&request->server->reply_bytes, MAX_UNREAD_MIB << 20, &request->reply_share, (int64_t)body->length))
        return;
    Error error;
    error_set(&error, ERROR_QUEUE_FULL, "the server is at its limit of %d MiB of unread replies; try again later",
              MAX_UNREAD_MIB);
    reply_error(request, &error);
}

static void finish_body(Request *request) {
    Reply *reply = &request->reply;
    if (!reply->media_type && reply->body.length) // JSON, which is often read at a shell's prompt
        buffer_append_text(&reply->body, "\n");
    if (reply->body.failed || reply->header_values.failed)
        reply_error(request, &(Error){.code = ERROR_OUT_OF_MEMORY, .message = "out of memory for the reply"});
    else if (reply->status == MHD_HTTP_OK && reply->body.length && text_equals(request->route->method, "GET"))
        finish_read(request);
}

static struct MHD_Response *take_response(Reply *reply) {
    struct MHD_Response *response = reply->source;
    reply->source = NULL;
    if (!response) {
        response = MHD_create_response_from_buffer(reply->body.length, reply->body.data, MHD_RESPMEM_MUST_FREE);
        if (response)
            reply->body = (Buffer){0};
    }
    return response;
}

static bool add_headers(const Reply *reply, struct MHD_Response *response) {
    const char *const STANDING[][2] = {
        {"Content-Type", reply->media_type ? reply->media_type : JSON_MEDIA_TYPE},
        {"Cache-Control", "private, no-cache"},
        {"Content-Security-Policy", CONTENT_POLICY},
        {"X-Content-Type-Options", "nosniff"},
    };
    bool added = true;
    for (size_t i = 0; i < COUNT_OF(STANDING); i++)
        added = added && MHD_add_response_header(response, STANDING[i][0], STANDING[i][1]);
    const char *value = reply->header_values.data;
    for (size_t i = 0; added && i < reply->header_count; i++, value += strlen(value) + 1)
        added = MHD_add_response_header(response, reply->header_names[i], value);
    return added;
}

enum MHD_Result reply_send(Request *request) {
    Reply *reply = &request->reply;
    finish_body(request);
    struct MHD_Response *response = reply->body.failed || reply->header_values.failed ? NULL : take_response(reply);
    if (!response)
        return MHD_NO;
    enum MHD_Result result =
        add_headers(reply, response) ? MHD_queue_response(request->connection, reply->status, response) : MHD_NO;
    MHD_destroy_response(response);
    return result;
}
