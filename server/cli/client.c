#include "server/cli/client.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "runtime/common/base/clock.h"
#include "runtime/common/base/files.h"
#include "server/cli/display.h"
#include "server/cli/interrupt.h"
#include "server/text.h"

// Streams send heartbeats far more often than this. A large upload's sync is the longest honest silence.
enum { CONNECT_SECONDS = 10, SILENCE_SECONDS = 300, MAX_REFUSAL_BYTES = 1 << 20 };
enum { STARTUP_SECONDS = 2, STARTUP_POLL_MICROSECONDS = 50000 };

typedef struct {
    Client *client;
    const ApiCall *call;
    Buffer url, body, refusal;
    struct curl_slist *headers;
    curl_mime *form;
    char curl_message[CURL_ERROR_SIZE];
    bool sink_failed;
    Error *error;
} Transfer;

bool client_open(Client *client, const CliSettings *settings, Error *error) {
    *client = (Client){.curl = curl_easy_init(),
                       .url = settings->url,
                       .token = settings->token,
                       .ca_cert = settings->ca_cert,
                       .open_time = clock_monotonic()};
    return client->curl || fail_memory(error);
}

void client_close(Client *client) {
    curl_easy_cleanup(client->curl);
}

int client_url_length(const Client *client) {
    int length = (int)strlen(client->url);
    return length - (length && client->url[length - 1] == '/');
}

static long status_of(const Client *client) {
    long status = 0;
    curl_easy_getinfo(client->curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static size_t receive(char *bytes, size_t size, size_t count, void *context) {
    Transfer *transfer = context;
    const ApiCall *call = transfer->call;
    if (status_of(transfer->client) < 300)
        transfer->sink_failed = !call->sink(call->context, bytes, size * count, transfer->error);
    else if (transfer->refusal.length < MAX_REFUSAL_BYTES)
        buffer_append(&transfer->refusal, bytes, size * count);
    return transfer->sink_failed ? 0 : size * count;
}

static size_t read_header(char *line, size_t size, size_t count, void *client) {
    static const char NAME[] = "X-Next-Offset:";
    if (size * count > strlen(NAME) && strncasecmp(line, NAME, strlen(NAME)) == 0)
        ((Client *)client)->next_offset = strtoll(line + strlen(NAME), NULL, 10); // the line's end stops it
    return size * count;
}

static int check_interrupt(void *context, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d) {
    (void)context, (void)a, (void)b, (void)c, (void)d;
    return interrupt_requested();
}

static bool add_header(Transfer *transfer, const char *start, const char *value, Error *error) {
    if (!value)
        return true;
    if (strpbrk(value, "\r\n"))
        return fail(error, ERROR_INVALID_REQUEST, "a token or key must be one line");
    Buffer line = {0};
    buffer_printf(&line, "%s %s", start, value);
    struct curl_slist *headers = line.failed ? NULL : curl_slist_append(transfer->headers, line.data);
    buffer_free(&line);
    transfer->headers = headers ? headers : transfer->headers;
    return headers || fail_memory(error);
}

static bool attach_body(Transfer *transfer, Error *error) {
    const ApiCall *call = transfer->call;
    CURL *curl = transfer->client->curl;
    if (call->upload) {
        transfer->form = curl_mime_init(curl);
        curl_mimepart *part = curl_mime_addpart(transfer->form);
        curl_mime_name(part, "file");
        curl_easy_setopt(curl, CURLOPT_MIMEPOST, transfer->form);
        bool exists;
        return file_exists(call->upload, &exists, error) &&
               ((exists && curl_mime_filedata(part, call->upload) == CURLE_OK) ||
                fail(error, ERROR_INVALID_REQUEST, "cannot upload %s: it is not a readable file", call->upload));
    }
    if (!call->body)
        return true;
    json_print(&transfer->body, call->body);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, buffer_text(&transfer->body));
    return add_header(transfer, "Content-Type:", "application/json", error);
}

static bool configure(Transfer *transfer, Error *error) {
    const Client *client = transfer->client;
    const ApiCall *call = transfer->call;
    buffer_append(&transfer->url, client->url, (size_t)client_url_length(client));
    if (call->job_id) {
        buffer_append_text(&transfer->url, "/v1/jobs/");
        text_append_escaped(&transfer->url, call->job_id);
    }
    buffer_append_text(&transfer->url, call->path ? call->path : "");

    CURL *curl = client->curl;
    curl_easy_reset(curl); // which keeps the connection
    if (!attach_body(transfer, error) || !add_header(transfer, "Authorization: Bearer", client->token, error) ||
        !add_header(transfer, "Idempotency-Key:", call->idempotency_key, error))
        return false;
    curl_easy_setopt(curl, CURLOPT_URL, buffer_text(&transfer->url));
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, call->method);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, transfer->headers);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "lockstep/" LOCKSTEP_VERSION);
    if (strstr(client->url, "//127.") || strstr(client->url, "//localhost") || strstr(client->url, "//[::1]"))
        curl_easy_setopt(curl, CURLOPT_PROXY, "");
    if (client->ca_cert)
        curl_easy_setopt(curl, CURLOPT_CAINFO, client->ca_cert);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)SILENCE_SECONDS);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, (long)client->ignores_interrupts);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, check_interrupt);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, read_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, client);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, transfer->curl_message);
    return !(transfer->url.failed || transfer->body.failed) || fail_memory(error);
}

// Shows all of a refusal's faults but the last, and gives that one, for the caller to show.
static const cJSON *last_fault(const cJSON *refusal) {
    const cJSON *faults = json_get(refusal, "errors"), *fault = faults ? faults->child : NULL;
    for (; fault && fault->next; fault = fault->next)
        display_note("%s", json_string(fault, "message", ""));
    return fault ? fault : refusal;
}

static bool fail_refused(const Transfer *transfer, Error *error) {
    long status = status_of(transfer->client);
    cJSON *reply = cJSON_Parse(buffer_text(&transfer->refusal));
    const cJSON *refusal = json_get(reply, "error"), *fault = last_fault(refusal);
    const char *message = json_string(fault, "message", NULL);
    ErrorCode code = error_code_from_name(json_string(refusal, "code", NULL));
    if (status == 401)
        error_set(error, ERROR_FORBIDDEN,
                  "the server needs a valid token: use --token-file, --token or LOCKSTEP_TOKEN");
    else if (message)
        error_set(error, code, "%s", message);
    else
        error_set(error, ERROR_IO, "%s answered with status %ld, and not as Lockstep does", transfer->client->url,
                  status);
    cJSON_Delete(reply);
    return false;
}

// The line before this command may have been `lockstep serve &`. A server opens its port before it does anything slow,
// and connections wait there, so a short patience will do. Nothing has been sent, so any request can be tried again.
static CURLcode perform_once_listening(const Client *client) {
    for (;; usleep(STARTUP_POLL_MICROSECONDS)) {
        CURLcode result = curl_easy_perform(client->curl);
        if (result != CURLE_COULDNT_CONNECT || clock_monotonic() > client->open_time + STARTUP_SECONDS)
            return result;
    }
}

static bool perform(Transfer *transfer, Error *error) {
    CURLcode result = perform_once_listening(transfer->client);
    if (transfer->sink_failed)
        return false;
    if (status_of(transfer->client) >= 300)
        return fail_refused(transfer, error);
    if (result == CURLE_COULDNT_CONNECT)
        return fail(error, ERROR_IO, "no server answers at %s: start one with `lockstep serve`, or give --url",
                    transfer->client->url);
    return result == CURLE_OK || fail(error, ERROR_IO, "%s: %s", transfer->client->url,
                                      *transfer->curl_message ? transfer->curl_message : curl_easy_strerror(result));
}

bool client_call(Client *client, const ApiCall *call, Error *error) {
    Transfer transfer = {.client = client, .call = call, .error = error};
    bool done = configure(&transfer, error) && perform(&transfer, error);
    curl_easy_setopt(client->curl, CURLOPT_ERRORBUFFER, NULL);
    curl_slist_free_all(transfer.headers);
    curl_mime_free(transfer.form);
    buffer_free(&transfer.url);
    buffer_free(&transfer.body);
    buffer_free(&transfer.refusal);
    return done;
}

static bool keep_body(void *body, const char *bytes, size_t size, Error *error) {
    buffer_append(body, bytes, size);
    return !((Buffer *)body)->failed || fail_memory(error);
}

cJSON *client_fetch(Client *client, ApiCall call, Error *error) {
    Buffer body = {0};
    call.sink = keep_body;
    call.context = &body;
    cJSON *value = NULL;
    if (client_call(client, &call, error) && !(value = json_parse(body.data, body.length, 2 * JSON_MAX_DEPTH, error)))
        error_wrap(error, ERROR_IO, "%s does not answer as Lockstep does", client->url);
    buffer_free(&body);
    return value;
}

cJSON *client_get(Client *client, Buffer *path, Error *error) {
    cJSON *value =
        !path->failed || fail_memory(error) ? client_fetch(client, (ApiCall){.path = path->data}, error) : NULL;
    buffer_free(path);
    return value;
}

typedef struct {
    LineSink *sink;
    void *context;
    Buffer pending;
} LineSplitter;

static bool split_lines(void *context, const char *bytes, size_t size, Error *error) {
    LineSplitter *splitter = context;
    for (const char *end; (end = memchr(bytes, '\n', size)); size -= (size_t)(end + 1 - bytes), bytes = end + 1) {
        if (!keep_body(&splitter->pending, bytes, (size_t)(end - bytes), error) ||
            !splitter->sink(splitter->context, buffer_text(&splitter->pending), error))
            return false;
        buffer_clear(&splitter->pending);
    }
    return keep_body(&splitter->pending, bytes, size, error);
}

bool client_read_lines(Client *client, ApiCall call, LineSink *sink, void *context, Error *error) {
    LineSplitter splitter = {.sink = sink, .context = context};
    call.sink = split_lines;
    call.context = &splitter;
    bool read = client_call(client, &call, error);
    buffer_free(&splitter.pending);
    return read;
}
