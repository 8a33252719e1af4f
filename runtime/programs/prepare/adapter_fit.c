// PEFT saves an adapter's settings as they were given, and is lenient in reading them. This rewrites them in the strict
// form that a spec must have, so that they select the same modules.
#include <stdio.h>
#include <string.h>

#include "runtime/model/network.h"
#include "runtime/model/weights/lora_selection.h"
#include "runtime/programs/prepare/preparation.h"

typedef struct {
    const Preparation *job;
    cJSON *modules; // the full name of each module that has a weight
} Fitter;

static bool add_name(cJSON *names, const char *name) {
    return cJSON_AddItemToArray(names, cJSON_CreateString(name));
}

static bool list_modules(Fitter *fitter, Error *error) {
    ModelConfig untied = fitter->job->config;
    untied.tied = false;
    Network network;
    bool listed = network_build(&untied, NULL, fitter->job->objective->add_head, &network, error) &&
                  ((fitter->modules = cJSON_CreateArray()) || fail_memory(error));
    for (int i = 0; listed && i < network.layout.tensor_count; i++) {
        char *name = network.layout.tensors[i].name, *role = strrchr(name, '.');
        if (strcmp(role, ".weight") == 0) {
            *role = '\0';
            listed = add_name(fitter->modules, name) || fail_memory(error);
        }
    }
    network_free(&network);
    return listed;
}

static const StoredTensor *find_stored(const Preparation *job, const char *module, const char *role) {
    return names_find_in_adapter(&job->adapter_weights.tensors, &job->config, module, role);
}

static void warn_of_idle_name(const Preparation *job, const char *setting, const char *name) {
    link_send_event(job->link, "warning", NULL,
                    "\"%s\" in the %s of %s selects no module of this model, so it is left out", name, setting,
                    job->adapter.name);
}

// PEFT saves a module that the name ends in whole parts, and all inside it. Its older releases also took a part's end.
static bool saves(const Fitter *fitter, const char *name, const char *module) {
    const char *older_head = fitter->job->config.family->anatomy->stored_head;
    if (older_head && strcmp(name, older_head) == 0)
        return strcmp(module, MODEL_HEAD_MODULE) == 0;
    char outer[TENSOR_NAME_SIZE];
    snprintf(outer, sizeof outer, "%s", module);
    for (char *end = outer + strlen(outer); end; end = strrchr(outer, '.')) {
        *end = '\0';
        if (lora_name_matches(name, outer, true))
            return true;
    }
    return lora_name_matches(name, module, false) && find_stored(fitter->job, module, "weight");
}

// Keeps the name if it means the same to us, and otherwise spells out its modules.
static bool fit_saved_name(const Fitter *fitter, const char *name, cJSON *fitted) {
    if (job_classifies(fitter->job) && lora_is_classifier_module(name)) // PEFT lists the heads of all families
        return true;
    bool any = false, same = true;
    for (const cJSON *module = fitter->modules->child; module; module = module->next) {
        bool saved = saves(fitter, name, module->valuestring);
        any = any || saved;
        same = same && saved == lora_name_matches(name, module->valuestring, false);
    }
    if (!any)
        warn_of_idle_name(fitter->job, "modules_to_save", name);
    else if (same)
        return add_name(fitted, name);
    for (const cJSON *module = fitter->modules->child; module; module = module->next)
        if (saves(fitter, name, module->valuestring) && !add_name(fitted, module->valuestring))
            return false;
    return true;
}

static bool is_saved(const Fitter *fitter, const char *module) {
    const cJSON *names = fitter->job->lora->modules_to_save, *name;
    cJSON_ArrayForEach(name, names) {
        if (lora_name_matches(name->valuestring, module, false))
            return true;
    }
    return lora_is_classifier_module(module);
}

static bool fit_target_name(const Fitter *fitter, const char *name, cJSON *fitted) {
    for (const cJSON *module = fitter->modules->child; module; module = module->next)
        if (lora_name_matches(name, module->valuestring, true) && !is_saved(fitter, module->valuestring))
            return add_name(fitted, name);
    if (!lora_is_classifier_module(name)) // "all-linear" lists it, though PEFT then trains it whole
        warn_of_idle_name(fitter->job, "target_modules", name);
    return true;
}

static bool fit_list(const Fitter *fitter, cJSON **names, bool (*fit)(const Fitter *, const char *, cJSON *)) {
    if (!*names || !cJSON_IsArray(*names))
        return true;
    cJSON *fitted = cJSON_CreateArray();
    bool complete = fitted;
    for (const cJSON *name = (*names)->child; complete && name; name = name->next)
        complete = fit(fitter, name->valuestring, fitted);
    cJSON_Delete(*names);
    *names = fitted;
    return complete;
}

static bool target_stored_modules(const Fitter *fitter) {
    cJSON *names = cJSON_CreateArray();
    bool complete = names;
    cJSON_Delete(fitter->job->lora->target_modules);
    FIELD_SET(fitter->job->lora, target_modules, names);
    for (const cJSON *module = fitter->modules->child; complete && module; module = module->next)
        if (find_stored(fitter->job, module->valuestring, "lora_A.weight"))
            complete = add_name(names, module->valuestring);
    return complete;
}

// A model that was resized to other than its tokenizer's size, or shrunk to it, says so only by its stored rows.
static bool fit_vocabulary(Preparation *job, Error *error) {
    char embedding[TENSOR_NAME_SIZE];
    snprintf(embedding, sizeof embedding, "%s%s", model_prefix(&job->config), job->config.family->anatomy->embedding);
    const StoredTensor *table = find_stored(job, job_classifies(job) ? embedding : MODEL_HEAD_MODULE, "weight");
    if (!table || table->rows == job->config.vocabulary || (table->rows < job->config.vocabulary && job->new_tokens))
        return true;
    link_send_event(job->link, "warning", NULL,
                    "%s resized the embedding from %d to %lld rows. Before PEFT loads an adapter of this job, call "
                    "resize_token_embeddings(%lld) on the base model",
                    job->adapter.name, job->config.vocabulary, (long long)table->rows, (long long)table->rows);
    return (model_config_resize(job->config_json, &job->config, (int)min_i64(table->rows, INT32_MAX)) ||
            fail_memory(error)) &&
           model_config_parse(job->config_json, &job->config, error);
}

bool prepare_adapter_fit(Preparation *job, Error *error) {
    if (!job->adapter.name)
        return true;
    if (!job_classifies(job) && find_stored(job, model_classifier(&job->config).output, "weight"))
        return fail_field(error, ERROR_BAD_MODEL, "lora.from",
                          "%s is the adapter of a classifier: set task to \"classification\"", job->adapter.name);
    Fitter fitter = {.job = job};
    bool fitted = list_modules(&fitter, error) &&
                  ((fit_list(&fitter, &job->lora->modules_to_save, fit_saved_name) &&
                    (job->adapter_is_narrowed ? target_stored_modules(&fitter)
                                              : fit_list(&fitter, &job->lora->target_modules, fit_target_name))) ||
                   fail_memory(error));
    cJSON_Delete(fitter.modules);
    return fitted && fit_vocabulary(job, error);
}
