// What passes between a chat template and those who give it conversations.
#pragma once

#include <stdint.h>

#include "runtime/common/base/json_view.h"

// The spellings of one thing that a template renders rightly. It takes at least one.
typedef struct {
    bool as_text, as_structure;
} Spellings;

// Templates differ in how they want the same thing spelled, and in what they leave out without a word.
typedef struct {
    Spellings content;         // a string, or a list of {"type": "text", "text": ...}
    Spellings arguments;       // JSON in a string, or an object
    bool takes_result_objects; // as the content of a tool's message
    bool wraps_tools;          // a tool must be {"type": "function", "function": ...}
    const char *no_content;    // the JSON for the content of a turn that only calls tools; NULL to leave it out
    const char *reasoning_key; // NULL if reasoning is never rendered

    bool drops_system[2];    // that opens a conversation, by whether that ends with a question
    bool drops_later_system; // that does not open it
    bool drops_results[2];   // by whether the answer before them has `tool_calls`
    bool drops_tools, drops_calls;
    Buffer unused_variables; // their names, each with a NUL
} ChatDialect;

// The keys under which templates and datasets have an answer's reasoning, ending with NULL.
extern const char *const REASONING_KEYS[];

typedef struct {
    size_t offset; // of the message, in the conversation's JSON
    bool is_answer, is_target, is_result;
} ChatTurn;

typedef struct {
    JsonView json;         // an object with `add_generation_prompt`, and any `tools` before its `messages`
    const ChatTurn *turns; // one for each message
    size_t count;
} ChatText;

enum { TURN_END_BYTES = 256 };

// What a model learns to write when it has answered.
typedef struct {
    char text[TURN_END_BYTES]; // empty if nothing
    int32_t id;                // -1 unless the text is one token
    bool is_next_turn;         // it opens the next turn, so a conversation's last answer lacks it
} TurnEnd;
