// Cuts a template into lexemes, with Jinja's rules for white space under trim_blocks and lstrip_blocks.
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/text/template/jinja/machine.h"
#include "runtime/text/unicode.h"

enum { MAX_SOURCE_BYTES = 1 << 16 };

typedef struct {
    Jinja *jinja;
    const char *source, *at;
    Error *error;
} Lexer;

// Starts a lexeme, whose text the caller appends and then ends.
static void begin(Lexer *lexer, LexemeKind kind) {
    buffer_append(&lexer->jinja->lexemes, &(Lexeme){kind, lexer->jinja->texts.length}, sizeof(Lexeme));
}

static void add(Lexer *lexer, LexemeKind kind, const char *text, size_t length) {
    begin(lexer, kind);
    buffer_append(&lexer->jinja->texts, text, length);
    buffer_append(&lexer->jinja->texts, "", 1);
}

static void note_literal(Jinja *jinja, size_t text) {
    if (jinja->texts.failed)
        return;
    for (size_t i = 0; i < jinja_literal_count(jinja); i++)
        if (strcmp(jinja_literal(jinja, i), jinja->texts.data + text) == 0)
            return;
    buffer_append(&jinja->literals, &text, sizeof text);
}

static bool read_string(Lexer *lexer) {
    static const char letters[] = "nrt\\'\"", meanings[] = "\n\r\t\\'\"";
    Buffer *texts = &lexer->jinja->texts;
    size_t start = texts->length;
    begin(lexer, LEXEME_STRING);
    for (char quote = *lexer->at++; *lexer->at != quote; lexer->at++) {
        const char *byte = lexer->at;
        if (*byte == '\0')
            return fail(lexer->error, ERROR_BAD_MODEL, "a string does not end");
        if (*byte == '\\') {
            const char *letter = memchr(letters, *++lexer->at, sizeof letters - 1);
            if (!letter)
                return fail(lexer->error, ERROR_BAD_MODEL, "the escape \\%.1s is not implemented", lexer->at);
            byte = &meanings[letter - letters];
        }
        buffer_append(texts, byte, 1);
    }
    lexer->at++;
    buffer_append(texts, "", 1);
    note_literal(lexer->jinja, start);
    return true;
}

static void read_word(Lexer *lexer) {
    const char *start = lexer->at;
    while (isalnum((unsigned char)*lexer->at) || *lexer->at == '_')
        lexer->at++;
    if (lexer->at == start)
        lexer->at += strchr("=!<>", *start) && start[1] == '=' ? 2 : 1;
    add(lexer, isdigit((unsigned char)*start) ? LEXEME_NUMBER : LEXEME_WORD, start, (size_t)(lexer->at - start));
}

// Moves past a closing mark that is `closer` and a brace, and the white space that it takes. `sign` stands before it.
static void close_tag(Lexer *lexer, char sign, char closer) {
    lexer->at += 2;
    if (sign == '-')
        lexer->at += python_strip_start(lexer->at, strlen(lexer->at));
    else if (sign != '+' && closer != '}' && *lexer->at == '\n')
        lexer->at++;
}

static bool read_code(Lexer *lexer, char closer) {
    for (int braces = 0;;) {
        lexer->at += strspn(lexer->at, " \t\n");
        char first = *lexer->at;
        if (first == '\0')
            return fail(lexer->error, ERROR_BAD_MODEL, "a tag does not end");
        const char *mark = lexer->at + (first == '-' || first == '+');
        if (braces == 0 && mark[0] == closer && mark[1] == '}') {
            add(lexer, LEXEME_WORD, mark, 2);
            lexer->at = mark;
            close_tag(lexer, first, closer);
            return true;
        }
        braces += (first == '{') - (first == '}');
        if (first != '\'' && first != '"')
            read_word(lexer);
        else if (!read_string(lexer))
            return false;
    }
}

static bool skip_comment(Lexer *lexer) {
    const char *end = strstr(lexer->at, "#}");
    if (!end)
        return fail(lexer->error, ERROR_BAD_MODEL, "a comment does not end");
    char sign = end > lexer->at ? end[-1] : ' ';
    lexer->at = end;
    close_tag(lexer, sign, '#');
    return true;
}

// Adds the text before the next tag, less the white space that the tag takes, and moves to the tag.
static void read_text(Lexer *lexer) {
    const char *start = lexer->at, *tag = start;
    while (*tag && !(tag[0] == '{' && (tag[1] == '{' || tag[1] == '%' || tag[1] == '#')))
        tag++;
    const char *end = tag;
    if (*tag && tag[2] == '-') {
        end = start + python_strip_end(start, (size_t)(tag - start));
    } else if (*tag && tag[1] != '{' && tag[2] != '+') {
        while (end > start && (end[-1] == ' ' || end[-1] == '\t'))
            end--;
        if (end > lexer->source && end[-1] != '\n')
            end = tag;
    }
    if (end > start)
        add(lexer, LEXEME_TEXT, start, (size_t)(end - start));
    lexer->at = tag;
}

static bool read_template(Lexer *lexer) {
    for (read_text(lexer); *lexer->at; read_text(lexer)) {
        char opener = lexer->at[1];
        if (opener != '#')
            add(lexer, LEXEME_WORD, lexer->at, 2);
        lexer->at += lexer->at[2] == '-' || lexer->at[2] == '+' ? 3 : 2;
        if (!(opener == '#' ? skip_comment(lexer) : read_code(lexer, opener == '{' ? '}' : '%')))
            return false;
    }
    add(lexer, LEXEME_END, "", 0);
    const Jinja *jinja = lexer->jinja;
    return !(jinja->lexemes.failed || jinja->texts.failed || jinja->literals.failed) || fail_memory(lexer->error);
}

// Jinja reads every line break as \n, and drops a final one.
static char *with_plain_line_breaks(const char *source) {
    char *copy = malloc(strlen(source) + 1), *end = copy;
    if (!copy)
        return NULL;
    for (; *source; source++)
        if (source[0] != '\r' || source[1] != '\n')
            *end++ = *source == '\r' ? '\n' : *source;
    end[end > copy && end[-1] == '\n' ? -1 : 0] = '\0';
    return copy;
}

Jinja *jinja_compile(const char *source, Error *error) {
    if (strlen(source) > MAX_SOURCE_BYTES) {
        error_set(error, ERROR_BAD_MODEL, "it is too long");
        return NULL;
    }
    Jinja *jinja = calloc(1, sizeof *jinja);
    char *text = with_plain_line_breaks(source);
    bool ok = jinja && text ? read_template(&(Lexer){jinja, text, text, error}) : fail_memory(error);
    free(text);
    if (ok)
        return jinja;
    jinja_free(jinja);
    return NULL;
}

void jinja_free(Jinja *jinja) {
    if (!jinja)
        return;
    buffer_free(&jinja->lexemes);
    buffer_free(&jinja->texts);
    buffer_free(&jinja->literals);
    free(jinja);
}

size_t jinja_literal_count(const Jinja *jinja) {
    return jinja->literals.length / sizeof(size_t);
}

const char *jinja_literal(const Jinja *jinja, size_t index) {
    return jinja->texts.data + ((const size_t *)(const void *)jinja->literals.data)[index];
}
