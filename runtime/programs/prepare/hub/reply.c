#include "runtime/programs/prepare/hub/reply.h"

#include <ctype.h>
#include <curl/curl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/clock.h"

#define DIGITS "0123456789"

void hub_reply_next_response(HubReply *reply) {
    memset(&reply->last, 0, sizeof reply->last);
    reply->last.retry_after = -1;
}

// NULL unless the line is that header.
static const char *value_of(const char *line, const char *name) {
    size_t length = strlen(name);
    if (strncasecmp(line, name, length) != 0 || line[length] != ':')
        return NULL;
    return line + length + 1 + strspn(line + length + 1, " ");
}

// -1 unless the text starts with a digit.
static int64_t count_in(const char *text) {
    return text && isdigit((unsigned char)*text) ? strtoll(text, NULL, 10) : -1;
}

// Without its quotes and weakness mark.
static void take_etag(HubReply *reply, const char *value) {
    value += strncmp(value, "W/", 2) == 0 ? 2 : 0;
    value += *value == '"';
    snprintf(reply->etag, sizeof reply->etag, "%.*s", (int)strcspn(value, "\""), value);
}

// A redirect's own ETag and length describe the redirect. The X-Linked ones describe the file.
static void take_file_header(HubReply *reply, const char *line) {
    bool whole = reply->last.status == 200;
    const char *value;
    if ((value = value_of(line, "X-Repo-Commit"))) {
        snprintf(reply->commit, sizeof reply->commit, "%s", value);
    } else if ((value = value_of(line, "X-Linked-Etag")) ||
               (whole && !*reply->etag && (value = value_of(line, "ETag")))) {
        take_etag(reply, value);
    } else if ((value = value_of(line, "X-Linked-Size")) ||
               (whole && reply->size < 0 && (value = value_of(line, "Content-Length")))) {
        reply->size = count_in(value);
    } else if (reply->last.status == 206 && (value = value_of(line, "Content-Range"))) { // bytes FIRST-LAST/SIZE
        const char *slash = strchr(value, '/');
        reply->last.first_byte = count_in(value + strcspn(value, DIGITS));
        if (slash && reply->size < 0)
            reply->size = count_in(slash + 1);
    }
}

// Such as `"api";r=0;t=55, "burst";r=9;t=1`: for each limit, the requests that remain and the seconds until it is
// renewed. Returns the longest wait for a limit that is used up, or -1.
static int64_t seconds_until_renewal(const char *limits) {
    int64_t longest = -1, remaining = -1, seconds = -1;
    for (const char *at = limits; *at;) {
        at += strspn(at, ",; ");
        remaining = strncmp(at, "r=", 2) == 0 ? count_in(at + 2) : remaining;
        seconds = strncmp(at, "t=", 2) == 0 ? count_in(at + 2) : seconds;
        at += strcspn(at, ",;");
        if (remaining == 0 && seconds > longest)
            longest = seconds;
        if (*at == ',')
            remaining = seconds = -1;
    }
    return longest;
}

static double time_in(const char *date) {
    return fmax(0, (double)curl_getdate(date, NULL));
}

// RateLimit comes with every response, and is the reason only for a 429.
static void take_refusal_header(HubReply *reply, const char *line) {
    const char *value;
    if ((value = value_of(line, "X-Error-Code")))
        snprintf(reply->last.error_code, sizeof reply->last.error_code, "%s", value);
    else if ((value = value_of(line, "X-Error-Message")))
        snprintf(reply->last.error_message, sizeof reply->last.error_message, "%s", value);
    else if ((value = value_of(line, "Date")))
        reply->last.date = time_in(value);
    else if (reply->last.status == 429 && (value = value_of(line, "RateLimit")))
        reply->last.retry_after = fmax(reply->last.retry_after, (double)seconds_until_renewal(value));
    else if ((value = value_of(line, "Retry-After")) && !value[strspn(value, DIGITS)])
        reply->last.retry_after = fmax(reply->last.retry_after, (double)count_in(value));
    else if (value)
        reply->last.retry_at = time_in(value);
}

// Only the cursor is kept, so that the next request goes to the Hub whatever address the link has.
static void take_link(HubReply *reply, const char *links) {
    const char *relation = strstr(links, "rel=\"next\"");
    const char *address = relation ? memrchr(links, '<', (size_t)(relation - links)) : NULL;
    const char *cursor = address ? strstr(address, "cursor=") : NULL;
    reply->last.has_next_page |= relation || !strchr(links, '>'); // the line may have been cut
    if (cursor && cursor < relation)
        snprintf(reply->last.cursor, sizeof reply->last.cursor, "%.*s", (int)strcspn(cursor, "&> "), cursor);
}

void hub_reply_take_header(HubReply *reply, const char *bytes, size_t size) {
    char line[1024] = "";
    size_t length = 0;
    for (size_t i = 0; i < size && i < sizeof line - 1; i++) { // the text may end up on a terminal
        line[i] = iscntrl((unsigned char)bytes[i]) ? ' ' : bytes[i];
        length = line[i] == ' ' ? length : i + 1;
    }
    line[length] = '\0';
    take_file_header(reply, line);
    take_refusal_header(reply, line);
    if (value_of(line, "Link"))
        take_link(reply, value_of(line, "Link"));
}

double hub_reply_delay(const HubReply *reply) {
    if (!reply->last.retry_at)
        return reply->last.retry_after;
    double now = reply->last.date ? reply->last.date : floor(clock_unix());
    return fmax(reply->last.retry_after, fmax(0, reply->last.retry_at - now));
}

bool hub_reply_fail(const HubReply *reply, ErrorCode code, Error *error) {
    const char *message = reply->last.error_message;
    return fail(error, code, "HTTP status %ld%s%s", reply->last.status, *message ? ", " : "", message);
}
