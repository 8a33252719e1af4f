#include "jobs/common/receivers.h"

#include <ctype.h>
#include <curl/curl.h>
#include <openssl/evp.h>
#include <string.h>

#define SECRET_PREFIX "whsec_"

// Returns whether the URL has that part.
static bool append_part(CURLU *url, const char *before, CURLUPart part, unsigned flags, Buffer *out) {
    char *text = NULL;
    CURLUcode result = curl_url_get(url, part, &text, flags);
    if (result == CURLUE_OK)
        buffer_printf(out, "%s%s", before, text);
    out->failed |= result == CURLUE_OUT_OF_MEMORY;
    curl_free(text);
    return result == CURLUE_OK;
}

// Servers differ in what they decode, how often, and what they take for a slash, so all that could climb is refused.
static bool could_climb(CURLU *url) {
    char *path = NULL;
    bool could = curl_url_get(url, CURLUPART_PATH, &path, CURLU_URLDECODE) != CURLUE_OK || strstr(path, "..") ||
                 strpbrk(path, "\\%");
    curl_free(path);
    return could;
}

// Returns what is wrong with the URL, or NULL.
static const char *spell_out(CURLU *url, const char *text, Buffer *out) {
    if (curl_url_set(url, CURLUPART_URL, text, CURLU_PATH_AS_IS) != CURLUE_OK)
        return "is not a URL";
    append_part(url, "", CURLUPART_SCHEME, 0, out);
    if (strcmp(buffer_text(out), "http") != 0 && strcmp(buffer_text(out), "https") != 0)
        return "must begin with http:// or https://";
    if (append_part(url, "", CURLUPART_USER, 0, out) || append_part(url, "", CURLUPART_PASSWORD, 0, out))
        return "must not hold a user's name or a password";
    if (could_climb(url))
        return "must not have \"..\", a backslash or a doubly escaped character in its path";
    append_part(url, "://", CURLUPART_HOST, 0, out);
    for (size_t i = 0; i < out->length; i++)
        out->data[i] = (char)tolower((unsigned char)out->data[i]);
    append_part(url, "%", CURLUPART_ZONEID, 0, out);
    append_part(url, ":", CURLUPART_PORT, CURLU_DEFAULT_PORT, out);
    append_part(url, "", CURLUPART_PATH, 0, out);
    append_part(url, "?", CURLUPART_QUERY, 0, out);
    return NULL;
}

// As the parser that will send to it reads it, and always with a port and a path, which close the host's name.
static bool read_address(const char *text, Buffer *address, const char **fault) {
    CURLU *url = curl_url();
    *fault = url ? spell_out(url, text, address) : NULL;
    address->failed |= !url;
    curl_url_cleanup(url);
    return !*fault && !address->failed;
}

static bool add_receiver(Receivers *receivers, const char *text, Error *error) {
    Buffer address = {0};
    const char *fault;
    bool sound = read_address(text, &address, &fault);
    if (sound)
        buffer_append(&receivers->addresses, address.data, address.length + 1);
    buffer_free(&address);
    receivers->count++;
    if (fault)
        return fail(error, ERROR_INVALID_REQUEST, "--allow-webhook %.200s %s", text, fault);
    return (sound && !receivers->addresses.failed) || fail_memory(error);
}

static bool read_key(Receivers *receivers, const char *secret) {
    if (strncmp(secret, SECRET_PREFIX, strlen(SECRET_PREFIX)) != 0)
        return false;
    const char *base64 = secret + strlen(SECRET_PREFIX);
    unsigned char key[WEBHOOK_MAX_KEY_BYTES + 2];
    size_t length = strlen(base64), digits = strcspn(base64, "=");
    size_t bytes = digits * 3 / 4;
    if (length > sizeof key / 3 * 4 || digits + strspn(base64 + digits, "=") != length ||
        EVP_DecodeBlock(key, (const unsigned char *)base64, (int)length) < (int)bytes ||
        bytes < WEBHOOK_MIN_KEY_BYTES || bytes > WEBHOOK_MAX_KEY_BYTES)
        return false;
    memcpy(receivers->key, key, bytes);
    receivers->key_bytes = (int)bytes;
    return true;
}

bool receivers_open(Receivers *receivers, const WebhookOptions *options, Error *error) {
    *receivers = (Receivers){0};
    if (options->allowed_count && !options->secret)
        return fail(error, ERROR_INVALID_REQUEST,
                    "webhooks are signed, so --allow-webhook needs --webhook-secret-file");
    if (options->secret && !read_key(receivers, options->secret))
        return fail(error, ERROR_INVALID_REQUEST,
                    "a webhook secret is " SECRET_PREFIX " and then %d to %d bytes in base64, as from: "
                    "echo " SECRET_PREFIX "$(openssl rand -base64 32)",
                    WEBHOOK_MIN_KEY_BYTES, WEBHOOK_MAX_KEY_BYTES);
    for (size_t i = 0; i < options->allowed_count; i++)
        if (!add_receiver(receivers, options->allowed[i], error))
            return false;
    return true;
}

void receivers_free(Receivers *receivers) {
    buffer_free(&receivers->addresses);
}

// Only where a part ends, so that /hook does not admit /hook-admin.
static bool begins_with(const char *address, const char *allowed) {
    size_t length = strlen(allowed);
    const char *ends = strchr(allowed, '?') ? "&" : "/?";
    return strncmp(address, allowed, length) == 0 &&
           (!address[length] || strchr(ends, address[length]) || strchr("/?&=", allowed[length - 1]));
}

const char *receivers_match(const Receivers *receivers, const char *url, Error *error) {
    Buffer address = {0};
    const char *fault, *match = NULL, *allowed = receivers->addresses.data;
    bool sound = read_address(url, &address, &fault);
    for (int i = 0; sound && i < receivers->count; i++, allowed += strlen(allowed) + 1)
        if (begins_with(address.data, allowed) && (!match || strlen(allowed) > strlen(match)))
            match = allowed;
    if (address.failed)
        fail_memory(error);
    else if (!match)
        error_set_field(error, ERROR_INVALID_SPEC, "webhook", "webhook %s",
                        fault              ? fault
                        : receivers->count ? "must begin with one of the server's --allow-webhook values"
                                           : "needs a server started with --allow-webhook");
    buffer_free(&address);
    return match;
}
