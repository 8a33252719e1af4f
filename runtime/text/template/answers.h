// Finds the targets in a rendered conversation.
//
// A turn is what the template's loop wrote while it was at that message. So one rendering is enough, though a template
// may write a turn differently once others follow it, and though a message may hold the template's own markup.
#pragma once

#include "runtime/text/template/dialect.h"
#include "runtime/text/template/jinja/jinja.h"
#include "runtime/text/tokenizer/tokenizer.h"

// How a template writes an answer.
typedef struct {
    bool is_marked;    // with {% generation %}, which settles the targets
    Buffer prompts[2]; // the generation prompt from where the answer's turn starts, after a question and after a result
    Buffer trailers[2]; // what follows the end-of-turn token within a last turn, and within an earlier one
    bool ends_outside;  // the turn has no end of its own, so the token after it serves
    TurnEnd end;
} AnswerForm;

void answer_form_free(AnswerForm *form);

#define NO_TURN ((TextRange){SIZE_MAX, SIZE_MAX})

// Gives `turns` a TextRange for each message, which is NO_TURN if no loop came to it.
void find_turns(const Rendering *rendering, const ChatText *chat, Buffer *turns);
// Gives `targets` their TextRange values, in order.
bool find_targets(const AnswerForm *form, const Tokenizer *tokenizer, const Rendering *rendering, const ChatText *chat,
                  const TextRange *turns, Buffer *targets, Error *error);

// The added token that comes first from `at` on, if only white space lies before it, and otherwise -1.
// `token` gets its place.
int32_t added_token_at(const Tokenizer *tokenizer, const Rendering *rendering, size_t at, TextRange *token);
