// LoRA's settings, from the spec or from the adapter that it continues.
#include <stdio.h>
#include <string.h>

#include "runtime/common/spec/validation.h"
#include "runtime/model/weights/lora_selection.h"
#include "runtime/programs/prepare/preparation.h"

#define CONFIG_FILE "adapter_config.json"

static bool is_unset(const cJSON *value) {
    return cJSON_IsNull(value) || cJSON_IsFalse(value) || (cJSON_IsObject(value) && !value->child) ||
           (cJSON_IsArray(value) && !value->child);
}

// The way the weights began is history, unless it also changed the base model.
static bool is_history(const cJSON *entry) {
    static const char *const PLAIN_STARTS[] = {"gaussian", "eva", "orthogonal", NULL};
    if (strcmp(entry->string, "init_lora_weights") == 0)
        return cJSON_IsBool(entry) || choice_index(PLAIN_STARTS, cJSON_GetStringValue(entry)) >= 0;
    return strcmp(entry->string, "eva_config") == 0;
}

// Each PEFT release saves new settings, which mean nothing while they are unset.
static void drop_inert_settings(cJSON *config) {
    for (cJSON *entry = config->child, *next; entry; entry = next) {
        next = entry->next;
        if (is_history(entry) || (is_unset(entry) && !fields_find(LORA_FIELDS, entry->string)))
            cJSON_Delete(cJSON_DetachItemViaPointer(config, entry));
    }
}

// These only choose among target_modules, and the stored tensors show what they chose. Returns whether any was set.
static bool drop_narrowing_settings(cJSON *config) {
    static const char *const NAMES[] = {"exclude_modules", "layers_to_transform", "layers_pattern"};
    bool narrowed = false;
    for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
        cJSON *value = cJSON_DetachItemFromObjectCaseSensitive(config, NAMES[i]);
        narrowed = narrowed || (value && !is_unset(value));
        cJSON_Delete(value);
    }
    return narrowed;
}

// A checkpoint has no adapter_config.json, but its job recorded the same settings.
static cJSON *read_job_settings(Preparation *job, Error *error) {
    const Bundle *bundle = &job->adapter;
    job->adapter_job = bundle_read_prepared(bundle, error);
    const cJSON *recorded = json_get(job->adapter_job, "lora");
    if (json_bool(recorded, LORA_REPLACES_FROZEN, false) && bundle_is_checkpoint(bundle)) {
        error_set_field(error, ERROR_BAD_MODEL, bundle->param,
                        "%s lacks the frozen weights that came with its job's adapter, since a checkpoint holds only "
                        "what trains; export that step, and name the job",
                        bundle->name);
        return NULL;
    }
    cJSON *settings = cJSON_Duplicate(recorded, true);
    cJSON_DeleteItemFromObjectCaseSensitive(settings, LORA_REPLACES_FROZEN);
    if (job->adapter_job && !settings)
        fail_field(error, ERROR_BAD_MODEL, bundle->param, "%s trained no adapter; give it as model", bundle->name);
    return settings;
}

static bool read_settings(Preparation *job, LoraSpec *settings, Error *error) {
    const Bundle *bundle = &job->adapter;
    cJSON *config = NULL;
    if (bundle->job_folder)
        config = read_job_settings(job, error);
    else if (bundle_read_json(bundle, CONFIG_FILE, &config, error) && !config)
        bundle_lacks(bundle, CONFIG_FILE, "", error);
    if (!config)
        return false;
    drop_inert_settings(config);
    job->adapter_is_narrowed = drop_narrowing_settings(config);
    bool read = fields_validate(LORA_FIELDS, config, error) && fields_read(LORA_FIELDS, config, settings, error) &&
                fields_fill(LORA_FIELDS, settings, error);
    cJSON_Delete(config);
    if (!read) {
        error_wrap(error, ERROR_BAD_MODEL, CONFIG_FILE " of %s", bundle->name);
        snprintf(error->param, sizeof error->param, "%s", bundle->param);
    }
    return read;
}

static bool adopt_setting(Preparation *job, const Field *field, const LoraSpec *settings, Error *error) {
    cJSON *given = field_to_json(field, job->lora), *theirs = field_to_json(field, settings);
    bool adopted = (given && theirs) || fail_memory(error);
    if (adopted && !cJSON_IsNull(given) && !cJSON_Compare(given, theirs, true))
        link_send_event(job->link, "warning", NULL, "lora.%s is ignored: the settings of %s apply", field->name,
                        job->adapter.name);
    field_unset(field, job->lora);
    adopted = adopted && (cJSON_IsNull(theirs) || field_set(field, theirs, job->lora, error));
    cJSON_Delete(given);
    cJSON_Delete(theirs);
    return adopted;
}

static bool adopt_settings(Preparation *job, Error *error) {
    LoraSpec settings = {0};
    bool adopted = read_settings(job, &settings, error);
    for (const Field *field = LORA_FIELDS; adopted && field->name; field++)
        adopted = !(field->flags & FIELD_OF_ADAPTER) || adopt_setting(job, field, &settings, error);
    fields_free(LORA_FIELDS, &settings);
    return adopted;
}

bool prepare_adapter(Preparation *job, Error *error) {
    job->lora = job->spec.has.lora ? &job->spec.lora : NULL;
    const char *from = job->spec.lora.from;
    return !from || (bundle_open(&job->adapter, job->link, &job->spec, from, "lora.from", CONFIG_FILE, error) &&
                     adopt_settings(job, error) &&
                     bundle_read_json(&job->adapter, "generation_config.json", &job->adapter_generation_json, error) &&
                     weight_files_open_adapter(&job->adapter_weights, &job->adapter, error));
}

bool prepare_new_token_modules(Preparation *job, Error *error) {
    if (!job->lora || !job->new_tokens)
        return true;
    int named = cJSON_GetArraySize(job->lora->modules_to_save);
    TokenTables tables = lora_token_tables(&job->config, job_classifies(job));
    if (!lora_save_token_tables(job->lora, &job->config, job_classifies(job), error))
        return false;
    const char *first = tables.modules[0], *last = tables.modules[1], *between = tables.modules[2];
    if (cJSON_GetArraySize(job->lora->modules_to_save) > named)
        link_send_event(job->link, "notice", NULL,
                        "The new tokens' rows must train, so lora.modules_to_save now has %s%s%s%s%s", first,
                        between ? ", " : "", between ? between : "", last ? " and " : "", last ? last : "");
    return true;
}

static bool has_adapters_base(const Preparation *job) {
    const char *theirs = json_string(json_get(json_get(job->adapter_job, "plan"), "hashes"), "weights", NULL);
    if (theirs || job->weights.count)
        return theirs && strcmp(theirs, job->weights.digest.hex) == 0;
    return json_integer(job->adapter_job, "seed", 0) == job->spec.args.seed;
}

// An adapter fits any base of the same shape, and means little on all but its own.
bool prepare_base_warning(Preparation *job, Error *error) {
    (void)error;
    if (!job->adapter_job || job->weights.remote)
        return true;
    const cJSON *theirs = json_get(job->adapter_job, "quantization");
    cJSON *ours = job->quantization ? fields_to_json(QUANTIZATION_FIELDS, job->quantization, 0) : NULL;
    if (!has_adapters_base(job))
        link_send_event(job->link, "warning", NULL, "%s trained its adapter on other base weights: %s",
                        job->adapter.name, json_string(job->adapter_job, "base_model", "fresh ones"));
    else if (theirs && !cJSON_Compare(theirs, ours, true))
        link_send_event(job->link, "warning", NULL, "%s trained its adapter on a 4-bit base, and this job has %s",
                        job->adapter.name, ours ? "another quantization" : "no quantization");
    else if (!theirs && ours)
        link_send_event(job->link, "warning", NULL, "%s trained its adapter without quantization", job->adapter.name);
    cJSON_Delete(ours);
    return true;
}
