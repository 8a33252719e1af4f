#include "runtime/export/modelfile.h"

#include "runtime/common/base/files.h"
#include "runtime/common/base/utf8.h"
#include "runtime/text/template/outline.h"
#include "runtime/text/tokenizer/internal.h"

// A Modelfile has no escapes, so a text that could end its quotes or its line is left out.
static void print_stop(const char *text, size_t length, Buffer *out) {
    for (size_t i = 0; i < length; i++)
        if ((unsigned char)text[i] < ' ' || text[i] == '"')
            return;
    if (length && utf8_valid_prefix(text, length) == length)
        buffer_printf(out, "PARAMETER stop \"%s\"\n", text);
}

static void print_stop_tokens(const GgufSubject *subject, Buffer *out) {
    Buffer stop = {0};
    const cJSON *id;
    cJSON_ArrayForEach(id, subject->stop_ids) {
        buffer_clear(&stop);
        tokenizer_decode(subject->tokenizer, &(int32_t){id->valueint}, 1, &stop);
        out->failed |= stop.failed;
        print_stop(stop.data, stop.length, out);
    }
    buffer_free(&stop);
}

// As a string of Go's, which then holds nothing that the Modelfile or the template could take for its own.
static void print_literal(Buffer *out, const char *text) {
    buffer_append_text(out, *text ? "{{ \"" : "");
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        if (*at == '\n')
            buffer_append_text(out, "\\n");
        else
            buffer_printf(out, *at < ' ' || *at == '"' || *at == '\\' ? "\\x%02x" : "%c", *at);
    buffer_append_text(out, *text ? "\" }}" : "");
}

// Ollama adds a tokenizer's BOS by itself.
static const char *without_bos(const Tokenizer *tokenizer, const char *text) {
    int32_t first = tokenizer->pipeline.framing.single.ids[0];
    TokenText bos = first >= 0 ? tokenizer_text(tokenizer, first) : (TokenText){0};
    return bos.bytes && strncmp(text, bos.bytes, bos.length) == 0 ? text + bos.length : text;
}

static void print_outline(const Tokenizer *tokenizer, const ChatOutline *outline, Buffer *out) {
    static const struct {
        const char *before;
        OutlinePart part;
        bool may_start;
    } PIECES[] = {
        {"{{ if .System }}", OUTLINE_BEFORE_SYSTEM, true},
        {"{{ .System }}", OUTLINE_AFTER_SYSTEM, false},
        {"{{ else }}", OUTLINE_OPENING, true},
        {"{{ end }}{{ range $i, $_ := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 }}"
         "{{ if eq .Role \"user\" }}{{ .Content }}{{ if $last }}",
         OUTLINE_CLOSING, false},
        {"{{ else }}", OUTLINE_BEFORE_ANSWER, false},
        {"{{ end }}{{ else if eq .Role \"assistant\" }}{{ .Content }}{{ if not $last }}", OUTLINE_AFTER_ANSWER, false},
    };
    buffer_append_text(out, "TEMPLATE \"\"\"");
    for (size_t i = 0; i < COUNT_OF(PIECES); i++) {
        const char *text = buffer_text(&outline->parts[PIECES[i].part]);
        buffer_append_text(out, PIECES[i].before);
        print_literal(out, PIECES[i].may_start ? without_bos(tokenizer, text) : text);
    }
    buffer_append_text(out, "{{ end }}{{ end }}{{ end }}\"\"\"\n");
}

// Ollama does not run Jinja. Without a template of its own kind it would guess one, or send the bare question.
static bool print_template(const GgufSubject *subject, Buffer *out, Error *error) {
    if (!json_get(subject->tokenizer->config, "chat_template"))
        return true;
    ChatOutline outline = {0};
    ChatTemplate *chat = chat_template_open(subject->tokenizer, NULL, subject->template_variables, error);
    bool found = chat && chat_outline_find(chat, &outline, error);
    const TurnEnd *end = chat ? chat_template_turn_end(chat) : NULL;
    if (end && end->id < 0)
        print_stop(end->text, strlen(end->text), out);
    if (found)
        print_outline(subject->tokenizer, &outline, out);
    if (found && !outline.is_exact)
        gguf_warn(subject, "The Modelfile's TEMPLATE agrees with the chat template on a first question, but not in "
                           "every longer conversation");
    else if (!found && !error_blames_machine(error))
        gguf_warn(subject, "The Modelfile has no TEMPLATE, so write one before chatting through Ollama: %s",
                  error->message);
    chat_outline_free(&outline);
    chat_template_free(chat);
    return found || !error_blames_machine(error);
}

bool modelfile_write(const char *folder, const char *gguf_name, const GgufSubject *subject, Error *error) {
    Buffer text = {0};
    Path path;
    buffer_printf(&text, "FROM ./%s\n", gguf_name);
    print_stop_tokens(subject, &text);
    bool written = print_template(subject, &text, error) && (!text.failed || fail_memory(error)) &&
                   path_format(&path, error, "%s/Modelfile", folder) &&
                   file_replace(path.text, text.data, text.length, error);
    buffer_free(&text);
    return written;
}
