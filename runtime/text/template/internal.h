// The inside of a ChatTemplate.
#pragma once

#include "runtime/text/template/probe.h"

// A tokenizer may have a second template, for conversations with tools.
enum { TEMPLATE_DEFAULT, TEMPLATE_TOOL_USE, TEMPLATE_COUNT };

typedef struct ChatTemplate {
    const Tokenizer *tokenizer;
    Buffer sources[TEMPLATE_COUNT];
    Jinja *compiled[TEMPLATE_COUNT]; // the second may be NULL
    Buffer tokens, variables;        // the JSON of SCOPE_TOKENS and SCOPE_JOB
    ChatHabits habits;               // for a conversation without tools or variables
} ChatTemplate;

// Its `run` is the caller's to make, and its SCOPE_ROW is empty.
Renderer chat_template_renderer(const ChatTemplate *chat, bool has_tools);
