#include "runtime/text/tokenizer/model_file.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/utf8.h"
#include "runtime/text/unicode.h"

// The text that is still to be read.
typedef struct {
    const char *at, *end;
} TextCursor;

static void skip_spaces(TextCursor *cursor) {
    while (cursor->at < cursor->end &&
           (*cursor->at == ' ' || *cursor->at == '\n' || *cursor->at == '\r' || *cursor->at == '\t'))
        cursor->at++;
}

static bool take(TextCursor *cursor, char wanted) {
    skip_spaces(cursor);
    if (cursor->at == cursor->end || *cursor->at != wanted)
        return false;
    cursor->at++;
    return true;
}

// The four digits of a \u escape, or -1.
static int32_t read_code_unit(TextCursor *cursor) {
    int32_t unit = 0;
    for (int i = 0; i < 4; i++, cursor->at++) {
        if (cursor->at == cursor->end || !isxdigit((unsigned char)*cursor->at))
            return -1;
        unit = unit << 4 | (*cursor->at <= '9' ? *cursor->at - '0' : (*cursor->at | 0x20) - 'a' + 10);
    }
    return unit;
}

// The character that the text after a backslash stands for, or -1.
static int32_t read_escape(TextCursor *cursor) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    if (cursor->at == cursor->end)
        return -1;
    char letter = *cursor->at++;
    const char *simple = memchr(letters, letter, sizeof letters - 1);
    if (simple)
        return meanings[simple - letters];
    int32_t high = letter == 'u' ? read_code_unit(cursor) : -1;
    if (high < 0xd800 || high > 0xdfff)
        return high;
    if (high > 0xdbff || cursor->end - cursor->at < 2 || memcmp(cursor->at, "\\u", 2) != 0)
        return -1;
    cursor->at += 2;
    int32_t low = read_code_unit(cursor);
    return low >= 0xdc00 && low <= 0xdfff ? 0x10000 + ((high - 0xd800) << 10 | (low - 0xdc00)) : -1;
}

// Appends a string's value to `out`, unless that is NULL.
static bool read_string(TextCursor *cursor, Buffer *out) {
    if (!take(cursor, '"'))
        return false;
    for (;;) {
        const char *plain = cursor->at;
        while (cursor->at < cursor->end && *cursor->at != '"' && *cursor->at != '\\' && *cursor->at != '\0')
            cursor->at++;
        if (out)
            buffer_append(out, plain, (size_t)(cursor->at - plain));
        if (cursor->at == cursor->end || *cursor->at == '\0')
            return false;
        if (*cursor->at++ == '"')
            return !out || !out->failed;
        int32_t character = read_escape(cursor);
        if (character < 0)
            return false;
        if (out)
            unicode_append(out, character);
    }
}

// Moves to the comma or bracket after a value, which it does not check.
static bool skip_value(TextCursor *cursor) {
    for (size_t depth = 0; cursor->at < cursor->end;) {
        char c = *cursor->at;
        if (c == '"') {
            if (!read_string(cursor, NULL))
                return false;
            continue;
        }
        if (depth == 0 && (c == ',' || c == ']' || c == '}'))
            return true;
        depth += (c == '[' || c == '{') - (c == ']' || c == '}');
        cursor->at++;
    }
    return false;
}

// Moves from the start of an object to the value of its member `name`.
static bool enter_member(TextCursor *cursor, const char *name) {
    if (!take(cursor, '{'))
        return false;
    Buffer key = {0};
    bool found = false;
    do {
        buffer_clear(&key);
        if (!read_string(cursor, &key) || !take(cursor, ':'))
            break;
        found = key.length == strlen(name) && strcmp(buffer_text(&key), name) == 0;
    } while (!found && skip_value(cursor) && take(cursor, ','));
    buffer_free(&key);
    skip_spaces(cursor);
    return found;
}

// Narrows `file` to the value of model.NAME.
static bool find_table(TextCursor file, const char *name, TextCursor *table) {
    if (!enter_member(&file, "model") || !enter_member(&file, name))
        return false;
    table->at = file.at;
    if (!skip_value(&file))
        return false;
    for (table->end = file.at; table->end > table->at && isspace((unsigned char)table->end[-1]);)
        table->end--;
    return true;
}

static bool read_vocabulary_entry(TextCursor *cursor, WordModel *model, Buffer *text, Error *error) {
    if (!read_string(cursor, text) || !take(cursor, ':'))
        return fail(error, ERROR_BAD_MODEL, "expected a token and its id");
    skip_spaces(cursor);
    const char *digits = cursor->at;
    int64_t id = 0;
    for (; cursor->at < cursor->end && isdigit((unsigned char)*cursor->at) && id < VOCABULARY_LIMIT; cursor->at++)
        id = 10 * id + (*cursor->at - '0');
    if (cursor->at == digits)
        return fail(error, ERROR_BAD_MODEL, "expected an id");
    return vocabulary_add(&model->vocabulary, buffer_text(text), text->length, id, error);
}

// Either ["left", "right"] or "left right".
static bool read_merge(TextCursor *cursor, WordModel *model, Buffer *text, Error *error) {
    size_t left_length;
    if (take(cursor, '[')) {
        bool has_left = read_string(cursor, text);
        left_length = text->length;
        if (!has_left || !take(cursor, ',') || !read_string(cursor, text) || !take(cursor, ']'))
            return fail(error, ERROR_BAD_MODEL, "expected a pair of tokens");
    } else {
        char *space = read_string(cursor, text) ? memchr(text->data, ' ', text->length) : NULL;
        if (!space)
            return fail(error, ERROR_BAD_MODEL, "expected a pair of tokens");
        left_length = (size_t)(space - text->data);
        memmove(space, space + 1, text->length-- - left_length);
    }
    return bpe_add_merge(&model->bpe, buffer_text(text), left_length, text->length, error);
}

typedef struct {
    const char *name;
    char open, close;
    bool (*read_entry)(TextCursor *cursor, WordModel *model, Buffer *text, Error *error);
    TextCursor text;
} ModelTable;

static bool read_table(const ModelTable *table, WordModel *model, Error *error) {
    TextCursor cursor = table->text;
    if (!take(&cursor, table->open))
        return fail(error, ERROR_BAD_MODEL, "model.%s must start with %c", table->name, table->open);
    Buffer text = {0};
    bool ok = true;
    size_t count = 0;
    for (; ok && !take(&cursor, table->close); count++) {
        buffer_clear(&text);
        ok = count == 0 || take(&cursor, ',') ? table->read_entry(&cursor, model, &text, error)
                                              : fail(error, ERROR_BAD_MODEL, "expected a comma");
    }
    if (text.failed)
        ok = fail_memory(error);
    buffer_free(&text);
    if (ok && cursor.at != cursor.end)
        return fail(error, ERROR_BAD_MODEL, "text after model.%s", table->name);
    return ok || fail_within(error, ERROR_BAD_MODEL, "entry %zu of model.%s", count, table->name);
}

// Parses the file with a 0 in place of each table. One that is missing is an empty stretch at the file's end.
static cJSON *parse_around(TextCursor file, TextCursor first, TextCursor second, Error *error) {
    if (second.at < first.at)
        return parse_around(file, second, first, error);
    Buffer rest = {0};
    buffer_append(&rest, file.at, (size_t)(first.at - file.at));
    buffer_append_text(&rest, "0");
    buffer_append(&rest, first.end, (size_t)(second.at - first.end));
    buffer_append_text(&rest, second.at < file.end ? "0" : "");
    buffer_append(&rest, second.end, (size_t)(file.end - second.end));
    cJSON *document = NULL;
    if (rest.failed)
        fail_memory(error);
    else
        document = json_parse(rest.data, rest.length, JSON_MAX_DEPTH, error);
    buffer_free(&rest);
    return document;
}

static bool keep_table_text(cJSON *document, const ModelTable *table, Error *error) {
    cJSON *member = cJSON_GetObjectItemCaseSensitive(cJSON_GetObjectItemCaseSensitive(document, "model"), table->name);
    if (!member)
        return fail(error, ERROR_BAD_MODEL, "the model has no %s", table->name);
    member->type = cJSON_Raw;
    member->valuestring = strndup(table->text.at, (size_t)(table->text.end - table->text.at));
    return member->valuestring || fail_memory(error);
}

// Old files do not give the model's type, and the library then goes by its members.
static const char *model_type(const cJSON *model, bool lists_pieces) {
    return json_string(model, "type",
                       json_get(model, "merges")                     ? "BPE"
                       : json_get(model, "max_input_chars_per_word") ? "WordPiece"
                       : lists_pieces                                ? "Unigram"
                                                                     : "without a type");
}

static bool read_kind(const cJSON *document, bool lists_pieces, WordModelKind *kind, Error *error) {
    const char *type = model_type(json_get(document, "model"), lists_pieces);
    *kind = strcmp(type, "WordPiece") == 0 ? WORD_MODEL_WORDPIECE : WORD_MODEL_BPE;
    return *kind == WORD_MODEL_WORDPIECE || strcmp(type, "BPE") == 0 ||
           fail(error, ERROR_BAD_MODEL, "the tokenizer model %s is not implemented; only BPE and WordPiece are", type);
}

// For a file whose vocabulary could not be found: the general parser can tell the line of a fault.
static void explain(const char *text, size_t length, Error *error) {
    cJSON *document = json_parse(text, length, JSON_MAX_DEPTH, error);
    if (document && (!json_get(document, "model") || read_kind(document, false, &(WordModelKind){0}, error)))
        error_set(error, ERROR_BAD_MODEL, "expected a model with a \"vocab\"");
    cJSON_Delete(document);
}

cJSON *model_file_parse(const char *text, size_t length, WordModel *model, Error *error) {
    TextCursor file = {text, text + length};
    ModelTable vocabulary = {.name = "vocab", .open = '{', .close = '}', .read_entry = read_vocabulary_entry};
    ModelTable merges = {.name = "merges", .open = '[', .close = ']', .read_entry = read_merge};
    if (utf8_valid_prefix(text, length) < length || !find_table(file, vocabulary.name, &vocabulary.text)) {
        explain(text, length, error);
        return NULL;
    }
    if (!find_table(file, merges.name, &merges.text))
        merges.text = (TextCursor){file.end, file.end};
    model->bpe.vocabulary = &model->vocabulary;
    cJSON *document = parse_around(file, vocabulary.text, merges.text, error);
    if (document && read_kind(document, *vocabulary.text.at == '[', &model->kind, error) &&
        keep_table_text(document, &vocabulary, error) && read_table(&vocabulary, model, error) &&
        (model->kind != WORD_MODEL_BPE ||
         (keep_table_text(document, &merges, error) && read_table(&merges, model, error))))
        return document;
    cJSON_Delete(document);
    return NULL;
}
