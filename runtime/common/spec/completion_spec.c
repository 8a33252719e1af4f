#include "runtime/common/spec/completion_spec.h"

#include <string.h>

#include "runtime/common/spec/validation.h"

enum { DEFAULT_TOKENS_AFTER_PROMPT = 16 };

static bool is_list_of(const cJSON *value, bool (*holds)(const cJSON *)) {
    bool all = cJSON_IsArray(value);
    for (const cJSON *item = value->child; all && item; item = item->next)
        all = holds(item);
    return all;
}

static bool is_object(const cJSON *value) {
    return cJSON_IsObject(value);
}

static bool is_token_id(const cJSON *value) {
    return json_is_integer(value) && value->valuedouble >= 0 && value->valuedouble <= INT32_MAX;
}

static bool is_prompt(const cJSON *value) {
    return cJSON_IsString(value) || is_list_of(value, is_token_id);
}

static bool is_stop(const cJSON *value) {
    return cJSON_IsString(value) && strlen(value->valuestring) <= COMPLETION_MAX_STOP_BYTES;
}

static bool check_objects(const cJSON *value, const char *path, Error *error) {
    return is_list_of(value, is_object) || fields_expected(path, "a list of objects", value, error);
}

static bool check_prompts(const cJSON *value, const char *path, Error *error) {
    return is_prompt(value) || is_list_of(value, is_prompt) ||
           fields_expected(path, "a string, a list of token ids, or a list of either", value, error);
}

static bool check_stops(const cJSON *value, const char *path, Error *error) {
    return is_stop(value) || (is_list_of(value, is_stop) && cJSON_GetArraySize(value) <= COMPLETION_MAX_STOPS) ||
           fail_spec(error, path, "%s must be a string of at most %d bytes, or a list of at most %d", path,
                     COMPLETION_MAX_STOP_BYTES, COMPLETION_MAX_STOPS);
}

#define FOR_PRODUCTION "export the model to a server such as llama.cpp or vLLM"

const Field COMPLETION_FIELDS[] = {
#define FIELD(...) FIELD_ROW(CompletionSpec, __VA_ARGS__)
#include "runtime/common/spec/completion_spec.def"

    FIELD_RENAME("max_completion_tokens", "max_tokens"),

    FIELD_REFUSE("frequency_penalty", "[0]", FOR_PRODUCTION),
    FIELD_REFUSE("presence_penalty", "[0]", FOR_PRODUCTION),
    FIELD_REFUSE("logit_bias", "[{}]", FOR_PRODUCTION),
    FIELD_REFUSE("logprobs", "[false]", "a job's save_predictions gives those of a dataset"),
    FIELD_REFUSE("top_logprobs", "[0]", FOR_PRODUCTION),
    FIELD_REFUSE("response_format", "[{\"type\": \"text\"}]", FOR_PRODUCTION),
    FIELD_REFUSE("tool_choice", "[\"auto\"]", FOR_PRODUCTION),
    FIELD_REFUSE("parallel_tool_calls", "[true]", FOR_PRODUCTION),
    FIELD_REFUSE("reasoning_effort", NULL, "a template's variables go in chat_template_kwargs"),
    FIELD_REFUSE("functions", "[[]]", "use tools"),
    FIELD_REFUSE("modalities", "[[\"text\"]]", NULL),
    FIELD_REFUSE("best_of", "[1]", NULL),
    FIELD_REFUSE("echo", "[false]", NULL),
    FIELD_REFUSE("suffix", "[\"\"]", NULL),

    FIELD_IGNORE("user"),
    FIELD_IGNORE("metadata"),
    FIELD_IGNORE("store"),
    FIELD_IGNORE("service_tier"),
    FIELD_IGNORE("safety_identifier"),
    FIELD_IGNORE("prompt_cache_key"),
    {0},
};

static void check_route(const CompletionSpec *spec, bool is_chat, Review *review) {
    const char *needed = is_chat ? "messages" : "prompt";
    if (!spec->model && review_trusts(review, "model"))
        review_refuse(review, "model", "model is required: a job's id, or job-ID@step");
    if (is_chat && spec->prompt)
        review_refuse(review, "prompt", "prompt belongs to /v1/completions; this route takes messages");
    else if (!is_chat && (spec->messages || spec->tools || spec->chat_template_kwargs))
        review_refuse(review, "messages", "a conversation belongs to /v1/chat/completions; this route takes a prompt");
    else if (!(is_chat ? cJSON_GetArraySize(spec->messages) > 0 : spec->has.prompt) && review_trusts(review, needed))
        review_refuse(review, needed, "%s is required, and cannot be empty", needed);
}

// Makes a lone item a list of one.
static bool enlist(cJSON **item) {
    cJSON *list = cJSON_CreateArray();
    if (!cJSON_AddItemToArray(list, *item))
        return false;
    *item = list;
    return true;
}

static bool fill_in(CompletionSpec *spec, Error *error) {
    if (spec->prompt && !spec->has.max_tokens)
        FIELD_SET(spec, max_tokens, DEFAULT_TOKENS_AFTER_PROMPT);
    return (!spec->prompt || !is_prompt(spec->prompt) || enlist(&spec->prompt)) &&
           (!cJSON_IsString(spec->stop) || enlist(&spec->stop)) && fields_fill(COMPLETION_FIELDS, spec, error);
}

int completion_choices(const CompletionSpec *spec) {
    return (int)spec->n * (spec->prompt ? cJSON_GetArraySize(spec->prompt) : 1);
}

bool completion_spec_parse(cJSON *given, bool is_chat, CompletionSpec *spec, const Findings *findings, Error *error) {
    *spec = (CompletionSpec){0};
    Review review = review_begin(findings, error);
    fields_review(COMPLETION_FIELDS, given, &review);
    Error cause;
    review.out_of_memory |= !fields_read(COMPLETION_FIELDS, given, spec, &cause) || !fill_in(spec, &cause);
    check_route(spec, is_chat, &review);
    if (completion_choices(spec) > COMPLETION_MAX_CHOICES)
        review_refuse(&review, "prompt", "the prompts and n ask for %d answers, and the limit is %d",
                      completion_choices(spec), COMPLETION_MAX_CHOICES);
    return review_end(&review);
}
