// The chat formats that Lockstep knows, as data. In their markup {bos}, {eos} and {role} stand for those texts.
#pragma once

#include <string.h>

#include "runtime/common/base/buffer.h"
#include "runtime/text/template/chat_message.h"

// What sets a conversation apart from users and assistants taking turns. A format may allow each or not.
enum {
    CHAT_SYSTEM = 1,     // it opens with a system message
    CHAT_FREE_ORDER = 2, // other turns do not alternate, starting with the user's
    CHAT_TOOL = 4,       // a turn has the role "tool"
    CHAT_BLANK = 8,      // a turn is empty, or all white space
    CHAT_ANYTHING = 15,
};

typedef enum { SYSTEM_IN_OWN_TURN, SYSTEM_IN_FIRST_TURN, SYSTEM_IN_LAST_TURN } SystemPlace;
typedef enum { TRIM_NOTHING, TRIM_ANSWERS, TRIM_EVERYTHING } Trimming;

typedef struct {
    const char *open, *close;
} Markup;

// A NULL text is empty, except for `default_system`.
typedef struct {
    const char *name;
    int allowed; // CHAT_ flags
    bool starts_with_bos;
    Markup turn, answer;     // around others' content, and around the assistant's
    const char *answer_lead; // after answer.open, but the model's to write
    const char *end_of_turn; // the token in answer.close
    const char *separator;   // after each turn
    Trimming trimming;
    SystemPlace system_place;
    Markup system; // around an opening system message, inside the turn that holds it
    const char *default_system;
    bool groups_tool_results; // in one user's turn, as Qwen does
    bool has_reasoning;       // Qwen3's think block
} ChatFormat;

// The list ends with a NULL name.
extern const ChatFormat chat_formats[];

typedef struct {
    const char *bos, *eos;
} ChatTokens;

typedef struct {
    const ChatMessage *messages;
    size_t count;
    bool generation_prompt;
} ChatConversation;

typedef struct {
    size_t start, end;
} TextRange;

static inline bool has_role(const ChatMessage *message, const char *role) {
    return strcmp(message->role, role) == 0;
}

// The CHAT_ flags that apply.
int conversation_traits(ChatConversation conversation);
// Refuses what the format does not allow, with ERROR_BAD_DATASET.
bool chat_format_check(const ChatFormat *format, ChatConversation conversation, Error *error);
// Appends the text of a conversation that passed the check, and to `trained` a TextRange for each trained turn.
void chat_format_render(const ChatFormat *format, ChatTokens tokens, ChatConversation conversation, Buffer *text,
                        Buffer *trained);
// Appends a Jinja template that renders as the format does.
void chat_format_jinja(const ChatFormat *format, Buffer *out);

// Finds the format that renders as `source` does. A default system prompt is kept in `default_system`.
bool chat_format_recognise(const char *source, ChatTokens tokens, ChatFormat *format, Buffer *default_system,
                           Error *error);
