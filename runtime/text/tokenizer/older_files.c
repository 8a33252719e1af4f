#include "runtime/text/tokenizer/older_files.h"

#include <stdio.h>
#include <string.h>

#include "runtime/common/base/files.h"
#include "runtime/common/base/json_view.h"
#include "runtime/common/base/utf8.h"
#include "runtime/text/unicode.h"

// The config

static bool is_named_special(const cJSON *config, const char *content) {
    for (const cJSON *entry = config->child; entry; entry = entry->next) {
        const char *named = cJSON_IsString(entry) ? entry->valuestring : json_string(entry, "content", "");
        if (strstr(entry->string, "_token") && (strcmp(named, content) == 0 || json_has_string(entry, content)))
            return true;
    }
    return false;
}

bool older_files_list_added_tokens(const cJSON *added, cJSON *config, Error *error) {
    cJSON *list = cJSON_AddObjectToObject(config, "added_tokens_decoder");
    for (const cJSON *id = added->child; id; id = id->next) {
        if (!json_is_integer(id))
            return fail(error, ERROR_BAD_MODEL, "added_tokens.json gives no id for %.80s", id->string);
        char key[16];
        snprintf(key, sizeof key, "%d", id->valueint);
        cJSON *token = cJSON_AddObjectToObject(list, key);
        if (!cJSON_AddStringToObject(token, "content", id->string) ||
            !cJSON_AddBoolToObject(token, "special", is_named_special(config, id->string)))
            return fail_memory(error);
    }
    return true;
}

// The document

static bool print_vocabulary(const MappedFile *file, Buffer *document, Error *error) {
    JsonView vocabulary;
    if (!json_view(file->data, file->size, (JsonRules){.max_depth = 1}, &vocabulary, error))
        return false;
    buffer_append(document, vocabulary.start, (size_t)(vocabulary.end - vocabulary.start));
    return true;
}

static bool print_merges(const MappedFile *file, Buffer *document, Error *error) {
    static const char HEADING[] = "#version";
    if (utf8_valid_prefix(file->data, file->size) < file->size)
        return fail(error, ERROR_BAD_MODEL, "it is not UTF-8 text");
    const char *separator = "";
    buffer_append_text(document, "[");
    for (size_t at = 0; at < file->size;) {
        const char *line = file->data + at;
        size_t length = 0;
        while (at + length < file->size && line[length] != '\n' && line[length] != '\r')
            length++;
        at += length + 1;
        if (!length || (line == file->data && memmem(line, length, HEADING, strlen(HEADING))))
            continue;
        buffer_append_text(document, separator);
        json_print_string(document, line, length);
        separator = ",";
    }
    buffer_append_text(document, "]");
    return *separator || fail(error, ERROR_BAD_MODEL, "it lists no merges; fetch it again");
}

// A token on each line, without the white space at its end. Of two that are the same the later holds, so this reads
// backwards.
static bool read_lines(const char *text, size_t length, Vocabulary *vocabulary, Error *error) {
    length -= text[length - 1] == '\n';
    int64_t id = 0;
    for (size_t at = 0; at < length; at++)
        id += text[at] == '\n';
    for (; id >= 0; id--) {
        const char *newline = memrchr(text, '\n', length), *line = newline ? newline + 1 : text;
        size_t end = length - (size_t)(line - text);
        for (size_t at = end; at > 0 && unicode_is_space(unicode_previous(line, &at));)
            end = at;
        if (vocabulary_find(vocabulary, line, end) < 0 && !vocabulary_add(vocabulary, line, end, id, error))
            return false;
        length = newline ? (size_t)(newline - text) : 0;
    }
    return true;
}

static bool print_lines(const MappedFile *file, Buffer *document, Error *error) {
    static const char BYTE_ORDER_MARK[] = "\xef\xbb\xbf";
    size_t start = file->size >= 3 && memcmp(file->data, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0;
    if (utf8_valid_prefix(file->data, file->size) < file->size)
        return fail(error, ERROR_BAD_MODEL, "it is not UTF-8 text");
    if (file->size == start)
        return fail(error, ERROR_BAD_MODEL, "it lists no tokens; fetch it again");
    Vocabulary vocabulary = {0};
    bool ok = read_lines(file->data + start, file->size - start, &vocabulary, error);
    buffer_append_text(document, "{");
    for (int32_t id = 0; ok && id < vocabulary.size; id++) {
        TokenText token = vocabulary_text(&vocabulary, id);
        if (!token.bytes)
            continue;
        json_print_string(document, token.bytes, token.length);
        buffer_printf(document, ":%d%s", id, id + 1 < vocabulary.size ? "," : "}");
    }
    vocabulary_free(&vocabulary);
    return ok;
}

static bool print_file(const char *folder, const char *name, bool (*print)(const MappedFile *, Buffer *, Error *),
                       Buffer *document, Error *error) {
    Path path;
    MappedFile file;
    if (!path_format(&path, error, "%s/%s", folder, name) || !file_map(path.text, ERROR_BAD_MODEL, &file, error))
        return false;
    bool printed = print(&file, document, error) || fail_within(error, ERROR_BAD_MODEL, "%s", path.text);
    file_unmap(&file);
    return printed;
}

bool older_files_convert(const char *folder, WordModelKind kind, Buffer *document, Error *error) {
    bool is_bpe = kind == WORD_MODEL_BPE;
    buffer_printf(document,
                  "{\"version\": \"1.0\", \"post_processor\": null, \"model\": {\"type\": \"%s\", \"vocab\": ",
                  is_bpe ? "BPE" : "WordPiece");
    if (!print_file(folder, is_bpe ? "vocab.json" : "vocab.txt", is_bpe ? print_vocabulary : print_lines, document,
                    error))
        return false;
    buffer_append_text(document, is_bpe ? ", \"merges\": " : "");
    if (is_bpe && !print_file(folder, "merges.txt", print_merges, document, error))
        return false;
    buffer_append_text(document, "}}");
    return !document->failed || fail_memory(error);
}
