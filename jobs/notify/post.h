// One try at handing a notification to its receiver, as Standard Webhooks has it.
#pragma once

#include <curl/curl.h>

#include "jobs/common/receivers.h"
#include "jobs/store/notification_rows.h"

typedef enum { POST_TAKEN, POST_FAILED, POST_UNWANTED } PostOutcome;

// Start from {0}. It must not move while it is open.
typedef struct {
    CURL *transfer;
    struct curl_slist *headers;
    size_t reply_bytes;
    char problem[CURL_ERROR_SIZE];
} Post;

// Makes the transfer, for the caller to run. Refuses a URL that is not allowed now. It must be closed after a failure
// too.
bool post_open(Post *post, const Receivers *receivers, const NotificationRow *row, Error *error);
// Sets `error` unless it was taken.
PostOutcome post_judge(const Post *post, CURLcode result, Error *error);
void post_close(Post *post);
