// From one conversation to its tokens and targets.
#include <stdlib.h>
#include <string.h>

#include "runtime/text/template/chat.h"
#include "runtime/text/template/internal.h"

enum { KEPT_SETTINGS = 8 };

// One way of rendering. Most datasets have a few: with tools and without, thinking and not.
typedef struct {
    bool is_ready;
    Buffer given, variables; // the row's variables as it wrote them, and less those that are null
    Renderer renderer;
    ChatHabits habits;
} ChatSetting;

struct ChatRun {
    const ChatTemplate *chat;
    JinjaRun *runs[TEMPLATE_COUNT]; // made on first use
    ChatSetting settings[KEPT_SETTINGS], *current;
    size_t learned; // settings so far

    // Of the text that was last encoded
    const ChatTurn *messages;
    Rendering rendering;
    Buffer turns, targets; // TextRange values
    size_t last_found;     // by chat_run_has_written
};

ChatRun *chat_run_create(const ChatTemplate *chat, Error *error) {
    ChatRun *run = calloc(1, sizeof *run);
    if (run)
        run->chat = chat;
    else
        fail_memory(error);
    return run;
}

static void forget(ChatSetting *setting) {
    buffer_free(&setting->given);
    buffer_free(&setting->variables);
    chat_habits_free(&setting->habits);
    *setting = (ChatSetting){0};
}

void chat_run_free(ChatRun *run) {
    if (!run)
        return;
    for (int i = 0; i < TEMPLATE_COUNT; i++)
        jinja_run_free(run->runs[i]);
    for (int i = 0; i < KEPT_SETTINGS; i++)
        forget(&run->settings[i]);
    buffer_free(&run->turns);
    buffer_free(&run->targets);
    free(run);
}

// A null is what a table pads with, and must not hide the job's value.
static void copy_without_nulls(JsonView object, Buffer *json) {
    buffer_append_text(json, "{");
    for (JsonItems members = json_items(object); json_items_next(&members);) {
        if (json_view_kind(members.value) == JSON_NULL)
            continue;
        buffer_append_text(json, json->length > 1 ? "," : "");
        buffer_append(json, members.key.start, (size_t)(members.value.end - members.key.start));
    }
    buffer_append_text(json, "}");
}

static bool learn(ChatRun *run, ChatSetting *setting, JsonView variables, bool has_tools, Error *error) {
    forget(setting);
    buffer_append(&setting->given, variables.start, (size_t)(variables.end - variables.start));
    copy_without_nulls(variables, &setting->variables);
    if (setting->given.failed || setting->variables.failed)
        return fail_memory(error);
    Renderer *renderer = &setting->renderer;
    *renderer = chat_template_renderer(run->chat, has_tools);
    renderer->scopes[SCOPE_ROW] = json_view_of(&setting->variables);
    JinjaRun **jinja_run = &run->runs[renderer->jinja == run->chat->compiled[TEMPLATE_TOOL_USE]];
    if (!*jinja_run && !(*jinja_run = jinja_run_create(renderer->jinja, error)))
        return false;
    renderer->run = *jinja_run;
    return (setting->is_ready = probe_habits(renderer, &setting->habits, error));
}

static bool is_for(const ChatSetting *setting, JsonView variables, bool has_tools) {
    size_t length = (size_t)(variables.end - variables.start);
    return setting->is_ready && setting->renderer.has_tools == has_tools && setting->given.length == length &&
           (!length || memcmp(setting->given.data, variables.start, length) == 0);
}

const ChatDialect *chat_run_start(ChatRun *run, JsonView variables, bool has_tools, Error *error) {
    for (run->current = run->settings; run->current < run->settings + KEPT_SETTINGS; run->current++)
        if (is_for(run->current, variables, has_tools))
            return &run->current->habits.dialect;
    run->current = &run->settings[run->learned++ % KEPT_SETTINGS];
    return learn(run, run->current, variables, has_tools, error) ? &run->current->habits.dialect : NULL;
}

// A token of no width, as a prepended space is, belongs to the text that follows it.
static bool mark_tokens(const Tokens *tokens, const Buffer *targets, Buffer *trained, Error *error) {
    const TextRange *range = (const void *)targets->data;
    size_t next = 0, count = targets->length / sizeof *range;
    buffer_clear(trained);
    if (!buffer_reserve(trained, tokens->count))
        return fail_memory(error);
    for (size_t i = 0; i < tokens->count; i++) {
        size_t start = i ? tokens->ends[i - 1] : 0, end = tokens->ends[i] > start ? tokens->ends[i] : start + 1;
        while (next < count && range[next].end <= start)
            next++;
        trained->data[i] = (char)(next < count && range[next].start < end);
    }
    trained->data[trained->length = tokens->count] = '\0';
    return true;
}

bool chat_encode(ChatRun *run, Encoder *encoder, const ChatText *text, Tokens *tokens, Buffer *trained, Error *error) {
    ChatSetting *setting = run->current;
    Rendering *rendering = &run->rendering;
    run->messages = text->turns;
    tokens->count = run->last_found = 0;
    // Any BOS is the template's, so the tokenizer adds none.
    if (!renderer_render(&setting->renderer, text, rendering, error) ||
        !encoder_encode(encoder, rendering->text, rendering->length, trained ? ENCODE_ENDS : 0, tokens, error))
        return false;
    find_turns(rendering, text, &run->turns);
    if (run->turns.failed)
        return fail_memory(error);
    return !trained || (find_targets(&setting->habits.answers, run->chat->tokenizer, rendering, text,
                                     (const TextRange *)run->turns.data, &run->targets, error) &&
                        mark_tokens(tokens, &run->targets, trained, error));
}

static bool find_within(ChatRun *run, TextRange range, const char *text, size_t length) {
    const char *found = memmem(run->rendering.text + range.start, range.end - range.start, text, length);
    if (found)
        run->last_found = (size_t)(found - run->rendering.text);
    return found;
}

bool chat_run_has_written(ChatRun *run, size_t message, const char *text, size_t length) {
    TextRange turn = ((const TextRange *)run->turns.data)[message];
    if (run->messages[message].is_answer && turn.start < turn.end)
        return find_within(run, turn, text, length);
    return find_within(run, (TextRange){run->last_found, run->rendering.length}, text, length) ||
           find_within(run, (TextRange){0, run->rendering.length}, text, length);
}

bool chat_run_has_read(const ChatRun *run, JsonView value) {
    return jinja_was_read(run->current->renderer.run, value);
}
