#include "runtime/text/tokenizer/older_files.h"

#include <stdio.h>
#include <string.h>

#include "runtime/common/base/files.h"
#include "runtime/common/base/json_view.h"
#include "runtime/common/base/utf8.h"

#define END_OF_TEXT "<|endoftext|>"

typedef struct {
    const char *name;           // with Fast or without
    const char *model_types[3]; // whose tokenizer it is by default
    const char *normalizer;     // as JSON
    const char *split;          // a pattern, or NULL to leave it to ByteLevel
    const char *roles[3];       // that are END_OF_TEXT by default
} TokenizerClass;

static const TokenizerClass CLASSES[] = {
    {"GPT2Tokenizer", {"gpt2"}, "null", NULL, {"bos_token", "eos_token", "unk_token"}},
    {"Qwen2Tokenizer",
     {"qwen2", "qwen3"},
     "{\"type\": \"NFC\"}",
     "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}| "
     "?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+",
     {"eos_token", "unk_token", "pad_token"}},
};

// Gives NULL if there is no such file.
static bool read_json(const char *folder, const char *name, cJSON **json, Error *error) {
    Path path;
    bool exists;
    *json = NULL;
    return path_format(&path, error, "%s/%s", folder, name) && file_exists(path.text, &exists, error) &&
           (!exists || (*json = json_read_file(path.text, ERROR_BAD_MODEL, error)));
}

static bool is_class(const TokenizerClass *class, const char *name, const char *model_type) {
    size_t length = strlen(class->name);
    if (name)
        return strncmp(name, class->name, length) == 0 && (!name[length] || strcmp(name + length, "Fast") == 0);
    for (const char *const *type = class->model_types; *type; type++)
        if (strcmp(*type, model_type) == 0)
            return true;
    return false;
}

static const TokenizerClass *find_class(const char *folder, const cJSON *config, Error *error) {
    cJSON *model;
    if (!read_json(folder, "config.json", &model, error))
        return NULL;
    const char *name = json_string(config, "tokenizer_class", json_string(model, "tokenizer_class", NULL));
    const TokenizerClass *found = NULL;
    for (size_t i = 0; i < COUNT_OF(CLASSES); i++)
        found = is_class(&CLASSES[i], name, json_string(model, "model_type", "")) ? &CLASSES[i] : found;
    if (!found)
        error_set(error, ERROR_BAD_MODEL,
                  "vocab.json and merges.txt are read only for %s and %s, and this tokenizer_class is %.80s; "
                  "AutoTokenizer.from_pretrained(MODEL).save_pretrained(FOLDER) makes a tokenizer.json",
                  CLASSES[0].name, CLASSES[1].name, name ? name : "not given");
    cJSON_Delete(model);
    return found;
}

// The config

static bool is_named_special(const cJSON *config, const char *content) {
    for (const cJSON *entry = config->child; entry; entry = entry->next) {
        const char *named = cJSON_IsString(entry) ? entry->valuestring : json_string(entry, "content", "");
        if (strstr(entry->string, "_token") && (strcmp(named, content) == 0 || json_has_string(entry, content)))
            return true;
    }
    return false;
}

static bool list_added_tokens(const cJSON *added, cJSON *config, Error *error) {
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

// A role that is null stays so.
static bool complete_config(const char *folder, const TokenizerClass *class, cJSON *config, Error *error) {
    for (size_t i = 0; i < COUNT_OF(class->roles); i++)
        if (!cJSON_HasObjectItem(config, class->roles[i]) &&
            !cJSON_AddStringToObject(config, class->roles[i], END_OF_TEXT))
            return fail_memory(error);
    cJSON *added = NULL;
    bool completed =
        (json_get(config, "added_tokens_decoder") || read_json(folder, "added_tokens.json", &added, error)) &&
        (!added || list_added_tokens(added, config, error));
    cJSON_Delete(added);
    return completed;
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

static void print_byte_level(bool adds_space, bool splits, Buffer *document) {
    buffer_printf(document,
                  "{\"type\": \"ByteLevel\", \"add_prefix_space\": %s, \"trim_offsets\": true, \"use_regex\": %s}",
                  adds_space ? "true" : "false", splits ? "true" : "false");
}

static void print_pipeline(const TokenizerClass *class, const cJSON *config, Buffer *document) {
    buffer_printf(document, "\"normalizer\": %s, \"decoder\": ", class->normalizer);
    print_byte_level(true, true, document);
    buffer_append_text(document, ", \"pre_tokenizer\": ");
    if (class->split) {
        buffer_append_text(document, "{\"type\": \"Sequence\", \"pretokenizers\": [{\"type\": \"Split\", \"behavior\": "
                                     "\"Isolated\", \"invert\": false, \"pattern\": {\"Regex\": ");
        json_print_string(document, class->split, strlen(class->split));
        buffer_append_text(document, "}}, ");
    }
    print_byte_level(json_bool(config, "add_prefix_space", false), !class->split, document);
    buffer_append_text(document, class->split ? "]}" : "");
}

bool older_files_convert(const char *folder, cJSON *config, Buffer *document, Error *error) {
    const TokenizerClass *class = find_class(folder, config, error);
    if (!class || !complete_config(folder, class, config, error))
        return false;
    if (json_bool(config, "add_bos_token", false) || json_bool(config, "add_eos_token", false))
        return fail(error, ERROR_BAD_MODEL,
                    "add_bos_token and add_eos_token are not implemented for vocab.json and merges.txt; "
                    "AutoTokenizer.from_pretrained(MODEL).save_pretrained(FOLDER) makes a tokenizer.json");
    buffer_append_text(document, "{\"version\": \"1.0\", \"post_processor\": null, ");
    print_pipeline(class, config, document);
    buffer_append_text(document, ", \"model\": {\"type\": \"BPE\", \"vocab\": ");
    if (!print_file(folder, "vocab.json", print_vocabulary, document, error))
        return false;
    buffer_append_text(document, ", \"merges\": ");
    if (!print_file(folder, "merges.txt", print_merges, document, error))
        return false;
    buffer_append_text(document, "}}");
    return !document->failed || fail_memory(error);
}
