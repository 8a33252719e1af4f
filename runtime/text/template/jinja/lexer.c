#include "runtime/text/template/jinja/lexer.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "runtime/text/template/jinja/strings.h"
#include "runtime/text/unicode.h"

typedef struct {
    Workspace *workspace;
    const char *source, *at, *end;
    const char *counted; // the line breaks before it are in the workspace's `line`
    Lexeme *last;
} Lexer;

static void add(Lexer *lexer, LexemeKind kind, Value value) {
    Lexeme *lexeme = workspace_allocate(lexer->workspace, 1, sizeof *lexeme);
    *lexeme = (Lexeme){kind, lexer->workspace->line, value, lexeme};
    lexer->last = lexer->last->next = lexeme;
}

static void count_lines(Lexer *lexer) {
    for (; lexer->counted < lexer->at; lexer->counted++)
        lexer->workspace->line += *lexer->counted == '\n';
}

static const char *after_space(const Lexer *lexer, const char *at) {
    return at + python_strip_start(at, (size_t)(lexer->end - at));
}

// Within tags

static int32_t read_code_point(Lexer *lexer, int base, size_t least, size_t most) {
    char digits[9] = "";
    size_t count = strspn(lexer->at, base == 8 ? "01234567" : "0123456789abcdefABCDEF");
    memcpy(digits, lexer->at, count = count < most ? count : most);
    lexer->at += count;
    long code = strtol(digits, NULL, base);
    if (count < least || code > INT32_MAX || !utf8proc_codepoint_valid((int32_t)code))
        workspace_fail(lexer->workspace, "an escape in a string is no character");
    return (int32_t)code;
}

// From just past the backslash. Gives -1 for no character.
static int32_t read_escape(Lexer *lexer) {
    static const char LETTERS[] = "abfnrtv\\'\"", MEANINGS[] = "\a\b\f\n\r\t\v\\'\"";
    char letter = *lexer->at;
    if (letter >= '0' && letter <= '7')
        return read_code_point(lexer, 8, 1, 3);
    if (letter == 'N')
        workspace_fail(lexer->workspace, "the escape \\N is not implemented");
    const char *known = strchr(LETTERS, letter);
    size_t digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (!known && !digits && letter != '\n')
        return '\\';
    lexer->at++;
    return known ? MEANINGS[known - LETTERS] : digits ? read_code_point(lexer, 16, digits, digits) : -1;
}

static Value read_string(Lexer *lexer) {
    const char *end = lexer->at + 1;
    for (; *end != *lexer->at; end += 1 + (*end == '\\' && end[1]))
        if (*end == '\0')
            workspace_fail(lexer->workspace, "a string does not end");
    char *text = workspace_allocate(lexer->workspace, (size_t)(end - lexer->at), 1), *next = text;
    for (lexer->at++; lexer->at < end;) {
        int32_t character;
        if (*lexer->at++ != '\\')
            *next++ = lexer->at[-1];
        else if ((character = read_escape(lexer)) >= 0)
            next += utf8proc_encode_char(character, (utf8proc_uint8_t *)next);
    }
    lexer->at++;
    return string_value(text, (size_t)(next - text));
}

// After a dot, as in a.0.1, digits are an index.
static Value read_number(Lexer *lexer) {
    char *whole_end, *real_end;
    errno = 0;
    int64_t whole = strtoll(lexer->at, &whole_end, 10);
    bool fits = errno == 0, may_be_real = (*whole_end == '.' && isdigit((unsigned char)whole_end[1])) ||
                                          *whole_end == 'e' || *whole_end == 'E';
    double real = strtod(lexer->at, &real_end);
    bool is_real = may_be_real && lexer->at[-1] != '.' && real_end > whole_end;
    if (!is_real && !fits)
        workspace_fail(lexer->workspace, "integers beyond 64 bits are not implemented");
    lexer->at = is_real ? real_end : whole_end;
    return is_real ? float_value(real) : integer_value(whole);
}

static bool is_in_name(char byte) {
    return isalnum((unsigned char)byte) || byte == '_' || (byte & 0x80);
}

static void read_lexeme(Lexer *lexer) {
    const char *start = lexer->at;
    if (*start == '\'' || *start == '"') {
        add(lexer, LEXEME_LITERAL, read_string(lexer));
    } else if (isdigit((unsigned char)*start)) {
        add(lexer, LEXEME_LITERAL, read_number(lexer));
    } else if (is_in_name(*start)) {
        while (is_in_name(*lexer->at))
            lexer->at++;
        add(lexer, LEXEME_NAME, string_value(start, (size_t)(lexer->at - start)));
    } else {
        bool is_pair = (strchr("=!<>", *start) && start[1] == '=') || (strchr("*/", *start) && start[1] == *start);
        lexer->at += 1 + is_pair;
        add(lexer, LEXEME_SIGN, string_value(start, 1 + is_pair));
    }
}

// Tags

// Moves past the closing mark at `mark`, and the white space that it takes. `sign` stands before it.
static void close_tag(Lexer *lexer, char sign, const char *mark) {
    lexer->at = mark + 2;
    if (sign == '-')
        lexer->at = after_space(lexer, lexer->at);
    else if (sign != '+' && *mark != '}' && *lexer->at == '\n')
        lexer->at++;
}

static void read_code(Lexer *lexer, char closer) {
    for (int brackets = 0;;) {
        lexer->at = after_space(lexer, lexer->at);
        count_lines(lexer);
        char first = *lexer->at;
        if (first == '\0')
            workspace_fail(lexer->workspace, "a tag does not end");
        const char *mark = lexer->at + (first == '-' || (first == '+' && closer != '}'));
        if (brackets <= 0 && mark[0] == closer && mark[1] == '}') {
            add(lexer, LEXEME_SIGN, string_value(mark, 2));
            close_tag(lexer, first, mark);
            return;
        }
        brackets += (strchr("([{", first) != NULL) - (strchr(")]}", first) != NULL);
        read_lexeme(lexer);
    }
}

static void skip_comment(Lexer *lexer) {
    const char *mark = strstr(lexer->at, "#}");
    if (!mark)
        workspace_fail(lexer->workspace, "a comment does not end");
    close_tag(lexer, mark > lexer->at ? mark[-1] : ' ', mark);
}

static const char *after_opening(const char *tag) {
    return tag + (tag[2] == '-' || tag[2] == '+' ? 3 : 2);
}

// Adds the text before `tag`, less the white space that the tag takes, and moves to the tag.
static void read_text(Lexer *lexer, const char *tag) {
    const char *start = lexer->at, *end = tag;
    const char *stripped = start + python_strip_end(start, (size_t)(tag - start));
    if (*tag && tag[2] == '-') {
        end = stripped;
    } else if (*tag && tag[1] != '{' && tag[2] != '+') {
        while (end > stripped && end[-1] != '\n')
            end--;
        if (end > lexer->source && end[-1] != '\n')
            end = tag;
    }
    if (end > start)
        add(lexer, LEXEME_TEXT, string_value(start, (size_t)(end - start)));
    lexer->at = tag;
    count_lines(lexer);
}

// The closing mark of a tag that holds only `word`, or NULL.
static const char *mark_after_word(const Lexer *lexer, const char *tag, const char *word) {
    const char *at = after_space(lexer, after_opening(tag));
    if (tag[1] != '%' || strncmp(at, word, strlen(word)) != 0)
        return NULL;
    at = after_space(lexer, at + strlen(word));
    at += *at == '-' || *at == '+';
    return at[0] == '%' && at[1] == '}' ? at : NULL;
}

// trim_blocks spares the line break after {% raw %}.
static void read_raw(Lexer *lexer, const char *mark) {
    close_tag(lexer, mark[-1] == '-' ? '-' : '+', mark);
    const char *tag = lexer->at;
    while ((tag = strstr(tag, "{%")) && !(mark = mark_after_word(lexer, tag, "endraw")))
        tag++;
    if (!tag)
        workspace_fail(lexer->workspace, "{%% raw %%} does not end");
    read_text(lexer, tag);
    close_tag(lexer, mark[-1], mark);
}

static void read_tag(Lexer *lexer) {
    const char *tag = lexer->at, *raw = mark_after_word(lexer, tag, "raw");
    lexer->at = after_opening(tag);
    if (raw) {
        read_raw(lexer, raw);
    } else if (tag[1] == '#') {
        skip_comment(lexer);
    } else {
        add(lexer, LEXEME_SIGN, string_value(tag, 2));
        read_code(lexer, tag[1] == '{' ? '}' : '%');
    }
}

static const char *find_tag(const char *at) {
    while (*(at = strchrnul(at, '{')) && at[1] != '{' && at[1] != '%' && at[1] != '#')
        at++;
    return at;
}

// Jinja reads every line break as \n, and drops a final one.
static const char *with_plain_line_breaks(Workspace *workspace, const char *source) {
    char *copy = workspace_allocate(workspace, strlen(source) + 1, 1), *end = copy;
    for (; *source; source++)
        if (source[0] != '\r' || source[1] != '\n')
            *end++ = *source == '\r' ? '\n' : *source;
    if (end > copy && end[-1] == '\n')
        end[-1] = '\0';
    return copy;
}

const Lexeme *lex_template(Workspace *workspace, const char *source) {
    Lexeme head = {0};
    source = with_plain_line_breaks(workspace, source);
    Lexer lexer = {workspace, source, source, source + strlen(source), source, &head};
    workspace->line = 1;
    for (read_text(&lexer, find_tag(lexer.at)); *lexer.at; read_text(&lexer, find_tag(lexer.at)))
        read_tag(&lexer);
    add(&lexer, LEXEME_END, STRING(""));
    return head.next;
}
