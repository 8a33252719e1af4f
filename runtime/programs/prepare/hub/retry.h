// When to ask the Hub again: as late as it says, or else after a pause that doubles.
#pragma once

#include "runtime/common/protocol/link.h"
#include "runtime/programs/prepare/hub/http.h"

// One run of failed tries. Set the first three members and zero the rest.
typedef struct {
    const HubClient *client;
    Link *link; // hears of each wait that the Hub asks for
    const char *file;
    int failures;
    double waited_seconds;
} HubRetry;

// Call after a try that failed for the reason in `error`. Waits and returns true, or returns false to give up.
bool hub_retry(HubRetry *retry, const HubReply *reply, Error *error);
