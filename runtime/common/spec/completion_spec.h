// The body of OpenAI's two routes for completions. The server judges it, and the worker that answers reads it.
#pragma once

#include "runtime/common/spec/fields.h"
#include "runtime/common/spec/review.h"

enum { COMPLETION_MAX_CHOICES = 16, COMPLETION_MAX_STOPS = 16, COMPLETION_MAX_STOP_BYTES = 256 };

typedef struct {
#define FIELD FIELD_MEMBER
#include "runtime/common/spec/completion_spec.def"
    struct {
#define FIELD FIELD_PRESENCE
#include "runtime/common/spec/completion_spec.def"
    } has;
} CompletionSpec;

extern const Field COMPLETION_FIELDS[];

// Validates a user's JSON, which it may change, and settles every default: `prompt` becomes a list of prompts, and
// `stop` a list. Faults are ERROR_INVALID_SPEC. Free the result with fields_free, on failure too.
bool completion_spec_parse(cJSON *given, bool is_chat, CompletionSpec *spec, const Findings *findings, Error *error);
// `n` for each prompt, in the prompts' order.
int completion_choices(const CompletionSpec *spec);
