// The model as a classifier: the head that its files store, and the config of the one that the job trains.
#include <stdio.h>

#include "runtime/model/families/classes.h"
#include "runtime/model/weights/lora_selection.h"
#include "runtime/programs/prepare/preparation.h"

bool prepare_task_fit(Preparation *job, Error *error) {
    if (job_classifies(job) && !classes_check_exclusive(job_given_config(job), error))
        return blame_model(job, error);
    if (!job_classifies(job) && model_is_encoder(&job->config))
        return fail_field(error, ERROR_BAD_MODEL, "model",
                          "%s is an encoder, which sees its whole input and so cannot predict the next token: set task "
                          "to \"classification\"",
                          job->config.family->type);
    if (!job_classifies(job) && job->model.name && classes_are_declared(job->config_json))
        link_send_event(job->link, "warning", NULL,
                        "%s is a classifier, but this job's task is %s, so it is read as a language model, without its "
                        "head. To keep that, set task to \"classification\"",
                        job->model.name, SPEC_TASKS[job->spec.task]);
    if (job_classifies(job) && !classes_architecture(&job->config))
        link_send_event(job->link, "warning", NULL,
                        "Transformers 5.17 has no classifier of the type %s, so it cannot load the result. A later job "
                        "can, and save_predictions gives each row's label",
                        json_string(job->config_json, "model_type", ""));
    return true;
}

static const StoredTensor *find_in_model(const Preparation *job, const char *module) {
    StoredName name;
    snprintf(name.text, sizeof name.text, "%s.weight", module);
    return names_find_in_model(&job->weights.tensors, &job->config, name.text);
}

// A dense layer that is neither stored nor trained would be lost to an adapter, whose reader would seed another.
bool prepare_seeded_modules(Preparation *job, Error *error) {
    const char *dense = model_classifier(&job->config).dense;
    if (!dense || !job->lora || !weight_files_at_hand(&job->weights) || lora_is_classifier_module(dense) ||
        find_in_model(job, dense))
        return true;
    link_send_event(job->link, "notice", NULL, "%s lacks %s, so that trains whole, as one of lora.modules_to_save",
                    job->model.name, dense);
    return lora_save_module(job->lora, dense, error);
}

// NULL if it stores none.
static const StoredTensor *adapters_head(const Preparation *job) {
    const char *output = model_classifier(&job->config).output;
    return names_find_in_adapter(&job->adapter_weights.tensors, &job->config, output, "weight");
}

// The architecture comes first, since a head that classifies tokens has the same name. A Hub model goes by that alone,
// so that the answer does not depend on what is cached.
static bool model_stores_head(const Preparation *job) {
    bool declared = classes_are_declared(job->config_json);
    if (job->model.repo || !job->model.name)
        return declared && job->model.name;
    return (declared || !json_get(job->config_json, "architectures")) &&
           find_in_model(job, model_classifier(&job->config).output);
}

// Whatever model_config makes of the config's count. 0 without a head.
static int count_models_classes(const Preparation *job) {
    if (!model_stores_head(job))
        return 0;
    const StoredTensor *head = job->model.repo ? NULL : find_in_model(job, model_classifier(&job->config).output);
    return head && head->rows == job->config.classes ? job->config.classes : job->base_classes;
}

// PEFT's own adapters have no names. Those of the base's config then serve, as they would in Transformers.
static cJSON *adapters_labels(const Preparation *job, int count, Error *error) {
    cJSON *own = NULL, *labels = cJSON_Duplicate(json_get(json_get(job->adapter_job, "plan"), "labels"), true);
    if (labels || !bundle_read_json(&job->adapter, CLASSIFIER_CONFIG_FILE, &own, error))
        return labels;
    const cJSON *config = own ? own : job->config_json;
    labels = classes_read_names(classes_count(config) == count ? config : NULL, count, error);
    cJSON_Delete(own);
    return labels;
}

// A head with one output gives a score, and has no classes to choose from.
bool classifier_stored_labels(const Preparation *job, cJSON **labels, Error *error) {
    const StoredTensor *adapted = adapters_head(job);
    int count = adapted ? (int)min_i64(adapted->rows, MAX_STORED_CLASSES) : count_models_classes(job);
    *labels = NULL;
    if (count == 1)
        link_send_event(job->link, "warning", NULL,
                        "The head of %s has one output, for regression, which is not implemented; a fresh head takes "
                        "its place",
                        adapted ? job->adapter.name : job->model.name);
    if (count < 2)
        return true;
    if (!adapted && count != job->config.classes) {
        link_send_event(job->link, "warning", NULL,
                        "A fresh head takes the place of the stored one, since that has %d classes and model_config "
                        "gives %d",
                        count, job->config.classes);
        return true;
    }
    *labels = adapted ? adapters_labels(job, count, error) : classes_read_names(job->config_json, count, error);
    return *labels || blame_model(job, error);
}

// Transformers finds the last token of a padded example by the config's id, so the tokenizer must pad with that one.
// A head that the model came with keeps reading the token that it was trained on.
static bool settle_padding(Preparation *job, bool keeps_models_head, Error *error) {
    if (!job->tokenizer || model_is_encoder(&job->config))
        return true;
    int32_t own = tokenizer_special_id(job->tokenizer, "pad_token"), id = job->config.filler_token;
    if (id == NO_TOKEN && !keeps_models_head)
        id = own >= 0 ? own : tokenizer_special_id(job->tokenizer, "eos_token");
    if (id < 0 || id >= job->config.vocabulary || id >= tokenizer_size(job->tokenizer))
        return true;
    return (model_config_set(job->config_json, PAD_TOKEN_KEY, cJSON_CreateNumber(id)) || fail_memory(error)) &&
           (id == own || tokenizer_set_special_id(job->tokenizer, "pad_token", id, error));
}

static bool saves_more_than_head(const Preparation *job) {
    const cJSON *name;
    cJSON_ArrayForEach(name, job->lora->modules_to_save) {
        if (!lora_is_head_module(&job->config, name->valuestring))
            return true;
    }
    return false;
}

static void tell_how_to_load(const Preparation *job) {
    if (job->lora && !job->lora->merge && job->model.name && job->spec.args.do_train)
        link_send_event(
            job->link, "notice", NULL,
            "Transformers takes an adapter's labels from its base%s "
            "config=AutoConfig.from_pretrained(\"FOLDER/" CLASSIFIER_CONFIG_FILE "\"), or set lora.merge",
            saves_more_than_head(job)
                ? ", and leaves out its modules_to_save. Call PeftModel.from_pretrained on a base that was loaded with"
                : ". Pass from_pretrained");
}

static void warn_of_other_count(const Preparation *job, int count) {
    int64_t given = json_integer(job_given_config(job), "num_labels", count);
    if (given != count)
        link_send_event(job->link, "warning", NULL,
                        "The spec's num_labels is %lld, but the job has %d classes. To choose them, name them in "
                        "model_config.id2label",
                        (long long)given, count);
}

bool classifier_set_labels(Preparation *job, const cJSON *labels, bool keeps_head, Error *error) {
    bool keeps_models_head = keeps_head && !adapters_head(job);
    if (keeps_models_head && !classes_check_exclusive(job->config_json, error))
        return blame_model(job, error);
    job->keeps_head = keeps_head;
    tell_how_to_load(job);
    warn_of_other_count(job, cJSON_GetArraySize(labels));
    return settle_padding(job, keeps_models_head, error) &&
           classes_write(job->config_json, &job->config, labels, error) && inspect_job_model(job, error);
}
