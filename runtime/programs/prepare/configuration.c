// The model: its config with the spec's overrides, and its weights.
#include <stdio.h>
#include <string.h>

#include "runtime/model/families/classes.h"
#include "runtime/programs/prepare/preparation.h"

static bool read_config(Preparation *job, Error *error) {
    const char *name = spec_model_name(&job->spec);
    if (!name)
        return (job->config_json = cJSON_Duplicate(json_get(job->spec.model, "config"), true)) || fail_memory(error);
    if (!bundle_open(&job->model, job->link, &job->spec, name, "model", "config.json", error) ||
        !bundle_read_json(&job->model, "config.json", &job->config_json, error))
        return false;
    if (!job->config_json) {
        bool adapter = bundle_has(&job->model, "adapter_config.json");
        return bundle_lacks(&job->model, "config.json",
                            adapter ? "it holds a LoRA adapter: give it as lora.from, and its base as model" : "",
                            error);
    }
    if (!bundle_read_json(&job->model, "generation_config.json", &job->generation_json, error))
        return false;
    job->base_classes = classes_count(job->config_json);
    const cJSON *stops =
        model_config_get(job->generation_json ? job->generation_json : job->config_json, "eos_token_id");
    return !stops || (job->base_stop_ids = cJSON_Duplicate(stops, true)) || fail_memory(error);
}

static bool apply_overrides(Preparation *job, Error *error) {
    const cJSON *overrides = job->spec.model_config;
    for (const cJSON *entry = overrides ? overrides->child : NULL; entry; entry = entry->next) {
        const char *key = entry->string;
        if (!(job_classifies(job) && classes_depend_on(key)) && !model_config_has(job->config_json, key) &&
            model_config_ignores(job->config_json, key))
            link_send_event(job->link, "warning", NULL,
                            "model_config.%s is not a setting of this model, so it has no effect on training", key);
        bool generates = cJSON_GetObjectItemCaseSensitive(job->generation_json, key);
        if (!model_config_override(job->config_json, key, entry) ||
            (generates && !json_set(job->generation_json, key, cJSON_Duplicate(entry, true))))
            return fail_memory(error);
    }
    return true;
}

// An adapter has no config of its own, unless it is a classifier's.
static void warn_of_adapter_overrides(const Preparation *job) {
    const cJSON *overrides = job->spec.model_config;
    if (!overrides || !job->model.name || !job->spec.has.lora || job->spec.lora.merge || job_classifies(job))
        return;
    for (const cJSON *entry = overrides->child; entry; entry = entry->next)
        if (model_config_affects_inference(job->config_json, &job->config, entry->string))
            link_send_event(job->link, "warning", NULL,
                            "An adapter cannot hold model_config.%s, so load its base with the same setting, or set "
                            "lora.merge",
                            entry->string);
}

static bool choose_max_length(Preparation *job, Error *error) {
    int context = job->config.context;
    job->max_length = (int)spec_max_length(&job->spec, context);
    return job->max_length <= context ||
           fail_field(error, ERROR_INVALID_SPEC, "max_length", "max_length is %d, but the model's context is %d tokens",
                      job->max_length, context);
}

bool blame_model(const Preparation *job, Error *error) {
    if (*error->param)
        return false;
    snprintf(error->param, sizeof error->param, "model");
    return job->model.name && fail_within(error, error->code, "%s", job->model.name);
}

bool prepare_config(Preparation *job, Error *error) {
    if (!read_config(job, error) || !apply_overrides(job, error) ||
        !((prepare_declared_quantization(job, error) && model_config_parse(job->config_json, &job->config, error)) ||
          blame_model(job, error)))
        return false;
    warn_of_adapter_overrides(job);
    return choose_max_length(job, error);
}

bool prepare_weights(Preparation *job, Error *error) {
    if (!job->model.name)
        return true;
    if (!weight_files_open_model(&job->weights, &job->model, error))
        return false;
    if (job_classifies(job) || !job->config.tied || !model_has_own_head(&job->config, &job->weights.tensors))
        return true;
    link_send_event(job->link, "notice", NULL,
                    "The config ties the output head to the embedding, but the stored head differs, so they train "
                    "apart and the export has tie_word_embeddings false");
    job->config.tied = false;
    return model_config_set(job->config_json, "tie_word_embeddings", cJSON_CreateFalse()) || fail_memory(error);
}

static void warn_of_unused(const Preparation *job, const Bundle *bundle, const UnusedTensors *unused) {
    if (!unused->count)
        return;
    Buffer names = {0};
    for (size_t i = 0; i < unused->count && i < COUNT_OF(unused->names); i++)
        buffer_printf(&names, "%s%.200s", i ? ", " : "", unused->names[i]);
    if (unused->count > COUNT_OF(unused->names))
        buffer_printf(&names, " and %zu more", unused->count - COUNT_OF(unused->names));
    link_send_event(job->link, "warning", NULL,
                    "%s stores tensors that the model's config has no place for, so they are neither used nor "
                    "exported: %s",
                    bundle->name, buffer_text(&names));
    buffer_free(&names);
}

// Weights that are not yet downloaded are taken to be as the config says.
bool inspect_job_model(Preparation *job, Error *error) {
    ModelSource source = {.config = &job->config,
                          .lora = job->lora,
                          .weights = job->model.name && !job->weights.remote ? &job->weights.tensors : NULL,
                          .adapter = job->adapter.name ? &job->adapter_weights.tensors : NULL,
                          .fresh_head = !job->keeps_head,
                          .first_new_token = job->first_new_token,
                          .new_tokens = job->new_tokens};
    return (model_config_parse(job->config_json, &job->config, error) &&
            model_inspect(&source, job->objective->add_head, &job->summary, error)) ||
           blame_model(job, error);
}

bool prepare_inspection(Preparation *job, Error *error) {
    if (!inspect_job_model(job, error))
        return false;
    if (job->weights.remote)
        return true;
    if (job->summary.carries && job->config.wrapper)
        link_send_event(job->link, "notice", NULL,
                        "Only the text model of %s is loaded and counted. A whole export has its other parts unchanged",
                        job->model.name);
    if (job->config.wrapper && !job->model.name)
        link_send_event(job->link, "warning", NULL,
                        "Fresh weights are drawn only for the text model, so the result lacks the other towers");
    warn_of_unused(job, &job->model, &job->summary.unused_weights);
    warn_of_unused(job, &job->adapter, &job->summary.unused_in_adapter);
    return true;
}
