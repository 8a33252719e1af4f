#include "runtime/programs/prepare/hub/http.h"

#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/buffer.h"
#include "runtime/common/base/clock.h"
#include "runtime/common/base/pulse.h"

enum { MAX_REDIRECTS = 10, POLL_MS = 50, MAX_ERROR_BODY = 1 << 20 };

struct HubClient {
    const HubSettings *settings;
    CURLM *multi; // keeps connections open between requests
    Buffer origin;
    struct curl_slist *authorization;
    bool was_answered;
};

typedef struct {
    HubSink *sink; // NULL for HEAD
    void *context;
    int64_t from;
    HubReply *reply;
    Error *error;

    // Of the response in progress.
    CURL *curl;
    int64_t received;
    double last_heard;
    bool sink_failed;
} HubRequest;

// The URL's scheme, host and port.
static bool describe_origin(const char *url, Buffer *origin) {
    static const CURLUPart PARTS[] = {CURLUPART_SCHEME, CURLUPART_HOST, CURLUPART_PORT};
    CURLU *parsed = curl_url();
    bool valid = parsed && curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK;
    for (size_t i = 0; valid && i < COUNT_OF(PARTS); i++) {
        char *part = NULL;
        if ((valid = curl_url_get(parsed, PARTS[i], &part, CURLU_DEFAULT_PORT) == CURLUE_OK))
            buffer_printf(origin, "%s ", part);
        curl_free(part);
    }
    curl_url_cleanup(parsed);
    return valid && !origin->failed;
}

static bool is_at_hub(const HubClient *client, const char *url) {
    Buffer origin = {0};
    bool same = describe_origin(url, &origin) && strcasecmp(buffer_text(&origin), buffer_text(&client->origin)) == 0;
    buffer_free(&origin);
    return same;
}

static bool set_up(HubClient *client, Error *error) {
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK || !(client->multi = curl_multi_init()))
        return fail(error, ERROR_DOWNLOAD_FAILED, "cannot start libcurl");
    if (!describe_origin(client->settings->endpoint, &client->origin))
        return fail(error, ERROR_DOWNLOAD_FAILED, "HF_ENDPOINT is not a URL with a scheme and a host");
    char header[sizeof client->settings->token + 32];
    snprintf(header, sizeof header, "Authorization: Bearer %s", client->settings->token);
    return !*client->settings->token || (client->authorization = curl_slist_append(NULL, header)) || fail_memory(error);
}

HubClient *hub_client_create(const HubSettings *settings, Error *error) {
    HubClient *client = calloc(1, sizeof *client);
    if (client)
        client->settings = settings;
    if (client ? set_up(client, error) : fail_memory(error))
        return client;
    hub_client_free(client);
    return NULL;
}

void hub_client_free(HubClient *client) {
    if (!client)
        return;
    curl_multi_cleanup(client->multi);
    curl_slist_free_all(client->authorization);
    buffer_free(&client->origin);
    free(client);
}

const HubSettings *hub_client_settings(const HubClient *client) {
    return client->settings;
}

bool hub_client_was_answered(const HubClient *client) {
    return client->was_answered;
}

static size_t on_header(char *bytes, size_t one, size_t size, void *argument) {
    (void)one;
    HubRequest *request = argument;
    curl_easy_getinfo(request->curl, CURLINFO_RESPONSE_CODE, &request->reply->last.status);
    hub_reply_take_header(request->reply, bytes, size);
    return size;
}

static size_t on_body(char *bytes, size_t one, size_t size, void *argument) {
    (void)one;
    HubRequest *request = argument;
    const HubReply *reply = request->reply;
    if (!request->sink || (reply->last.status != 200 && reply->last.status != 206))
        return (request->received += (int64_t)size) <= MAX_ERROR_BODY ? size : 0;
    request->sink_failed =
        !request->sink(request->context, reply->last.first_byte + request->received, bytes, size, request->error);
    request->received += (int64_t)size;
    request->last_heard = clock_monotonic();
    return request->sink_failed ? 0 : size;
}

static void configure(const HubClient *client, HubRequest *request, const char *url) {
    CURL *curl = request->curl;
    char range[32];
    snprintf(range, sizeof range, "%lld-", (long long)request->from);
    curl_easy_setopt(curl, CURLOPT_URL, url);
#if CURL_AT_LEAST_VERSION(7, 85, 0)
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
#else
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS, (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS));
#endif
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "lockstep/" LOCKSTEP_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L << 10);
    curl_easy_setopt(curl, CURLOPT_NOBODY, request->sink ? 0L : 1L);
    curl_easy_setopt(curl, CURLOPT_RANGE, request->from ? range : NULL);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, is_at_hub(client, url) ? client->authorization : NULL);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, request);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, request);
    if (client->settings->certificates)
        curl_easy_setopt(curl, CURLOPT_CAINFO, client->settings->certificates);
}

// libcurl's own stall check averages over whole seconds, which is too coarse for short stall timeouts.
static bool transfer(HubClient *client, HubRequest *request) {
    double patience = request->sink ? client->settings->download_seconds : client->settings->answer_seconds;
    for (int running = 1, left;;) {
        CURLMcode code = curl_multi_perform(client->multi, &running);
        if (code != CURLM_OK)
            return fail(request->error, ERROR_DOWNLOAD_FAILED, "%s", curl_multi_strerror(code));
        const CURLMsg *done = curl_multi_info_read(client->multi, &left);
        if (request->sink_failed)
            return false;
        if (done)
            return done->data.result == CURLE_OK ||
                   fail(request->error, ERROR_DOWNLOAD_FAILED, "%s", curl_easy_strerror(done->data.result));
        if (clock_monotonic() - request->last_heard > patience)
            return fail(request->error, ERROR_DOWNLOAD_FAILED, "nothing arrived for %g s", patience);
        curl_multi_poll(client->multi, NULL, 0, POLL_MS, NULL);
    }
}

// Replaces `url` with where the response redirects to, or empties it.
static bool ask_once(HubClient *client, HubRequest *request, Buffer *url) {
    if (url->failed || !(request->curl = curl_easy_init()))
        return fail_memory(request->error);
    hub_reply_next_response(request->reply);
    request->received = 0;
    request->last_heard = clock_monotonic();
    configure(client, request, buffer_text(url));
    bool answered = curl_multi_add_handle(client->multi, request->curl) == CURLM_OK ? transfer(client, request)
                                                                                    : fail_memory(request->error);
    const char *next = NULL;
    curl_easy_getinfo(request->curl, CURLINFO_REDIRECT_URL, &next);
    buffer_clear(url);
    buffer_append_text(url, next ? next : "");
    curl_multi_remove_handle(client->multi, request->curl);
    curl_easy_cleanup(request->curl);
    client->was_answered |= request->reply->last.status != 0;
    pulse_advance();
    return answered;
}

// A file host's signed address may be good for GET alone, so it is not asked merely for the size.
static bool redirect_describes_file(const HubClient *client, const HubReply *reply, const char *next) {
    return reply->last.status / 100 == 3 && *reply->commit && *reply->etag &&
           (reply->size >= 0 || !is_at_hub(client, next));
}

static bool ask(HubClient *client, const char *route, HubRequest *request) {
    HubReply *reply = request->reply;
    *reply = (HubReply){.size = -1};
    Buffer url = {0};
    buffer_printf(&url, "%s%s", client->settings->endpoint, route);
    bool answered = true;
    for (int hop = 0; answered && (url.length || url.failed); hop++) {
        answered = hop <= MAX_REDIRECTS ? ask_once(client, request, &url)
                                        : fail(request->error, ERROR_DOWNLOAD_FAILED, "too many redirects");
        if (!request->sink && redirect_describes_file(client, reply, buffer_text(&url))) {
            reply->last.status = 200;
            break;
        }
    }
    buffer_free(&url);
    return answered;
}

bool hub_client_head(HubClient *client, const char *route, HubReply *reply, Error *error) {
    return ask(client, route, &(HubRequest){.reply = reply, .error = error});
}

bool hub_client_get(HubClient *client, const char *route, int64_t from, HubSink *sink, void *context, HubReply *reply,
                    Error *error) {
    return ask(client, route,
               &(HubRequest){.sink = sink, .context = context, .from = from, .reply = reply, .error = error});
}
