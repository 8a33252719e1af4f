#include "jobs/notify/post.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/common/base/clock.h"

enum { POST_SECONDS = 15, MAX_HEADER_BYTES = 64 << 10, HTTP_GONE = 410 };

static bool add_header(Post *post, const char *name, const char *value) {
    char line[128];
    snprintf(line, sizeof line, "%s: %s", name, value);
    struct curl_slist *headers = curl_slist_append(post->headers, line);
    if (headers)
        post->headers = headers;
    return headers;
}

static bool sign(Post *post, const Receivers *receivers, const NotificationRow *row) {
    char timestamp[24], signature[64] = "v1,";
    snprintf(timestamp, sizeof timestamp, "%lld", (long long)clock_unix());
    Buffer text = {0};
    buffer_printf(&text, "%s.%s.%s", row->id, timestamp, row->body);
    unsigned char digest[SHA256_DIGEST_LENGTH];
    bool made = !text.failed && HMAC(EVP_sha256(), receivers->key, receivers->key_bytes, (unsigned char *)text.data,
                                     text.length, digest, NULL);
    buffer_free(&text);
    return made && EVP_EncodeBlock((unsigned char *)signature + strlen(signature), digest, sizeof digest) &&
           add_header(post, "webhook-id", row->id) && add_header(post, "webhook-timestamp", timestamp) &&
           add_header(post, "webhook-signature", signature);
}

static size_t count_header(const char *bytes, size_t size, size_t count, void *context) {
    (void)bytes;
    Post *post = context;
    return (post->reply_bytes += size * count) <= MAX_HEADER_BYTES ? size * count : 0;
}

// The status is the whole answer, so the transfer ends at the body's first byte.
static size_t refuse_body(const char *bytes, size_t size, size_t count, void *context) {
    (void)bytes, (void)size, (void)count, (void)context;
    return 0;
}

static bool configure(Post *post, const NotificationRow *row) {
    CURL *transfer = post->transfer;
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    curl_easy_setopt(transfer, CURLOPT_QUICK_EXIT, 1L); // or giving up would wait for a name server
#endif
    curl_easy_setopt(transfer, CURLOPT_FOLLOWLOCATION, 0L);
    curl_easy_setopt(transfer, CURLOPT_FORBID_REUSE, 1L);
    curl_easy_setopt(transfer, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(transfer, CURLOPT_TIMEOUT, (long)POST_SECONDS);
    curl_easy_setopt(transfer, CURLOPT_HTTPHEADER, post->headers);
    curl_easy_setopt(transfer, CURLOPT_HEADERFUNCTION, count_header);
    curl_easy_setopt(transfer, CURLOPT_HEADERDATA, post);
    curl_easy_setopt(transfer, CURLOPT_WRITEFUNCTION, refuse_body);
    curl_easy_setopt(transfer, CURLOPT_ERRORBUFFER, post->problem);
    const char *certificates = getenv("SSL_CERT_FILE"); // which libcurl does not read for itself
    // These copy their texts, and so can fail. An empty proxy overrules the environment's.
    return !curl_easy_setopt(transfer, CURLOPT_URL, row->url) && !curl_easy_setopt(transfer, CURLOPT_PROXY, "") &&
           !curl_easy_setopt(transfer, CURLOPT_COPYPOSTFIELDS, row->body) &&
           (!certificates || !*certificates || !curl_easy_setopt(transfer, CURLOPT_CAINFO, certificates));
}

bool post_open(Post *post, const Receivers *receivers, const NotificationRow *row, Error *error) {
    if (!receivers_match(receivers, row->url, error))
        return false;
    return (sign(post, receivers, row) && add_header(post, "Content-Type", "application/json") &&
            add_header(post, "User-Agent", "lockstep/" LOCKSTEP_VERSION) && add_header(post, "Expect", "") &&
            (post->transfer = curl_easy_init()) && configure(post, row)) ||
           fail_memory(error);
}

PostOutcome post_judge(const Post *post, CURLcode result, Error *error) {
    long status = 0;
    curl_easy_getinfo(post->transfer, CURLINFO_RESPONSE_CODE, &status);
    if (status / 100 == 2)
        return POST_TAKEN;
    if (status >= 300)
        error_set(error, ERROR_IO, "it answered %ld%s", status,
                  status < 400 ? ", and a redirect is never followed" : "");
    else
        error_set(error, ERROR_IO, "%s", post->problem[0] ? post->problem : curl_easy_strerror(result));
    return status == HTTP_GONE ? POST_UNWANTED : POST_FAILED;
}

void post_close(Post *post) {
    curl_easy_cleanup(post->transfer);
    curl_slist_free_all(post->headers);
    *post = (Post){0};
}
