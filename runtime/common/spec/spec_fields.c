#include "runtime/common/spec/spec_fields.h"

#include <stdio.h>
#include <string.h>

#include "runtime/text/template/chat_format.h"

enum { MAX_NAME_BYTES = 256, MAX_SAMPLE_PROMPTS = 32, MAX_METADATA_PAIRS = 64, MAX_METADATA_BYTES = 4096 };

static bool is_text(const cJSON *value) {
    return cJSON_IsString(value) && *value->valuestring;
}

static bool is_integer_within(const cJSON *value, double minimum, double maximum) {
    return json_is_integer(value) && value->valuedouble >= minimum && value->valuedouble <= maximum;
}

static bool check_name(const cJSON *value, const char *path, Error *error) {
    size_t length = strlen(value->valuestring);
    return length <= MAX_NAME_BYTES ||
           fail_spec(error, path, "%s has %zu bytes, and the limit is %d", path, length, MAX_NAME_BYTES);
}

static bool check_delimiter(const cJSON *value, const char *path, Error *error) {
    return strlen(value->valuestring) == 1 || fields_expected(path, "one ASCII character", value, error);
}

static bool check_model(const cJSON *value, const char *path, Error *error) {
    return is_text(value) || (cJSON_IsObject(json_get(value, "config")) && cJSON_GetArraySize(value) == 1) ||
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

static bool is_conversation(const cJSON *value) {
    if (!cJSON_IsArray(value) || !value->child)
        return false;
    for (const cJSON *message = value->child; message; message = message->next)
        if (!json_string(message, "role", NULL) || !json_string(message, "content", NULL))
            return false;
    return true;
}

static bool check_sample_prompts(const cJSON *value, const char *path, Error *error) {
    if (!cJSON_IsArray(value))
        return fields_expected(path, "a list of prompts or conversations", value, error);
    int count = cJSON_GetArraySize(value), index = 0;
    if (count > MAX_SAMPLE_PROMPTS)
        return fail_spec(error, path, "%s has %d prompts, and the limit is %d", path, count, MAX_SAMPLE_PROMPTS);
    for (const cJSON *prompt = value->child; prompt; prompt = prompt->next, index++) {
        const cJSON *messages = json_get(prompt, "messages");
        char where[128];
        snprintf(where, sizeof where, "%s.%d", path, index);
        if (!is_text(prompt) && !is_conversation(messages ? messages : prompt))
            return fields_expected(where, "a string, or a list of messages with a role and content", prompt, error);
    }
    return true;
}

static bool check_chat_template(const cJSON *value, const char *path, Error *error) {
    Buffer expected = {0};
    bool known = false;
    for (const ChatFormat *format = chat_formats; format->name; format++) {
        known = known || strcmp(format->name, value->valuestring) == 0;
        buffer_printf(&expected, "%s%s", expected.length ? ", " : "one of ", format->name);
    }
    known = known || fields_expected(path, buffer_text(&expected), value, error);
    buffer_free(&expected);
    return known;
}

static bool is_token(const cJSON *value) {
    return is_text(value) || *json_string(value, "content", "");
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
                                       "mask_token"};
    const size_t lists = 2;
    for (const cJSON *entry = value->child; entry; entry = entry->next) {
        char where[128];
        snprintf(where, sizeof where, "%s.%s", path, entry->string);
        size_t key = 0;
        while (key < COUNT_OF(KEYS) && strcmp(KEYS[key], entry->string) != 0)
            key++;
        if (key == COUNT_OF(KEYS))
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
    bool valid = cJSON_IsArray(value) && is_text(value->child);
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

static const Field DATASET_FIELDS[] = {
    {"path", FIELD_STRING, .help = "A file, or the id of an uploaded one"},
    {"format", FIELD_CHOICE, NULL, "Default: found from the file's name and contents",
     .choices = "[\"text\", \"jsonl\", \"json\", \"csv\", \"tsv\"]"},
    {"text_field", FIELD_STRING, .help = "The column or member that holds the text"},
    {"encoding", FIELD_STRING, .help = "An iconv name; default: found from the file's contents"},
    {"delimiter", FIELD_STRING, NULL, "What parts a table's cells; default: found from the file's contents",
     .check = check_delimiter},
    {"skip", FIELD_INTEGER, "0", "Rows to leave out at the start", FIELD_RANGE(0, JSON_MAX_INTEGER)},
    {"limit", FIELD_INTEGER, NULL, "The most rows to read after those", FIELD_RANGE(1, JSON_MAX_INTEGER)},
    {"concatenate", FIELD_BOOLEAN, "false", .help = "Join all rows and cut them into examples of max_length"},
    {"append_eos", FIELD_BOOLEAN, "true", .help = "End each text with the EOS token"},
    {"split", FIELD_NUMBER, NULL, "For eval_dataset, in place of a path: the share of training rows to hold out",
     .range = {0, 1, .above = true, .below = true}},
    {0},
};

const Field SPEC_FIELDS[] = {
    {"name", FIELD_STRING, NULL, "A label for people", .check = check_name},
    {"model", FIELD_CUSTOM, NULL, "A folder, a Hub id, job-ID, job-ID@step, or {\"config\": {...}} for fresh weights",
     .schema = "{\"type\": [\"string\", \"object\"], \"properties\": {\"config\": {\"type\": \"object\"}}}",
     .check = check_model},
    {"model_config", FIELD_OBJECT, .help = "Values that override the model's config"},
    {"tokenizer", FIELD_STRING, .help = "A folder, a Hub id, job-ID or \"bytes\"; default: the model's"},
    {"train_dataset", FIELD_SECTION, NULL, "The training rows", .section = DATASET_FIELDS, .shorthand = "path"},
    {"eval_dataset", FIELD_SECTION, NULL, "The evaluation rows", .section = DATASET_FIELDS, .shorthand = "path"},
    {"max_length", FIELD_INTEGER, NULL, "Tokens kept per example; default: the model's context, at most 2048",
     FIELD_RANGE(2, 1 << 24)},
    {"workers", FIELD_CUSTOM, "\"auto\"", "A count, or \"auto\" for every GPU or one CPU worker",
     .schema = "{\"type\": [\"integer\", \"string\"], \"minimum\": 1, \"pattern\": \"^auto$\"}",
     .check = check_workers},
    {"device", FIELD_CHOICE, "\"auto\"", "Where to compute", .choices = "[\"auto\", \"cpu\", \"cuda\"]"},
    {"devices", FIELD_CUSTOM, NULL, "The GPUs to use, by index",
     .schema = "{\"type\": \"array\", \"items\": {\"type\": \"integer\", \"minimum\": 0}}", .check = check_devices},
    {"args", FIELD_SECTION, "{}", "Transformers' TrainingArguments", .section = SPEC_ARGUMENT_FIELDS},
    {"lora", FIELD_SECTION, NULL, "PEFT's LoraConfig; without it every weight trains", .section = LORA_FIELDS},
    {"special_tokens", FIELD_OBJECT, NULL, "Tokens to add, as add_special_tokens takes them",
     .check = check_special_tokens},
    {"chat_template", FIELD_STRING, NULL, "A template's name, where the tokenizer's own is not recognised",
     .check = check_chat_template},
    {"assistant_only_loss", FIELD_BOOLEAN, "true", .help = "Chat and prompt rows train on the answers alone"},
    {"sample_prompts", FIELD_CUSTOM, NULL, "Prompts or conversations to continue before training and at evaluations",
     .schema = "{\"type\": \"array\", \"items\": {\"type\": [\"string\", \"array\", \"object\"]}}",
     .check = check_sample_prompts},
    {"sample_max_new_tokens", FIELD_INTEGER, "48", "The longest continuation", FIELD_RANGE(1, 4096)},
    {"memory_limit_bytes", FIELD_INTEGER, NULL, "Per worker; default: what is free", FIELD_RANGE(1, JSON_MAX_INTEGER)},
    {"stall_timeout_seconds", FIELD_NUMBER, "30", "How long a worker may make no progress", FIELD_RANGE(0.5, 1e6)},
    {"gpu_start_timeout_seconds", FIELD_NUMBER, "300", "The same while CUDA and NCCL start, if it is longer",
     FIELD_RANGE(0.5, 1e6)},
    {"max_restarts", FIELD_INTEGER, "3", "Restarts in a row that get no further", FIELD_RANGE(0, 1e6)},
    {"recovery_interval_seconds", FIELD_NUMBER, "600", "Time between recovery checkpoints; 0 for none",
     FIELD_RANGE(0, 1e9)},
    {"save_predictions", FIELD_BOOLEAN, "false", .help = "Write predictions.jsonl at the final evaluation"},
    {"priority", FIELD_INTEGER, "0", "Higher starts first", FIELD_RANGE(-1e9, 1e9)},
    {"metadata", FIELD_OBJECT, "{}", "Free pairs of strings", .check = check_metadata},
    {"dry_run", FIELD_BOOLEAN, "false", .help = "Stop once the plan is made"},
    {"nodes", FIELD_INTEGER, NULL, "Spread the workers over this many of the cluster's hosts",
     FIELD_RANGE(1, SPEC_MAX_WORKERS)},
    {"command", FIELD_CUSTOM, NULL, "A program and its arguments, to run in place of a model",
     .schema = "{\"type\": \"array\", \"items\": {\"type\": \"string\"}, \"minItems\": 1}", .check = check_command},
    {"cwd", FIELD_STRING, .help = "Where the command runs; default: where the server was started"},
    {"env", FIELD_OBJECT, NULL, "Variables for the command", .check = check_environment},
    {"gpus_per_worker", FIELD_INTEGER, NULL, "GPUs for each of the command's processes; default: one, if there are any",
     FIELD_RANGE(0, 64)},

    FIELD_REFUSE("packing", "[false]", "use train_dataset.concatenate; batches have no padding either way"),
    FIELD_REFUSE("max_seq_length", NULL, "use max_length"),
    FIELD_REFUSE("resume_from_checkpoint", "[false]", "use POST /v1/jobs/{id}/resume, or job-ID@step as the model"),
    FIELD_REFUSE("model_name_or_path", NULL, "use model"),
    FIELD_REFUSE("dataset", NULL, "use train_dataset"),
    FIELD_REFUSE("peft_config", NULL, "use lora"),
    {0},
};
