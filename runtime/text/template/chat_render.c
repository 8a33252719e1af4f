#include <string.h>

#include "runtime/text/template/chat_format.h"
#include "runtime/text/unicode.h"

typedef struct {
    const ChatFormat *format;
    ChatTokens tokens;
    const ChatMessage *messages; // without the opening system message
    size_t count;
    const ChatMessage *system; // the opening one or the default, if any
    size_t first_reasoned;     // answers from here on follow the user's last question, and keep their reasoning
    Buffer *text, *trained;
} Renderer;

static bool skip_prefix(const char **text, const char *prefix) {
    bool found = strncmp(*text, prefix, strlen(prefix)) == 0;
    *text += found ? strlen(prefix) : 0;
    return found;
}

static void append_markup(Renderer *renderer, const char *markup, const char *role) {
    while (markup && *markup) {
        if (skip_prefix(&markup, "{bos}")) {
            buffer_append_text(renderer->text, renderer->tokens.bos);
        } else if (skip_prefix(&markup, "{eos}")) {
            buffer_append_text(renderer->text, renderer->tokens.eos);
        } else if (skip_prefix(&markup, "{role}")) {
            buffer_append_text(renderer->text, role);
        } else {
            size_t plain = 1 + strcspn(markup + 1, "{");
            buffer_append(renderer->text, markup, plain);
            markup += plain;
        }
    }
}

// Strips white space from both ends of the text after `start`.
static void trim_from(Buffer *text, size_t start) {
    if (text->failed || text->length == start)
        return;
    char *tail = text->data + start;
    size_t end = python_strip_end(tail, text->length - start), skipped = python_strip_start(tail, end);
    memmove(tail, tail + skipped, end - skipped);
    text->length = start + end - skipped;
    text->data[text->length] = '\0';
}

static void mark_from(Renderer *renderer, const ChatMessage *message, size_t start) {
    if (message->train)
        buffer_append(renderer->trained, &(TextRange){start, renderer->text->length}, sizeof(TextRange));
}

static const char *after_last(const char *text, const char *end, const char *tag) {
    for (const char *found; (found = memmem(text, (size_t)(end - text), tag, strlen(tag)));)
        text = found + strlen(tag);
    return text;
}

// Qwen3 keeps reasoning only after the user's last question, and gives the final answer a think block, even an empty
// one.
static void append_with_reasoning(Renderer *renderer, size_t index) {
    const char *content = renderer->messages[index].content;
    const char *thought = content, *thought_end = strstr(content, "</think>");
    if (thought_end) {
        thought = after_last(content, thought_end, "<think>");
        thought += strspn(thought, "\n");
        while (thought_end > thought && thought_end[-1] == '\n')
            thought_end--;
        content = after_last(content, content + strlen(content), "</think>");
        content += strspn(content, "\n");
    }
    size_t thought_length = thought_end ? (size_t)(thought_end - thought) : 0;
    if (index >= renderer->first_reasoned && (thought_length || index + 1 == renderer->count)) {
        buffer_append_text(renderer->text, "<think>\n");
        buffer_append(renderer->text, thought, thought_length);
        buffer_append_text(renderer->text, "\n</think>\n\n");
        content += strspn(content, "\n");
    }
    buffer_append_text(renderer->text, content);
}

static size_t find_first_reasoned(const Renderer *renderer) {
    static const char closing[] = "</tool_response>";
    for (size_t i = renderer->count; i-- > 0;) {
        const char *content = renderer->messages[i].content;
        size_t length = strlen(content);
        bool is_tool_result = length >= strlen(closing) && strcmp(content + length - strlen(closing), closing) == 0 &&
                              skip_prefix(&content, "<tool_response>");
        if (has_role(&renderer->messages[i], "user") && !is_tool_result)
            return i + 1;
    }
    return renderer->count;
}

static void append_answer(Renderer *renderer, size_t index) {
    const ChatFormat *format = renderer->format;
    const ChatMessage *message = &renderer->messages[index];
    append_markup(renderer, format->answer.open, message->role);
    size_t start = renderer->text->length;
    append_markup(renderer, format->answer_lead, message->role);
    size_t content_start = renderer->text->length;
    if (format->has_reasoning)
        append_with_reasoning(renderer, index);
    else
        buffer_append_text(renderer->text, message->content);
    if (format->trimming != TRIM_NOTHING)
        trim_from(renderer->text, content_start);
    append_markup(renderer, format->answer.close, message->role);
    mark_from(renderer, message, start);
    append_markup(renderer, format->separator, message->role);
}

static void append_turn(Renderer *renderer, const ChatMessage *message, bool holds_system) {
    const ChatFormat *format = renderer->format;
    append_markup(renderer, format->turn.open, message->role);
    if (message == renderer->system)
        append_markup(renderer, format->system.open, message->role);
    size_t content_start = renderer->text->length;
    if (holds_system) {
        append_markup(renderer, format->system.open, message->role);
        size_t system_start = renderer->text->length;
        buffer_append_text(renderer->text, renderer->system->content);
        mark_from(renderer, renderer->system, system_start);
        append_markup(renderer, format->system.close, message->role);
    }
    size_t start = renderer->text->length;
    buffer_append_text(renderer->text, message->content);
    if (format->trimming == TRIM_EVERYTHING)
        trim_from(renderer->text, content_start);
    start = start < renderer->text->length ? start : renderer->text->length;
    append_markup(renderer, format->turn.close, message->role);
    mark_from(renderer, message, start);
    append_markup(renderer, format->separator, message->role);
}

static void append_tool_result(Renderer *renderer, size_t index) {
    const ChatFormat *format = renderer->format;
    const ChatMessage *message = &renderer->messages[index];
    bool continues = index > 0 && has_role(message - 1, "tool");
    bool last = index + 1 == renderer->count || !has_role(message + 1, "tool");
    append_markup(renderer, continues ? "\n" : format->turn.open, "user");
    size_t start = renderer->text->length;
    buffer_printf(renderer->text, "<tool_response>\n%s\n</tool_response>", message->content);
    append_markup(renderer, last ? format->turn.close : NULL, "user");
    mark_from(renderer, message, start);
    append_markup(renderer, last ? format->separator : NULL, "user");
}

static void append_message(Renderer *renderer, size_t index) {
    const ChatFormat *format = renderer->format;
    const ChatMessage *message = &renderer->messages[index];
    bool system_goes_here = (format->system_place == SYSTEM_IN_FIRST_TURN && index == 0) ||
                            (format->system_place == SYSTEM_IN_LAST_TURN && index + 1 == renderer->count);
    if (has_role(message, "assistant"))
        append_answer(renderer, index);
    else if (format->groups_tool_results && has_role(message, "tool"))
        append_tool_result(renderer, index);
    else
        append_turn(renderer, message, renderer->system && system_goes_here);
}

void chat_format_render(const ChatFormat *format, ChatTokens tokens, ChatConversation conversation, Buffer *text,
                        Buffer *trained) {
    ChatMessage default_system = {"system", format->default_system, false};
    bool has_system = has_role(conversation.messages, "system");
    Renderer renderer = {.format = format,
                         .tokens = tokens,
                         .messages = conversation.messages + has_system,
                         .count = conversation.count - has_system,
                         .system = has_system ? conversation.messages : NULL,
                         .text = text,
                         .trained = trained};
    if (!has_system && format->default_system)
        renderer.system = &default_system;
    renderer.first_reasoned = find_first_reasoned(&renderer);

    if (format->starts_with_bos)
        buffer_append_text(text, tokens.bos);
    if (renderer.system && format->system_place == SYSTEM_IN_OWN_TURN)
        append_turn(&renderer, renderer.system, false);
    for (size_t i = 0; i < renderer.count; i++)
        append_message(&renderer, i);
    if (conversation.generation_prompt)
        append_markup(&renderer, format->answer.open, "assistant");
}
