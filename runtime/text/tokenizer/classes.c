#include "runtime/text/tokenizer/classes.h"

#include <string.h>

#define END_OF_TEXT "\"<|endoftext|>\""
#define BERT_TOKENS                                                                                                    \
    "\"unk_token\": \"[UNK]\", \"sep_token\": \"[SEP]\", \"pad_token\": \"[PAD]\", \"cls_token\": \"[CLS]\", "         \
    "\"mask_token\": \"[MASK]\""

static const TokenizerClass CLASSES[] = {
    {.name = "GPT2Tokenizer",
     .model_types = {"gpt2"},
     .defaults = "{\"bos_token\": " END_OF_TEXT ", \"eos_token\": " END_OF_TEXT ", \"unk_token\": " END_OF_TEXT "}"},
    {.name = "Qwen2Tokenizer",
     .model_types = {"qwen2", "qwen3"},
     .defaults = "{\"eos_token\": " END_OF_TEXT ", \"unk_token\": " END_OF_TEXT ", \"pad_token\": " END_OF_TEXT "}",
     .nfc = true,
     .split = "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}| "
              "?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"},
    {.name = "RobertaTokenizer",
     .model_types = {"roberta"},
     .defaults = "{\"bos_token\": \"<s>\", \"eos_token\": \"</s>\", \"unk_token\": \"<unk>\", \"sep_token\": \"</s>\", "
                 "\"pad_token\": \"<pad>\", \"cls_token\": \"<s>\", \"mask_token\": \"<mask>\"}",
     .post_processor = "RobertaProcessing"},
    {.name = "BertTokenizer",
     .model_types = {"bert", "distilbert"},
     .model = WORD_MODEL_WORDPIECE,
     .defaults = "{" BERT_TOKENS ", \"model_input_names\": [\"input_ids\", \"token_type_ids\", \"attention_mask\"]}",
     .post_processor = "BertProcessing"},
    {.name = "DistilBertTokenizer",
     .model = WORD_MODEL_WORDPIECE,
     .defaults = "{" BERT_TOKENS "}",
     .post_processor = "BertProcessing"},
};

static bool is_class(const TokenizerClass *class, const char *name, const char *model_type) {
    size_t length = strlen(class->name);
    if (name)
        return strncmp(name, class->name, length) == 0 && (!name[length] || strcmp(name + length, "Fast") == 0);
    for (const char *const *type = class->model_types; *type; type++)
        if (strcmp(*type, model_type) == 0)
            return true;
    return false;
}

const TokenizerClass *tokenizer_class_find(const cJSON *config, const cJSON *model_config, const char **name) {
    *name = json_string(config, "tokenizer_class", json_string(model_config, "tokenizer_class", NULL));
    for (size_t i = 0; i < COUNT_OF(CLASSES); i++)
        if (is_class(&CLASSES[i], *name, json_string(model_config, "model_type", "")))
            return &CLASSES[i];
    return NULL;
}

bool tokenizer_class_complete_config(const TokenizerClass *class, cJSON *config) {
    cJSON *defaults = cJSON_Parse(class->defaults);
    bool ok = defaults != NULL;
    for (const cJSON *member = ok ? defaults->child : NULL; ok && member; member = member->next)
        ok = cJSON_HasObjectItem(config, member->string) ||
             json_set(config, member->string, cJSON_Duplicate(member, true));
    cJSON_Delete(defaults);
    return ok;
}

// Each of these gives NULL for lack of memory.

static cJSON *if_complete(cJSON *part, bool complete) {
    if (complete)
        return part;
    cJSON_Delete(part);
    return NULL;
}

static cJSON *new_part(const char *type) {
    cJSON *part = cJSON_CreateObject();
    return if_complete(part, cJSON_AddStringToObject(part, "type", type));
}

static cJSON *new_byte_level(bool adds_space, bool splits) {
    cJSON *part = new_part("ByteLevel");
    return if_complete(part, cJSON_AddBoolToObject(part, "add_prefix_space", adds_space) &&
                                 cJSON_AddTrueToObject(part, "trim_offsets") &&
                                 cJSON_AddBoolToObject(part, "use_regex", splits));
}

static cJSON *new_split_before_bytes(const char *pattern, bool adds_space) {
    cJSON *part = new_part("Sequence"), *steps = cJSON_AddArrayToObject(part, "pretokenizers");
    cJSON *split = steps ? new_part("Split") : NULL;
    return if_complete(part, cJSON_AddItemToArray(steps, split) &&
                                 cJSON_AddStringToObject(split, "behavior", "Isolated") &&
                                 cJSON_AddFalseToObject(split, "invert") &&
                                 cJSON_AddStringToObject(cJSON_AddObjectToObject(split, "pattern"), "Regex", pattern) &&
                                 cJSON_AddItemToArray(steps, new_byte_level(adds_space, false)));
}

static cJSON *new_bert_normalizer(const cJSON *config) {
    bool lowers = json_bool(config, "do_lower_case", true);
    cJSON *part = new_part("BertNormalizer");
    return if_complete(
        part,
        cJSON_AddTrueToObject(part, "clean_text") &&
            cJSON_AddBoolToObject(part, "handle_chinese_chars", json_bool(config, "tokenize_chinese_chars", true)) &&
            cJSON_AddBoolToObject(part, "strip_accents", json_bool(config, "strip_accents", lowers)) &&
            cJSON_AddBoolToObject(part, "lowercase", lowers));
}

static bool set_wordpiece_steps(const cJSON *config, cJSON *document) {
    const cJSON *unknown = json_get(config, "unk_token");
    const char *unknown_text = cJSON_IsString(unknown) ? unknown->valuestring : json_string(unknown, "content", "");
    cJSON *model = cJSON_GetObjectItemCaseSensitive(document, "model");
    return json_set(document, "normalizer", new_bert_normalizer(config)) &&
           json_set(document, "pre_tokenizer", new_part("BertPreTokenizer")) &&
           json_set(document, "decoder",
                    cJSON_Parse("{\"type\": \"WordPiece\", \"prefix\": \"##\", \"cleanup\": true}")) &&
           json_set(model, "unk_token", cJSON_CreateString(unknown_text)) &&
           json_set(model, "continuing_subword_prefix", cJSON_CreateString("##")) &&
           json_set(model, "max_input_chars_per_word", cJSON_CreateNumber(100));
}

bool tokenizer_class_set_steps(const TokenizerClass *class, const cJSON *config, cJSON *document) {
    if (class->model == WORD_MODEL_WORDPIECE)
        return set_wordpiece_steps(config, document);
    bool adds_space = json_bool(config, "add_prefix_space", false);
    return json_set(document, "normalizer", class->nfc ? new_part("NFC") : cJSON_CreateNull()) &&
           json_set(document, "pre_tokenizer",
                    class->split ? new_split_before_bytes(class->split, adds_space)
                                 : new_byte_level(adds_space, true)) &&
           json_set(document, "decoder", new_byte_level(true, true));
}

static bool add_token_and_id(cJSON *part, const char *key, const char *token, int32_t id) {
    cJSON *both = cJSON_AddArrayToObject(part, key);
    return both && cJSON_AddItemToArray(both, cJSON_CreateString(token)) &&
           cJSON_AddItemToArray(both, cJSON_CreateNumber(id));
}

bool tokenizer_class_set_framing(const TokenizerClass *class, const cJSON *config, int32_t cls, int32_t sep,
                                 cJSON *document) {
    cJSON *part = new_part(class->post_processor);
    // The library tells RobertaProcessing from BertProcessing by its two flags.
    return json_set(document, "post_processor", part) &&
           add_token_and_id(part, "sep", json_string(config, "sep_token", ""), sep) &&
           add_token_and_id(part, "cls", json_string(config, "cls_token", ""), cls) &&
           (class->model == WORD_MODEL_WORDPIECE ||
            (cJSON_AddBoolToObject(part, "trim_offsets", json_bool(config, "trim_offsets", true)) &&
             cJSON_AddBoolToObject(part, "add_prefix_space", json_bool(config, "add_prefix_space", false))));
}
