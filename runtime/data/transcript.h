// A conversation as the JSON that a chat template is given, with an account of what the template may pass over.
#pragma once

#include "runtime/text/template/chat.h"

// Start from {0}.
typedef struct {
    const ChatDialect *dialect;
    const char *field; // of the row, whose messages are being written
    bool has_null_arguments;
    Buffer json;
    Buffer offers;  // the members whose reading is checked
    Buffer unread;  // names, each with a NUL
    Buffer scratch; // for any one call
} Transcript;

void transcript_start(Transcript *transcript, const ChatDialect *dialect);
void transcript_free(Transcript *transcript);

static inline void transcript_write(Transcript *transcript, const char *json) {
    buffer_append_text(&transcript->json, json);
}

void transcript_copy(Transcript *transcript, JsonView value);
// Writes a string that holds the value's JSON, spaced as Python's json.dumps spaces it.
void transcript_write_as_text(Transcript *transcript, JsonView value);

// Writes a comma and a member that we make nothing of, unless it is null. `place` lies within a message, as
// "tool_calls[]." does, and must be static.
void transcript_offer(Transcript *transcript, const char *place, JsonView key, JsonView value);
// Writes the value of a member that the template must read. `what` is for the error, and must be static.
void transcript_require(Transcript *transcript, const char *what, JsonView value);
void transcript_note_unread(Transcript *transcript, const char *name);
void transcript_note_unread_key(Transcript *transcript, const char *place, JsonView key);

// After `run` has encoded the JSON: notes the offers that it left, and fails if it left what was required.
bool transcript_settle(Transcript *transcript, const ChatRun *run, Error *error);
