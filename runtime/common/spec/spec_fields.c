#include "runtime/common/spec/spec_fields.h"

#include <stdio.h>
#include <string.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/spec/nearest_field.h"
#include "runtime/common/spec/validation.h"

enum { DEFAULT_MAX_LENGTH = 2048, MAX_SAMPLE_PROMPTS = 32, MAX_METADATA_PAIRS = 64, MAX_METADATA_BYTES = 4096 };

// In the order of their enums.
const char *const SPEC_TASKS[] = {"causal_lm", "dpo", "classification", NULL};
static const char *const DEVICES[] = {"auto", "cpu", "cuda", NULL};
const char *const SPEC_SHARDINGS[] = {"auto", "optimizer", "full", NULL};

const char *const SPEC_CHAT_TEMPLATES[] = {"chatml",       "qwen2",        "qwen2.5",      "qwen3",  "smollm",
                                           "llama3",       "llama3.1",     "llama3.2",     "llama2", "mistral",
                                           "mistral-2023", "mistral-v0.3", "mistral-nemo", "zephyr", NULL};

static bool is_integer_within(const cJSON *value, double minimum, double maximum) {
    return json_is_integer(value) && value->valuedouble >= minimum && value->valuedouble <= maximum;
}

static bool check_name(const cJSON *value, const char *path, Error *error) {
    size_t length = strlen(value->valuestring);
    return length <= SPEC_MAX_NAME_BYTES ||
           fail_spec(error, path, "%s has %zu bytes, and the limit is %d", path, length, SPEC_MAX_NAME_BYTES);
}

static bool check_model(const cJSON *value, const char *path, Error *error) {
    return fields_is_text(value) || (cJSON_IsObject(json_get(value, "config")) && cJSON_GetArraySize(value) == 1) ||
           fields_expected(path, "a folder, a Hub id, a job's id or {\"config\": {...}}", value, error);
}

static bool check_workers(const cJSON *value, const char *path, Error *error) {
    if (json_is_integer(value) && value->valuedouble > SPEC_MAX_WORKERS)
        return fail_spec(error, path, "%s is %.0f, and the limit is %d", path, value->valuedouble, SPEC_MAX_WORKERS);
    char expected[64];
    snprintf(expected, sizeof expected, "\"auto\" or a whole number from 1 to %d", SPEC_MAX_WORKERS);
    return is_integer_within(value, 1, SPEC_MAX_WORKERS) ||
           (cJSON_IsString(value) && strcmp(value->valuestring, "auto") == 0) ||
           fields_expected(path, expected, value, error);
}

static bool check_devices(const cJSON *value, const char *path, Error *error) {
    bool seen[SPEC_MAX_WORKERS] = {0}, valid = cJSON_IsArray(value) && value->child;
    for (const cJSON *index = value->child; valid && index; index = index->next) {
        valid = is_integer_within(index, 0, SPEC_MAX_WORKERS - 1) && !seen[index->valueint];
        if (valid)
            seen[index->valueint] = true;
    }
    return valid || fields_expected(path, "a list of distinct GPU indexes", value, error);
}

static bool check_metadata(const cJSON *value, const char *path, Error *error) {
    int pairs = cJSON_GetArraySize(value);
    if (pairs > MAX_METADATA_PAIRS)
        return fail_spec(error, path, "%s has %d pairs, and the limit is %d", path, pairs, MAX_METADATA_PAIRS);
    for (const cJSON *pair = value->child; pair; pair = pair->next) {
        char where[128];
        snprintf(where, sizeof where, "%s.%s", path, pair->string);
        if (!cJSON_IsString(pair))
            return fields_expected(where, "a string", pair, error);
        size_t length = strlen(pair->string) + strlen(pair->valuestring);
        if (length > MAX_METADATA_BYTES)
            return fail_spec(error, where, "%s has %zu bytes, and the limit is %d", where, length, MAX_METADATA_BYTES);
    }
    return true;
}

static bool check_chat_template(const cJSON *value, const char *path, Error *error) {
    const char *text = cJSON_GetStringValue(value);
    return (text && (strstr(text, "{{") || strstr(text, "{%") || choice_index(SPEC_CHAT_TEMPLATES, text) >= 0)) ||
           fields_expected_choice(path, SPEC_CHAT_TEMPLATES, "the text of a Jinja template", value, error);
}

static bool check_template_variables(const cJSON *value, const char *path, Error *error) {
    static const char *const RESERVED[] = {"messages", "tools", "add_generation_prompt", NULL};
    if (!cJSON_IsObject(value))
        return fields_expected(path, "an object", value, error);
    for (const cJSON *variable = value->child; variable; variable = variable->next) {
        FieldPath where = field_path(path, variable->string);
        if (choice_index(RESERVED, variable->string) >= 0)
            return fail_spec(error, where.text, "%s cannot be set, since each conversation decides it", where.text);
    }
    return true;
}

static bool is_conversation(const cJSON *value) {
    if (!cJSON_IsArray(value) || !value->child)
        return false;
    for (const cJSON *message = value->child; message; message = message->next) {
        const cJSON *content = json_get(message, "content");
        bool speaks = content ? cJSON_IsString(content) : cJSON_IsArray(json_get(message, "tool_calls"));
        if (!json_string(message, "role", NULL) || !speaks)
            return false;
    }
    return true;
}

static bool check_sample_prompt(const cJSON *prompt, const char *path, Error *error) {
    const cJSON *messages = json_get(prompt, "messages"), *tools = json_get(prompt, "tools");
    const cJSON *variables = json_get(prompt, "chat_template_kwargs");
    if (!fields_is_text(prompt) && !is_conversation(messages ? messages : prompt))
        return fields_expected(path, "a string, or a list of messages that each have a role, and content or tool_calls",
                               prompt, error);
    if (tools && !cJSON_IsArray(tools))
        return fields_expected(field_path(path, "tools").text, "a list", tools, error);
    return !variables || check_template_variables(variables, field_path(path, "chat_template_kwargs").text, error);
}

static bool check_sample_prompts(const cJSON *value, const char *path, Error *error) {
    if (!cJSON_IsArray(value))
        return fields_expected(path, "a list of prompts or conversations", value, error);
    int count = cJSON_GetArraySize(value), index = 0;
    if (count > MAX_SAMPLE_PROMPTS)
        return fail_spec(error, path, "%s has %d prompts, and the limit is %d", path, count, MAX_SAMPLE_PROMPTS);
    for (const cJSON *prompt = value->child; prompt; prompt = prompt->next)
        if (!check_sample_prompt(prompt, field_item_path(path, index++).text, error))
            return false;
    return true;
}

static bool is_token(const cJSON *value) {
    return fields_is_text(value) || *json_string(value, "content", "");
}

static bool check_special_tokens(const cJSON *value, const char *path, Error *error) {
    static const char *const KEYS[] = {"additional_special_tokens",
                                       "extra_special_tokens",
                                       "bos_token",
                                       "eos_token",
                                       "unk_token",
                                       "sep_token",
                                       "pad_token",
                                       "cls_token",
                                       "mask_token",
                                       NULL};
    const int lists = 2;
    for (const cJSON *entry = value->child; entry; entry = entry->next) {
        char where[128];
        snprintf(where, sizeof where, "%s.%s", path, entry->string);
        int key = choice_index(KEYS, entry->string);
        if (key < 0)
            return fail_spec(error, where, "%s is not a known role; list other tokens in %s.%s", where, path, KEYS[0]);
        bool valid = key < lists ? cJSON_IsArray(entry) : is_token(entry);
        for (const cJSON *token = key < lists ? entry->child : NULL; token; token = token->next)
            valid = valid && is_token(token);
        if (!valid)
            return fields_expected(where, key < lists ? "a list of tokens" : "a token's text", entry, error);
    }
    return true;
}

static bool check_command(const cJSON *value, const char *path, Error *error) {
    bool valid = cJSON_IsArray(value) && fields_is_text(value->child);
    for (const cJSON *word = value->child; valid && word; word = word->next)
        valid = cJSON_IsString(word);
    return valid || fields_expected(path, "a list of strings, the program first (no shell splits it)", value, error);
}

static bool check_environment(const cJSON *value, const char *path, Error *error) {
    for (const cJSON *variable = value->child; variable; variable = variable->next) {
        char where[128];
        snprintf(where, sizeof where, "%s.%s", path, variable->string);
        if (!*variable->string || strchr(variable->string, '='))
            return fail_spec(error, where, "\"%s\" cannot be the name of a variable", variable->string);
        if (!cJSON_IsString(variable))
            return fields_expected(where, "a string", variable, error);
    }
    return true;
}

const Field SPEC_FIELDS[] = {
#define FIELD(...) FIELD_ROW(Spec, __VA_ARGS__)
#include "runtime/common/spec/spec_fields.def"

    FIELD_REFUSE("packing", "[false]", "use train_dataset.concatenate; batches have no padding either way"),
    FIELD_REFUSE("max_seq_length", NULL, "use max_length"),
    FIELD_REFUSE("resume_from_checkpoint", "[false]", "use POST /v1/jobs/{id}/resume, or job-ID@step as the model"),
    FIELD_REFUSE("load_in_4bit", "[false]", "use quantization \"nf4\""),
    {0},
};

int spec_gpus_per_worker(const Spec *spec) {
    return (int)max_i64(1, spec->gpus_per_worker);
}

const char *spec_model_name(const Spec *spec) {
    return cJSON_GetStringValue(spec->model);
}

int spec_max_length(const Spec *spec, int context) {
    if (spec->has.max_length)
        return (int)spec->max_length;
    int64_t most = spec->args.has.max_length ? spec->args.max_length : DEFAULT_MAX_LENGTH;
    return most ? (int)min_i64(most, context) : context;
}

bool spec_completion_only_loss(const Spec *spec) {
    return spec->assistant_only_loss || spec->args.completion_only_loss;
}
