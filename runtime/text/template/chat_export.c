// Writes a format as Jinja, for the exported tokenizer. It mirrors chat_render.c.
#include <string.h>

#include "runtime/text/template/chat_format.h"

// Appends markup as an expression. `role` is an expression too.
static void append_markup(Buffer *out, const char *markup, const char *role) {
    const char *const placeholders[][2] = {{"{bos}", "bos_token"}, {"{eos}", "eos_token"}, {"{role}", role}};
    buffer_append_text(out, "'");
    for (const char *at = markup; at && *at;) {
        size_t i = 0;
        while (i < COUNT_OF(placeholders) && strncmp(at, placeholders[i][0], strlen(placeholders[i][0])) != 0)
            i++;
        if (i < COUNT_OF(placeholders)) {
            buffer_printf(out, "' ~ %s ~ '", placeholders[i][1]);
            at += strlen(placeholders[i][0]);
        } else {
            buffer_printf(out, strchr("\n'\\", *at) ? "\\%c" : "%c", *at == '\n' ? 'n' : *at);
            at++;
        }
    }
    buffer_append_text(out, "'");
}

// Appends a line that prints `before`, the expression `content`, and `after` with the format's separator.
static void append_output(Buffer *out, const ChatFormat *format, const char *indent, const char *const before[2],
                          const char *content, const char *after, const char *role) {
    buffer_printf(out, "%s{{- ", indent);
    for (size_t i = 0; i < 2; i++) {
        if (before[i]) {
            append_markup(out, before[i], role);
            buffer_append_text(out, " ~ ");
        }
    }
    buffer_printf(out, "%s ~ ", content);
    append_markup(out, after, role);
    if (format->separator) {
        buffer_append_text(out, " ~ ");
        append_markup(out, format->separator, role);
    }
    buffer_append_text(out, " }}\n");
}

static void append_opening(Buffer *out, const ChatFormat *format) {
    buffer_append_text(out, "{%- set has_system = messages[0]['role'] == 'system' %}\n"
                            "{%- set turns = messages[1:] if has_system else messages %}\n"
                            "{%- set system = messages[0]['content'] if has_system else ");
    if (format->default_system)
        append_markup(out, format->default_system, "'system'");
    buffer_append_text(out, format->default_system ? " %}\n" : "none %}\n");
    if (format->starts_with_bos)
        buffer_append_text(out, "{{- bos_token }}\n");
    if (format->system_place == SYSTEM_IN_OWN_TURN) {
        buffer_append_text(out, "{%- if system is not none %}\n");
        append_output(out, format, "    ", (const char *[]){format->turn.open, format->system.open},
                      format->trimming == TRIM_EVERYTHING ? "system | trim" : "system", format->turn.close, "'system'");
        buffer_append_text(out, "{%- endif %}\n");
    }
    if (format->has_reasoning)
        buffer_append_text(out,
                           "{%- set reasoned = namespace(first=turns | length) %}\n"
                           "{%- for turn in turns %}\n"
                           "    {%- if turn['role'] == 'user' and not (turn['content'].startswith('<tool_response>')\n"
                           "            and turn['content'].endswith('</tool_response>')) %}\n"
                           "        {%- set reasoned.first = loop.index %}\n"
                           "    {%- endif %}\n"
                           "{%- endfor %}\n");
}

static void append_answer(Buffer *out, const ChatFormat *format) {
    buffer_append_text(out, "    {%- if role == 'assistant' %}\n");
    if (format->has_reasoning)
        buffer_append_text(
            out,
            "        {%- set parts = content.split('</think>') %}\n"
            "        {%- set thought = parts[0].split('<think>')[-1].strip('\\n') if parts[1:] else '' %}\n"
            "        {%- if loop.index0 >= reasoned.first and (thought or loop.last) %}\n"
            "            {%- set content = '<think>\\n' ~ thought ~ '\\n</think>\\n\\n' ~ parts[-1].lstrip('\\n') %}\n"
            "        {%- elif parts[1:] %}\n"
            "            {%- set content = parts[-1].lstrip('\\n') %}\n"
            "        {%- endif %}\n");
    append_output(out, format, "        ", (const char *[]){format->answer.open, format->answer_lead},
                  format->trimming == TRIM_NOTHING ? "content" : "content | trim", format->answer.close, "role");
}

static void append_tool_result(Buffer *out, const ChatFormat *format) {
    buffer_append_text(out, "    {%- elif role == 'tool' %}\n"
                            "        {{- '\\n' if not loop.first and turns[loop.index0 - 1]['role'] == 'tool' else ");
    append_markup(out, format->turn.open, "'user'");
    buffer_append_text(out, " }}\n"
                            "        {{- '<tool_response>\\n' ~ content ~ '\\n</tool_response>' }}\n"
                            "        {%- if loop.last or turns[loop.index]['role'] != 'tool' %}\n");
    append_output(out, format, "            ", (const char *[]){NULL, NULL}, "''", format->turn.close, "'user'");
    buffer_append_text(out, "        {%- endif %}\n");
}

static void append_turn(Buffer *out, const ChatFormat *format) {
    buffer_append_text(out, "    {%- else %}\n");
    if (format->system_place != SYSTEM_IN_OWN_TURN) {
        buffer_printf(out, "        {%%- if loop.%s and system is not none %%}\n            {%%- set content = ",
                      format->system_place == SYSTEM_IN_FIRST_TURN ? "first" : "last");
        append_markup(out, format->system.open, "role");
        buffer_append_text(out, " ~ system ~ ");
        append_markup(out, format->system.close, "role");
        buffer_append_text(out, " ~ content %}\n        {%- endif %}\n");
    }
    append_output(out, format, "        ", (const char *[]){format->turn.open, NULL},
                  format->trimming == TRIM_EVERYTHING ? "content | trim" : "content", format->turn.close, "role");
    buffer_append_text(out, "    {%- endif %}\n");
}

void chat_format_jinja(const ChatFormat *format, Buffer *out) {
    append_opening(out, format);
    buffer_append_text(out, "{%- for turn in turns %}\n"
                            "    {%- set role = turn['role'] %}\n"
                            "    {%- set content = turn['content'] %}\n");
    if (!(format->allowed & CHAT_FREE_ORDER))
        buffer_append_text(out, "    {%- if role != ('assistant' if loop.index0 % 2 else 'user') %}\n"
                                "        {{- raise_exception('User and assistant messages must alternate.') }}\n"
                                "    {%- endif %}\n");
    append_answer(out, format);
    if (format->groups_tool_results)
        append_tool_result(out, format);
    append_turn(out, format);
    buffer_append_text(out, "{%- endfor %}\n");
    if (format->answer.open) {
        buffer_append_text(out, "{%- if add_generation_prompt %}\n    {{- ");
        append_markup(out, format->answer.open, "'assistant'");
        buffer_append_text(out, " }}\n{%- endif %}\n");
    }
}
