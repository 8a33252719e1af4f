// A chat template reduced to the texts that it puts around the messages of a plain conversation, for programs that
// have no Jinja.
#pragma once

#include "runtime/text/template/chat.h"

typedef enum {
    OUTLINE_OPENING,       // before the first question, where no system message comes first
    OUTLINE_BEFORE_SYSTEM, // and otherwise these two
    OUTLINE_AFTER_SYSTEM,
    OUTLINE_BEFORE_ANSWER,
    OUTLINE_AFTER_ANSWER,
    OUTLINE_CLOSING, // after the last question
    OUTLINE_PARTS
} OutlinePart;

typedef struct {
    Buffer parts[OUTLINE_PARTS];
    bool is_exact; // also for longer conversations than those that it was taken from
} ChatOutline;

// A template that does not write each message once and in order is ERROR_BAD_DATASET. Free it on failure too.
bool chat_outline_find(const ChatTemplate *chat, ChatOutline *outline, Error *error);
void chat_outline_free(ChatOutline *outline);
