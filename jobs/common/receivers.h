// Where webhooks may be sent, and the key that signs them. Constant once open.
#pragma once

#include "jobs/common/options.h"
#include "runtime/common/base/buffer.h"

enum { WEBHOOK_MIN_KEY_BYTES = 24, WEBHOOK_MAX_KEY_BYTES = 64 };

typedef struct {
    Buffer addresses; // each with its terminator
    int count;
    unsigned char key[WEBHOOK_MAX_KEY_BYTES];
    int key_bytes;
} Receivers;

// It must be freed after a failure too.
bool receivers_open(Receivers *receivers, const WebhookOptions *options, Error *error);
void receivers_free(Receivers *receivers);
// The longest allowed address that `url` begins with. If there is none, the error is about the spec's `webhook`.
const char *receivers_match(const Receivers *receivers, const char *url, Error *error);
