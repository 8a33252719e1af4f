// One message, from the spellings of datasets into the one that a template takes.
#pragma once

#include "runtime/data/transcript.h"

typedef enum { ROLE_SYSTEM, ROLE_USER, ROLE_ASSISTANT, ROLE_TOOL } Role;

// A member of the message. Both views are missing if it has none.
typedef struct {
    JsonView key, value;
} MessagePart;

typedef struct {
    JsonView whole;
    Role role;
    MessagePart speaker, content, calls, reasoning;
    JsonView flag;    // the key that says whether to train on it, if any does
    bool is_excluded; // by that key
} Message;

bool message_read(JsonView object, Message *message, Error *error);
bool message_write(const Message *message, Transcript *transcript, Error *error);
// Replaces `text` with that of a message that has been written.
void message_text(const Message *message, Buffer *text);
