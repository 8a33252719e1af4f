// Loading and saving.
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/files.h"
#include "runtime/common/base/utf8.h"
#include "runtime/text/tokenizer/internal.h"
#include "runtime/text/tokenizer/older_files.h"
#include "runtime/text/tokenizer/tokenizer.h"
#include "runtime/text/unicode.h"

static bool find_file(const char *folder, const char *name, Path *path, bool *found, Error *error) {
    PathKind kind;
    if (!path_format(path, error, "%s/%s", folder, name) || !path_inspect(path->text, &kind, error))
        return false;
    *found = kind != PATH_ABSENT;
    return true;
}

// `json` is NULL if there is no such file.
static bool read_optional_json(const char *folder, const char *name, Path *path, cJSON **json, Error *error) {
    bool found;
    *json = NULL;
    return find_file(folder, name, path, &found, error) &&
           (!found || (*json = json_read_file(path->text, ERROR_BAD_MODEL, error)));
}

// Copies the members of a JSON file, if it exists, over those of `config`.
static bool overlay_file(cJSON *config, const char *folder, const char *name, Error *error) {
    Path path;
    cJSON *file;
    if (!read_optional_json(folder, name, &path, &file, error))
        return false;
    bool ok = true;
    for (const cJSON *member = file ? file->child : NULL; ok && member; member = member->next)
        ok = json_set(config, member->string, cJSON_Duplicate(member, true)) || fail_memory(error);
    cJSON_Delete(file);
    return ok;
}

// `text` stays empty if there is no such file.
static bool read_template(const char *folder, const char *name, Buffer *text, Error *error) {
    Path path;
    MappedFile file = {0};
    bool found;
    if (!find_file(folder, name, &path, &found, error) ||
        (found && !file_map(path.text, ERROR_BAD_MODEL, &file, error)))
        return false;
    if (found)
        buffer_append(text, file.data, file.size);
    file_unmap(&file);
    if (text->failed)
        return fail_memory(error);
    return utf8_valid_prefix(text->data, strlen(buffer_text(text))) == text->length ||
           fail(error, ERROR_BAD_MODEL, "%s is not UTF-8 text", path.text);
}

static bool list_template(cJSON *list, const char *name, const Buffer *text) {
    cJSON *entry = cJSON_CreateObject();
    return cJSON_AddItemToArray(list, entry) && cJSON_AddStringToObject(entry, "name", name) &&
           cJSON_AddStringToObject(entry, "template", text->data);
}

static bool set_templates(cJSON *config, const Buffer *usual, const Buffer *for_tools) {
    cJSON *value = for_tools->data ? cJSON_CreateArray() : cJSON_CreateString(usual->data);
    return json_set(config, "chat_template", value) &&
           (!for_tools->data ||
            (list_template(value, "default", usual) && list_template(value, "tool_use", for_tools)));
}

static bool overlay_chat_template(cJSON *config, const char *folder, Error *error) {
    Buffer usual = {0}, for_tools = {0};
    bool ok = read_template(folder, TOKENIZER_TEMPLATE_FILE, &usual, error) &&
              (!usual.data || (read_template(folder, TOKENIZER_TOOL_TEMPLATE_FILE, &for_tools, error) &&
                               (set_templates(config, &usual, &for_tools) || fail_memory(error))));
    buffer_free(&usual);
    buffer_free(&for_tools);
    return ok;
}

static bool adopt_processor_template(cJSON *config, const char *folder, Error *error) {
    Path path;
    cJSON *file;
    if (!read_optional_json(folder, TOKENIZER_PROCESSOR_TEMPLATE_FILE, &path, &file, error))
        return false;
    if (!file)
        return true;
    const char *text = json_string(file, "chat_template", NULL);
    bool ok = text ? json_set(config, "chat_template", cJSON_CreateString(text)) || fail_memory(error)
                   : fail(error, ERROR_BAD_MODEL, "%s must have a string named chat_template", path.text);
    cJSON_Delete(file);
    return ok;
}

// As in Transformers, a config that lists its added tokens supersedes special_tokens_map.json.
static cJSON *read_config(const char *folder, Error *error) {
    cJSON *config = cJSON_CreateObject();
    if ((config || fail_memory(error)) && overlay_file(config, folder, "tokenizer_config.json", error) &&
        (json_get(config, "added_tokens_decoder") || overlay_file(config, folder, "special_tokens_map.json", error)) &&
        overlay_chat_template(config, folder, error) &&
        (json_get(config, "chat_template") || adopt_processor_template(config, folder, error)))
        return config;
    cJSON_Delete(config);
    return NULL;
}

#define HOW_TO_CONVERT "AutoTokenizer.from_pretrained(MODEL).save_pretrained(FOLDER) makes a tokenizer.json"

// `class` is NULL for one that Lockstep does not know, which is an error if it is `needed` to read older files.
static bool find_class(const char *folder, const cJSON *config, bool needed, const TokenizerClass **class,
                       Error *error) {
    cJSON *model_config = NULL;
    if (!json_string(config, "tokenizer_class", NULL) &&
        !read_optional_json(folder, "config.json", &(Path){0}, &model_config, error))
        return false;
    const char *name;
    *class = tokenizer_class_find(config, model_config, &name);
    bool ok =
        *class || !needed ||
        fail(error, ERROR_BAD_MODEL,
             "without a tokenizer.json, only the tokenizers of BERT, DistilBERT, RoBERTa, GPT-2 and Qwen2 are read, "
             "and this tokenizer_class is %.80s; " HOW_TO_CONVERT,
             name ? name : "not given");
    cJSON_Delete(model_config);
    return ok;
}

static bool complete_older_config(const char *folder, const TokenizerClass *class, cJSON *config, Error *error) {
    if (!class->post_processor &&
        (json_bool(config, "add_bos_token", false) || json_bool(config, "add_eos_token", false)))
        return fail(
            error, ERROR_BAD_MODEL,
            "add_bos_token and add_eos_token are not implemented for vocab.json and merges.txt; " HOW_TO_CONVERT);
    cJSON *added = NULL;
    bool completed = (tokenizer_class_complete_config(class, config) || fail_memory(error)) &&
                     (json_get(config, "added_tokens_decoder") ||
                      read_optional_json(folder, "added_tokens.json", &(Path){0}, &added, error)) &&
                     (!added || older_files_list_added_tokens(added, config, error));
    cJSON_Delete(added);
    return completed;
}

static Tokenizer *load_older(const char *folder, Error *error) {
    Path path;
    bool found;
    if (!find_file(folder, "merges.txt", &path, &found, error) ||
        (!found && !find_file(folder, "vocab.txt", &path, &found, error)))
        return NULL;
    if (!found) {
        error_set(error, ERROR_BAD_MODEL,
                  "%s has no tokenizer.json; Transformers' AutoTokenizer writes one with save_pretrained", folder);
        return NULL;
    }
    Buffer document = {0};
    Tokenizer *tokenizer = NULL;
    const TokenizerClass *class;
    cJSON *config = read_config(folder, error);
    if (!config || !find_class(folder, config, true, &class, error) ||
        !complete_older_config(folder, class, config, error) ||
        !older_files_convert(folder, class->model, &document, error))
        cJSON_Delete(config);
    else if (!(tokenizer = tokenizer_parse(document.data, document.length, config, class, error)))
        error_wrap(error, ERROR_BAD_MODEL, "%s of %s",
                   class->model == WORD_MODEL_BPE ? "vocab.json and merges.txt" : "vocab.txt", folder);
    buffer_free(&document);
    return tokenizer;
}

Tokenizer *tokenizer_load(const char *folder, Error *error) {
    Path path;
    MappedFile file;
    bool found;
    if (!find_file(folder, "tokenizer.json", &path, &found, error))
        return NULL;
    if (!found)
        return load_older(folder, error);
    if (!file_map(path.text, ERROR_BAD_MODEL, &file, error))
        return NULL;
    Tokenizer *tokenizer = NULL;
    const TokenizerClass *class;
    cJSON *config = read_config(folder, error);
    if (!config || !find_class(folder, config, false, &class, error))
        cJSON_Delete(config);
    else if (!(tokenizer =
                   tokenizer_parse(file.data, file.size, config, class && class->post_processor ? class : NULL, error)))
        error_wrap(error, ERROR_BAD_MODEL, "%s", path.text);
    file_unmap(&file);
    return tokenizer;
}

#define BYTE_LEVEL                                                                                                     \
    "{\"type\": \"ByteLevel\", \"add_prefix_space\": false, \"trim_offsets\": false, \"use_regex\": false}"

Tokenizer *tokenizer_bytes(Error *error) {
    static const char config_text[] = "{\"eos_token\": \"<|endoftext|>\", \"clean_up_tokenization_spaces\": false}";
    Buffer text = {0};
    buffer_append_text(&text, "{\"version\": \"1.0\", \"normalizer\": null, \"pre_tokenizer\": " BYTE_LEVEL
                              ", \"post_processor\": null, \"decoder\": " BYTE_LEVEL
                              ", \"model\": {\"type\": \"BPE\", \"merges\": [], \"vocab\": {");
    for (int byte = 0; byte < 256; byte++)
        buffer_printf(&text, "\"\\u%04x\": %d%s", byte_level_character((unsigned char)byte), byte,
                      byte < 255 ? ", " : "}}}");
    Tokenizer *tokenizer = NULL;
    cJSON *config = text.failed ? NULL : cJSON_Parse(config_text);
    if (config)
        tokenizer = tokenizer_parse(text.data, text.length, config, NULL, error);
    else
        fail_memory(error);
    buffer_free(&text);
    return tokenizer;
}

bool tokenizer_save(const Tokenizer *tokenizer, const char *folder, Error *error) {
    Path path;
    if (!folder_create(folder, error) || !path_format(&path, error, "%s/tokenizer.json", folder) ||
        !json_write_file(path.text, tokenizer->document, error) ||
        !path_format(&path, error, "%s/tokenizer_config.json", folder) ||
        !json_write_file(path.text, tokenizer->config, error))
        return false;
    const char *chat_template = json_string(tokenizer->config, "chat_template", NULL);
    return !chat_template || (path_format(&path, error, "%s/" TOKENIZER_TEMPLATE_FILE, folder) &&
                              file_replace(path.text, chat_template, strlen(chat_template), error));
}

bool tokenizer_load_any(const char *folder, Tokenizer **tokenizer, Error *error) {
    Path path;
    bool found;
    *tokenizer = NULL;
    return find_file(folder, "tokenizer.json", &path, &found, error) &&
           (!found || (*tokenizer = tokenizer_load(folder, error)));
}

bool tokenizer_export(const char *from, const char *to, Error *error) {
    Tokenizer *tokenizer;
    bool saved = tokenizer_load_any(from, &tokenizer, error) && (!tokenizer || tokenizer_save(tokenizer, to, error));
    tokenizer_free(tokenizer);
    return saved;
}
