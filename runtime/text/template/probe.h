// Learns a template's habits by rendering small conversations in which each text is a mark that can be found again.
#pragma once

#include "runtime/text/template/answers.h"

enum { SCOPE_TOKENS, SCOPE_JOB, SCOPE_ROW, SCOPE_CONVERSATION, SCOPE_COUNT };

// A template with all its variables but the conversation.
typedef struct {
    const Tokenizer *tokenizer;
    const Jinja *jinja;
    JinjaRun *run;
    JsonView scopes[SCOPE_COUNT];
    bool has_tools;
} Renderer;

bool renderer_render(Renderer *renderer, const ChatText *chat, Rendering *rendering, Error *error);

// They hold for one Renderer, since a variable may change any of them. Start from {0}.
typedef struct {
    ChatDialect dialect;
    AnswerForm answers;
    Buffer exchange; // a question and its answer, rendered
} ChatHabits;

// Fails if the template cannot render a question and its answer. `habits` must be freed even then.
bool probe_habits(Renderer *renderer, ChatHabits *habits, Error *error);
void chat_habits_free(ChatHabits *habits);
