// From the two documents to a tokenizer's tables.
#include <stdlib.h>
#include <string.h>

#include "runtime/text/tokenizer/internal.h"
#include "runtime/text/tokenizer/model_file.h"
#include "runtime/text/tokenizer/tokenizer.h"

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

static bool finish_model(Tokenizer *tokenizer, Error *error) {
    WordModel *model = &tokenizer->model;
    const cJSON *options = json_get(tokenizer->document, "model");
    if (model->kind == WORD_MODEL_BPE)
        return bpe_finish(&model->bpe, options, tokenizer->pipeline.byte_level, error);
    if (tokenizer->pipeline.byte_level)
        return fail(error, ERROR_BAD_MODEL, "WordPiece after ByteLevel is not implemented");
    return wordpiece_read(&model->wordpiece, &model->vocabulary, options, error);
}

// This comes last, since the two tokens may be added ones.
static bool frame_by_class(Tokenizer *tokenizer, const TokenizerClass *class, Error *error) {
    int32_t cls = tokenizer_special_id(tokenizer, "cls_token"), sep = tokenizer_special_id(tokenizer, "sep_token");
    if (cls < 0 || sep < 0)
        return fail(error, ERROR_BAD_MODEL, "a %s needs a cls_token and a sep_token in tokenizer_config.json",
                    class->name);
    if (!tokenizer_class_set_framing(class, tokenizer->config, cls, sep, tokenizer->document))
        return fail_memory(error);
    tokenizer->pipeline.framing = framing_plain();
    return framing_read(&tokenizer->pipeline.framing, json_get(tokenizer->document, "post_processor"), error);
}

static bool build(Tokenizer *tokenizer, const char *text, size_t length, const TokenizerClass *class, Error *error) {
    cJSON *config = tokenizer->config;
    if (!config)
        return fail_memory(error);
    if (json_bool(config, "split_special_tokens", false))
        return fail(error, ERROR_BAD_MODEL, "split_special_tokens in tokenizer_config.json is not implemented");
    if (!(tokenizer->document = model_file_parse(text, length, &tokenizer->model, error)))
        return false;
    if (class && class->model != tokenizer->model.kind)
        class = NULL;
    if (class && !(tokenizer_class_complete_config(class, config) &&
                   tokenizer_class_set_steps(class, config, tokenizer->document)))
        return fail_memory(error);
    return pipeline_read(&tokenizer->pipeline, tokenizer->document, error) && finish_model(tokenizer, error) &&
           tokenizer_read_added_tokens(tokenizer, error) &&
           (!class || !class->post_processor || frame_by_class(tokenizer, class, error)) &&
           check_framing(tokenizer, error) && read_input_settings(tokenizer, error) &&
           make_documents_general(tokenizer, error);
}

Tokenizer *tokenizer_parse(const char *text, size_t length, cJSON *config, const TokenizerClass *class, Error *error) {
    Tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
    if (!tokenizer) {
        cJSON_Delete(config);
        fail_memory(error);
        return NULL;
    }
    tokenizer->config = config ? config : cJSON_CreateObject();
    if (build(tokenizer, text, length, class, error))
        return tokenizer;
    tokenizer_free(tokenizer);
    return NULL;
}

bool tokenizer_omit_token_types(Tokenizer *tokenizer, Error *error) {
    tokenizer->gives_token_types = false;
    return override_old_defaults(tokenizer) || fail_memory(error);
}
