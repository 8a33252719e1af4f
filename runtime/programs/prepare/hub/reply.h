// What the Hub's headers say, gathered over a request's redirects.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "runtime/common/base/error.h"

typedef struct {
    // Of the file. A text is empty, and `size` is -1, if no response gave it.
    char commit[64], etag[160];
    int64_t size;

    // Of the last response alone.
    struct {
        long status;
        char error_code[64], error_message[400];
        bool has_next_page;
        char cursor[960];      // of that page, as "cursor=..."
        int64_t first_byte;    // where the body lies in the file
        double date, retry_at; // Unix times by the server's clock; 0 if not given
        double retry_after;    // seconds; -1 if not given
    } last;
} HubReply;

// Forgets what only the previous response said.
void hub_reply_next_response(HubReply *reply);
// Set the status first.
void hub_reply_take_header(HubReply *reply, const char *bytes, size_t size);

// How many seconds the response asks the client to stay away, or -1 if it does not say.
double hub_reply_delay(const HubReply *reply);
// Sets the error to the status and the Hub's own explanation.
bool hub_reply_fail(const HubReply *reply, ErrorCode code, Error *error);

static inline bool hub_status_may_pass(long status) {
    return status == 408 || status == 429 || status >= 500;
}
