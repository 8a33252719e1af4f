// The tokens that end a continuation. The result must stop wherever its training data ended, so those tokens join the
// model's own.
#include "runtime/programs/prepare/preparation.h"

static bool uses_chat(const Preparation *job) {
    bool used = job->train.rows.chat_rows || job->eval.rows.chat_rows;
    for (const cJSON *sample = job->samples->child; sample; sample = sample->next)
        used = used || !json_string(sample, "prompt", NULL);
    return used && job->chat;
}

// As Transformers derives one for a model that has none.
static bool create_generation_config(Preparation *job) {
    static const char *const KEYS[] = {"bos_token_id", "eos_token_id", "pad_token_id"};
    job->generation_json = cJSON_CreateObject();
    for (size_t i = 0; i < COUNT_OF(KEYS); i++) {
        const cJSON *id = model_config_get(job->config_json, KEYS[i]);
        if (id && !json_set(job->generation_json, KEYS[i], cJSON_Duplicate(id, true)))
            return false;
    }
    return job->generation_json;
}

static bool add_stop(Preparation *job, int id) {
    return id < 0 || id >= job->config.vocabulary || holds_token_id(job->stop_ids, id) ||
           cJSON_AddItemToArray(job->stop_ids, cJSON_CreateNumber(id));
}

static bool add_stops_of(Preparation *job, const cJSON *generation_json) {
    const cJSON *ids = json_get(generation_json, "eos_token_id");
    bool added = !json_is_integer(ids) || add_stop(job, ids->valueint);
    for (const cJSON *id = ids ? ids->child : NULL; id; id = id->next)
        added = added && (!json_is_integer(id) || add_stop(job, id->valueint));
    return added;
}

// A continued adapter still ends its turns as it learned to, whatever this job's rows are.
static bool gather_stops(Preparation *job) {
    if (!(job->stop_ids = cJSON_CreateArray()) || (!job->generation_json && !create_generation_config(job)) ||
        !add_stops_of(job, job->generation_json))
        return false;
    int own_count = cJSON_GetArraySize(job->stop_ids);
    if ((job->tokenizer && !add_stop(job, tokenizer_special_id(job->tokenizer, "eos_token"))) ||
        (uses_chat(job) && !add_stop(job, chat_template_turn_end(job->chat)->id)) ||
        !add_stops_of(job, job->adapter_generation_json))
        return false;
    int count = cJSON_GetArraySize(job->stop_ids);
    return count == own_count || json_set(job->generation_json, "eos_token_id",
                                          cJSON_Duplicate(count == 1 ? job->stop_ids->child : job->stop_ids, true));
}

static bool base_has_every_stop(const Preparation *job) {
    for (const cJSON *id = job->stop_ids->child; id; id = id->next)
        if (!holds_token_id(job->base_stop_ids, id->valueint))
            return false;
    return true;
}

static void warn_of_adapter_stops(const Preparation *job) {
    if (!job->lora || job->lora->merge || !job->model.name || base_has_every_stop(job))
        return;
    Buffer ids = {0};
    json_print(&ids, job->stop_ids);
    link_send_event(job->link, "warning", NULL,
                    "PEFT takes the stop tokens from the base model, which lacks some of this adapter's, so generate "
                    "may not stop. Pass it eos_token_id=%s, or set model.generation_config = "
                    "GenerationConfig.from_pretrained(FOLDER) after loading the adapter",
                    buffer_text(&ids));
    buffer_free(&ids);
}

// generation_config.json could hold stop_strings, but generate would then refuse to run without a tokenizer.
static void warn_of_turn_end(const Preparation *job) {
    if (!job->chat || !job->train.rows.chat_rows)
        return;
    const TurnEnd *end = chat_template_turn_end(job->chat);
    if (!*end->text)
        link_send_event(job->link, "warning", NULL,
                        "No token that ends an answer is trained, so the model will not learn to stop. Give "
                        "chat_template an end-of-turn token after each answer, within any {%% generation %%} block");
    else if (end->id < 0)
        link_send_event(job->link, "warning", NULL,
                        "Answers end with %s, which the tokenizer has no token for, so generate will not stop there. "
                        "Add it with special_tokens, or pass generate stop_strings=[\"%s\"], tokenizer=tokenizer",
                        end->text, end->text);
    else if (end->is_next_turn)
        link_send_event(job->link, "warning", NULL,
                        "This chat template ends an answer only by opening the next turn, as with %s, so the last "
                        "answer of a conversation does not teach the model to stop. End conversations with an empty "
                        "user message to train that token",
                        end->text);
}

bool prepare_stop_ids(Preparation *job, Error *error) {
    if (!gather_stops(job))
        return fail_memory(error);
    if (job->plan.total_steps && !job_classifies(job)) {
        warn_of_adapter_stops(job);
        warn_of_turn_end(job);
    }
    return true;
}
