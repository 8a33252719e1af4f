// A request for completions, shared by the client that asks and the supervisor that has it answered. Thread-safe.
#pragma once

#include "runtime/common/base/json.h"

typedef struct Question Question;

// `wake` is called, from any thread, when there is something new to read, and never after `question_close`.
typedef struct {
    void (*wake)(void *context);
    void *context;
} QuestionListener;

// For the client.

const char *question_id(const Question *question);
// Takes the next `answer` message (docs/protocol.md), or gives NULL. The final one has `last`, unless this fails first.
bool question_read(Question *question, cJSON **answer, Error *error);
// Stops any work on it.
void question_close(Question *question);

// For the supervisor.

// Takes ownership of `request`, a CompletionSpec's JSON. Both sides must let go of the question.
Question *question_create(const char *id, cJSON *request, QuestionListener listener, Error *error);
// The `question` message, encoded for a channel.
const Buffer *question_message(const Question *question);
bool question_is_closed(Question *question);
// Takes ownership of the message.
void question_answer(Question *question, cJSON *answer);
void question_fail(Question *question, const Error *error);
void question_release(Question *question);
