// Loading and saving.
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/files.h"
#include "runtime/common/base/utf8.h"
#include "runtime/text/tokenizer/bpe_file.h"
#include "runtime/text/tokenizer/internal.h"
#include "runtime/text/tokenizer/older_files.h"
#include "runtime/text/tokenizer/tokenizer.h"
#include "runtime/text/unicode.h"

// -1 if every id is a token's.
static int32_t find_unknown_id(const Tokenizer *tokenizer, const TokenFrame *frame) {
    for (size_t i = 0; i < frame->count; i++)
        if (frame->ids[i] >= 0 && !tokenizer_text(tokenizer, frame->ids[i]).bytes)
            return frame->ids[i];
    return -1;
}

static bool check_framing(Tokenizer *tokenizer, Error *error) {
    Framing *framing = &tokenizer->pipeline.framing;
    if (find_unknown_id(tokenizer, &framing->pair) >= 0)
        framing->pair.count = 0;
    int32_t id = find_unknown_id(tokenizer, &framing->single);
    return id < 0 || fail(error, ERROR_BAD_MODEL, "the post_processor adds the id %d, which no token has", id);
}

// The export has no `truncation` to tell the side, so its config must.
static bool read_input_settings(Tokenizer *tokenizer, Error *error) {
    const char *direction = json_string(json_get(tokenizer->document, "truncation"), "direction", "right");
    tokenizer->truncates_left = strcasecmp(json_string(tokenizer->config, "truncation_side", direction), "left") == 0;
    // Some decoders' tokenizers list token types too, for no model to read.
    tokenizer->gives_token_types =
        json_has_string(json_get(tokenizer->config, "model_input_names"), "token_type_ids") &&
        tokenizer_special_id(tokenizer, "cls_token") >= 0;
    return !tokenizer->truncates_left || json_set(tokenizer->config, "truncation_side", cJSON_CreateString("left")) ||
           fail_memory(error);
}

// Left unsaid, Transformers 4 would add token_type_ids, which GPT-2 embeds and the other decoders refuse. It would also
// turn off the prefix space of a pre-tokenizer that stands alone.
static bool override_old_defaults(Tokenizer *tokenizer) {
    static const char *const inputs[] = {"input_ids", "attention_mask", "token_type_ids"};
    int input_count = tokenizer->gives_token_types ? 3 : 2;
    bool prefix_space = json_bool(json_get(tokenizer->document, "pre_tokenizer"), "add_prefix_space", false);
    return json_set(tokenizer->config, "model_input_names", cJSON_CreateStringArray(inputs, input_count)) &&
           (!prefix_space || json_set(tokenizer->config, "add_prefix_space", cJSON_CreateTrue()));
}

// Transformers' classes for single models rebuild the pipeline by their own rules and these settings. Its general
// class takes tokenizer.json as it is, and so encodes as the model was trained.
static bool make_documents_general(Tokenizer *tokenizer, Error *error) {
    static const char *const superseded[] = {"added_tokens_decoder", "add_bos_token", "add_eos_token",
                                             "add_prefix_space",     "auto_map",      "legacy",
                                             "tokenizer_file",       "vocab_size",    "fast_tokenizer_files"};
    for (size_t i = 0; i < COUNT_OF(superseded); i++)
        cJSON_DeleteItemFromObjectCaseSensitive(tokenizer->config, superseded[i]);
    return (json_set(tokenizer->config, "tokenizer_class", cJSON_CreateString("PreTrainedTokenizerFast")) &&
            json_set(tokenizer->document, "truncation", cJSON_CreateNull()) &&
            json_set(tokenizer->document, "padding", cJSON_CreateNull()) && override_old_defaults(tokenizer)) ||
           fail_memory(error);
}

static bool build(Tokenizer *tokenizer, const char *text, size_t length, Error *error) {
    if (!tokenizer->config)
        return fail_memory(error);
    if (json_bool(tokenizer->config, "split_special_tokens", false))
        return fail(error, ERROR_BAD_MODEL, "split_special_tokens in tokenizer_config.json is not implemented");
    tokenizer->document = bpe_file_parse(text, length, &tokenizer->bpe, error);
    TextPipeline *pipeline = &tokenizer->pipeline;
    return tokenizer->document && pipeline_read(pipeline, tokenizer->document, error) &&
           bpe_finish(&tokenizer->bpe, json_get(tokenizer->document, "model"), pipeline->byte_level, error) &&
           tokenizer_read_added_tokens(tokenizer, error) && check_framing(tokenizer, error) &&
           read_input_settings(tokenizer, error) && make_documents_general(tokenizer, error);
}

Tokenizer *tokenizer_parse(const char *text, size_t length, cJSON *config, Error *error) {
    Tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
    if (!tokenizer) {
        cJSON_Delete(config);
        fail_memory(error);
        return NULL;
    }
    tokenizer->config = config ? config : cJSON_CreateObject();
    if (build(tokenizer, text, length, error))
        return tokenizer;
    tokenizer_free(tokenizer);
    return NULL;
}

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

static Tokenizer *load_older(const char *folder, Error *error) {
    Path path;
    bool found;
    if (!find_file(folder, "merges.txt", &path, &found, error))
        return NULL;
    if (!found) {
        error_set(error, ERROR_BAD_MODEL,
                  "%s has no tokenizer.json; Transformers' AutoTokenizer writes one with save_pretrained", folder);
        return NULL;
    }
    Buffer document = {0};
    Tokenizer *tokenizer = NULL;
    cJSON *config = read_config(folder, error);
    if (!config || !older_files_convert(folder, config, &document, error))
        cJSON_Delete(config);
    else if (!(tokenizer = tokenizer_parse(document.data, document.length, config, error)))
        error_wrap(error, ERROR_BAD_MODEL, "vocab.json and merges.txt of %s", folder);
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
    cJSON *config = read_config(folder, error);
    Tokenizer *tokenizer = config ? tokenizer_parse(file.data, file.size, config, error) : NULL;
    if (config && !tokenizer)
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
        tokenizer = tokenizer_parse(text.data, text.length, config, error);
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

bool tokenizer_export(const char *from, const char *to, Error *error) {
    Path path;
    bool found;
    if (!find_file(from, "tokenizer.json", &path, &found, error))
        return false;
    if (!found)
        return true;
    Tokenizer *tokenizer = tokenizer_load(from, error);
    bool saved = tokenizer && tokenizer_save(tokenizer, to, error);
    tokenizer_free(tokenizer);
    return saved;
}
