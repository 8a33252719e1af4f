// The byte stream between the supervisor and a child: one JSON object a line. docs/protocol.md has the messages.
#pragma once

#include "runtime/common/base/json.h"

enum { PROTOCOL_VERSION = 3, CHANNEL_DESCRIPTOR = 3, CHANNEL_MAX_MESSAGE = 16 << 20 };
enum { MAX_RANKS = 1024 }; // of one job

// Bytes received and not yet decoded. Start from {0}.
typedef struct {
    Buffer bytes;
    size_t decoded, searched; // bytes[decoded, searched) holds no newline
} ChannelReader;

typedef enum { CHANNEL_DATA, CHANNEL_WOULD_BLOCK, CHANNEL_CLOSED } ChannelStatus;

// One read from the descriptor. A read error counts as closed.
ChannelStatus channel_receive(ChannelReader *reader, int descriptor);
// Sets `message` to the next whole message, an object with a string `type`, or to NULL if none has arrived yet.
bool channel_next(ChannelReader *reader, cJSON **message, Error *error);
void channel_reader_free(ChannelReader *reader);

// An object with only its `type`, or NULL, which cJSON's cJSON_Add functions accept.
cJSON *channel_message(const char *type);
// An error's `code`, `message` and any `param`, as messages and jobs have them.
cJSON *error_to_json(const Error *error);
void error_from_json(const cJSON *json, Error *error);
void channel_encode(Buffer *out, const cJSON *message);
