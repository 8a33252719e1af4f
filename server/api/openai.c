#include "server/api/openai.h"

#include <math.h>
#include <stdio.h>

#include "server/api/result_files.h"
#include "server/text.h"

// What a learning_rate_multiplier of 1 stands for: the defaults of TrainingArguments and of DPOConfig.
static const double BASE_LEARNING_RATE = 5e-5, BASE_DPO_LEARNING_RATE = 1e-6;

static const struct {
    const char *name, *argument;
} HYPERPARAMETERS[] = {
    {"n_epochs", "num_train_epochs"},
    {"batch_size", "effective_batch_size"},
    {"learning_rate_multiplier", "learning_rate"},
    {"beta", "beta"}, // the last, since only DPO has it
};

static bool is_dpo(const cJSON *spec) {
    return text_equals(json_string(spec, "task", NULL), "dpo");
}

static const char *method_of(const cJSON *spec) {
    return is_dpo(spec) ? "dpo" : "supervised";
}

static size_t hyperparameter_count(bool with_beta) {
    return COUNT_OF(HYPERPARAMETERS) - !with_beta;
}

static double unit_of(const cJSON *spec, const char *argument) {
    return !text_equals(argument, "learning_rate") ? 1 : is_dpo(spec) ? BASE_DPO_LEARNING_RATE : BASE_LEARNING_RATE;
}

#define fail_request(error, param, ...) fail_field(error, ERROR_INVALID_SPEC, param, __VA_ARGS__)

// Sets `section.key` of the spec, or `key` if `section` is NULL, on behalf of the request's field `source`.
static bool place(cJSON *spec, const char *section, const char *key, cJSON *value, const char *source, Error *error) {
    if (section && !json_get(spec, section))
        json_set(spec, section, cJSON_CreateObject());
    cJSON *target = section ? cJSON_GetObjectItemCaseSensitive(spec, section) : spec;
    if (cJSON_IsObject(target) && !json_get(target, key))
        return json_set(target, key, value) || fail_memory(error);
    cJSON_Delete(value);
    return fail_request(error, source, "%s sets %s%s%s, which the request also gives in another way", source,
                        section ? section : "", section ? "." : "", key);
}

static bool move_field(const cJSON *body, cJSON *spec, const char *source, const char *section, const char *key,
                       Error *error) {
    const cJSON *value = json_get(body, source);
    cJSON_DeleteItemFromObjectCaseSensitive(spec, source);
    return !value || place(spec, section, key, cJSON_Duplicate(value, true), source, error);
}

static bool apply_hyperparameter(cJSON *spec, const cJSON *given, Error *error) {
    for (size_t i = 0; i < hyperparameter_count(is_dpo(spec)); i++) {
        if (!text_equals(given->string, HYPERPARAMETERS[i].name))
            continue;
        if (cJSON_IsNull(given) || text_equals(cJSON_GetStringValue(given), "auto"))
            return true;
        if (!cJSON_IsNumber(given) || given->valuedouble <= 0)
            return fail_request(error, given->string, "%s must be \"auto\" or a number above 0", given->string);
        return place(spec, "args", HYPERPARAMETERS[i].argument,
                     cJSON_CreateNumber(given->valuedouble * unit_of(spec, HYPERPARAMETERS[i].argument)), given->string,
                     error);
    }
    return fail_request(error, given->string,
                        "unknown hyperparameter \"%.100s\": use n_epochs, batch_size, learning_rate_multiplier, or "
                        "with method dpo, beta",
                        given->string);
}

static bool apply_hyperparameters(cJSON *spec, const cJSON *holder, Error *error) {
    const cJSON *all = json_get(holder, "hyperparameters");
    if (all && !cJSON_IsObject(all))
        return fail_request(error, "hyperparameters", "hyperparameters must be an object");
    for (const cJSON *given = all ? all->child : NULL; given; given = given->next)
        if (!apply_hyperparameter(spec, given, error))
            return false;
    return true;
}

static bool apply_method(cJSON *spec, const cJSON *method, Error *error) {
    const char *type = json_string(method, "type", NULL);
    bool dpo = text_equals(type, "dpo");
    if (!method)
        return true;
    if (!dpo && !text_equals(type, "supervised"))
        return fail_request(error, "method.type",
                            "method.type must be \"supervised\" or \"dpo\": no other is implemented");
    // The other type's settings are ignored: clients rely on that for "supervised", and may send both.
    if (dpo && !json_get(method, "dpo") && json_get(json_get(method, "supervised"), "hyperparameters"))
        return fail_request(error, "method.type", "method.type is \"dpo\", but the settings are in method.supervised");
    if (json_get(spec, "task") && is_dpo(spec) != dpo)
        return fail_request(error, "method.type", "method.type \"%s\" contradicts task", type);
    return (!dpo || json_set(spec, "task", cJSON_CreateString("dpo")) || fail_memory(error)) &&
           apply_hyperparameters(spec, json_get(method, type), error);
}

// The default of `args` is a multiplier of 1 only for the other tasks.
static bool settle_learning_rate(cJSON *spec, Error *error) {
    const cJSON *args = json_get(spec, "args");
    return !is_dpo(spec) || (args && !cJSON_IsObject(args)) || json_get(args, "learning_rate") ||
           place(spec, "args", "learning_rate", cJSON_CreateNumber(BASE_DPO_LEARNING_RATE), "method", error);
}

static bool check_request(const cJSON *body, Error *error) {
    if (!json_string(body, "training_file", NULL))
        return fail_request(error, "training_file", "training_file must be the id of an uploaded file");
    if (cJSON_GetArraySize(json_get(body, "integrations")) > 0)
        return fail_request(error, "integrations", "integrations are not implemented");
    return true;
}

cJSON *openai_to_spec(const cJSON *body, Error *error) {
    cJSON *spec = cJSON_Duplicate(body, true);
    cJSON_DeleteItemFromObjectCaseSensitive(spec, "method");
    cJSON_DeleteItemFromObjectCaseSensitive(spec, "hyperparameters");
    cJSON_DeleteItemFromObjectCaseSensitive(spec, "integrations");
    if ((spec || fail_memory(error)) && check_request(body, error) &&
        move_field(body, spec, "training_file", "train_dataset", "path", error) &&
        move_field(body, spec, "validation_file", "eval_dataset", "path", error) &&
        move_field(body, spec, "suffix", NULL, "name", error) &&
        move_field(body, spec, "seed", "args", "seed", error) && apply_method(spec, json_get(body, "method"), error) &&
        apply_hyperparameters(spec, body, error) && settle_learning_rate(spec, error))
        return spec;
    cJSON_Delete(spec);
    return NULL;
}

// NULL if the request has no name of its own for that field of the spec.
static const char *name_in_request(const char *param) {
    static const char *const NAMES[][2] = {
        {"train_dataset.path", "training_file"},
        {"eval_dataset.path", "validation_file"},
        {"train_dataset", "training_file"},
        {"eval_dataset", "validation_file"},
        {"name", "suffix"},
        {"args.seed", "seed"},
        {"args.effective_batch_size", "batch_size"},
        {"args.beta", "beta"},
    };
    for (size_t i = 0; i < COUNT_OF(NAMES); i++)
        if (text_equals(param, NAMES[i][0]))
            return NAMES[i][1];
    return NULL;
}

void openai_rename_params(cJSON *faults, Error *error) {
    const char *name = name_in_request(error->param);
    if (name)
        snprintf(error->param, sizeof error->param, "%s", name);
    for (cJSON *fault = faults ? faults->child : NULL; fault; fault = fault->next)
        if ((name = name_in_request(json_string(fault, "param", NULL))))
            json_set(fault, "param", cJSON_CreateString(name));
}

// A missing value becomes null.
static void put(cJSON *object, const char *key, const cJSON *value) {
    json_set(object, key, value ? cJSON_Duplicate(value, true) : cJSON_CreateNull());
}

static cJSON *hyperparameters_of(const cJSON *spec, bool with_beta) {
    cJSON *all = cJSON_CreateObject();
    for (size_t i = 0; i < hyperparameter_count(with_beta); i++) {
        const char *argument = HYPERPARAMETERS[i].argument;
        // Rounding gives back the multiplier that was sent.
        double value = json_number(json_get(spec, "args"), argument, 0) / unit_of(spec, argument);
        cJSON_AddNumberToObject(all, HYPERPARAMETERS[i].name, round(value * 1e9) / 1e9);
    }
    return all;
}

// Of the first, where there are several.
static const cJSON *dataset_path(const cJSON *spec, const char *key) {
    const cJSON *dataset = json_get(spec, key);
    return json_get(cJSON_IsArray(dataset) ? dataset->child : dataset, "path");
}

static void add_request(cJSON *view, const cJSON *spec) {
    const cJSON *args = json_get(spec, "args");
    cJSON_AddStringToObject(view, "model", json_string(spec, "model", ""));
    const char *training_file = cJSON_GetStringValue(dataset_path(spec, "train_dataset"));
    cJSON_AddStringToObject(view, "training_file", training_file ? training_file : "");
    put(view, "validation_file", dataset_path(spec, "eval_dataset"));
    cJSON_AddNumberToObject(view, "seed", json_number(args, "seed", 0));
    put(view, "metadata", json_get(spec, "metadata"));
    json_set(view, "hyperparameters", hyperparameters_of(spec, false));
    cJSON *method = cJSON_AddObjectToObject(view, "method");
    cJSON_AddStringToObject(method, "type", method_of(spec));
    json_set(cJSON_AddObjectToObject(method, method_of(spec)), "hyperparameters",
             hyperparameters_of(spec, is_dpo(spec)));
}

static void add_outcome(cJSON *view, const cJSON *job) {
    const cJSON *progress = json_get(job, "progress"), *failure = json_get(job, "error");
    const char *state = json_string(job, "state", "");
    cJSON_AddStringToObject(view, "status", text_equals(state, "preparing") ? "validating_files" : state);
    put(view, "finished_at", json_get(job, "finished_at"));
    // A job's id is what another job takes as its model.
    put(view, "fine_tuned_model", json_get(job, "artifacts_path") ? json_get(job, "id") : NULL);
    put(view, "trained_tokens", json_get(job, "finished_at") ? json_get(progress, "tokens_seen") : NULL);
    double finish = json_number(job, "updated_at", 0) + json_number(progress, "eta_seconds", NAN);
    cJSON_AddNumberToObject(view, "estimated_finish", text_equals(state, "running") ? ceil(finish) : NAN);
    json_set(view, "result_files", result_files_of(job));
    put(view, "error", failure);
}

cJSON *openai_job(const cJSON *job) {
    cJSON *view = job ? cJSON_CreateObject() : NULL;
    put(view, "id", json_get(job, "id"));
    cJSON_AddStringToObject(view, "object", "fine_tuning.job");
    cJSON_AddStringToObject(view, "organization_id", "lockstep");
    put(view, "created_at", json_get(job, "created_at"));
    add_request(view, json_get(job, "spec"));
    add_outcome(view, job);
    return view;
}

static cJSON *start_record(const cJSON *record, const char *prefix, const char *object) {
    cJSON *view = record ? cJSON_CreateObject() : NULL;
    char id[48];
    snprintf(id, sizeof id, "%s%lld", prefix, (long long)json_integer(record, "id", 0));
    cJSON_AddStringToObject(view, "id", id);
    cJSON_AddStringToObject(view, "object", object);
    cJSON_AddNumberToObject(view, "created_at", floor(json_number(record, "time", 0)));
    return view;
}

static void add_metrics_event(cJSON *view, const cJSON *record, bool training) {
    char message[96];
    snprintf(message, sizeof message, "Step %lld: %s loss=%.4f", (long long)json_integer(record, "step", 0),
             training ? "training" : "validation", json_number(record, "loss", NAN));
    cJSON_AddStringToObject(view, "message", message);
    put(view, "data", record);
    put(cJSON_GetObjectItemCaseSensitive(view, "data"), training ? "train_loss" : "full_valid_loss",
        json_get(record, "loss"));
}

static const char *level_of(const cJSON *record) {
    const char *type = json_string(record, "type", "");
    if (text_equals(type, "state") && text_equals(json_string(json_get(record, "data"), "state", NULL), "failed"))
        return "error";
    return text_after(type, "worker_") || text_equals(type, "micro_batch_reduced") ? "warn" : "info";
}

cJSON *openai_event(const cJSON *record) {
    cJSON *view = start_record(record, OPENAI_EVENT_PREFIX, "fine_tuning.job.event");
    const char *type = json_string(record, "type", "");
    bool training = text_equals(type, "metrics"), measured = training || text_equals(type, "evaluation");
    cJSON_AddStringToObject(view, "level", level_of(record));
    cJSON_AddStringToObject(view, "type", measured ? "metrics" : "message");
    if (measured) {
        add_metrics_event(view, record, training);
    } else {
        cJSON_AddStringToObject(view, "message", json_string(record, "message", type));
        put(view, "data", json_get(record, "data"));
    }
    return view;
}

cJSON *openai_checkpoint(const char *job_id, const cJSON *checkpoint, const cJSON *metrics, const cJSON *evaluation) {
    cJSON *view = start_record(checkpoint, OPENAI_CHECKPOINT_PREFIX, "fine_tuning.job.checkpoint");
    int64_t step = json_integer(checkpoint, "step", 0);
    char model[160];
    snprintf(model, sizeof model, "%s@%lld", job_id, (long long)step);
    cJSON_AddStringToObject(view, "fine_tuning_job_id", job_id);
    cJSON_AddStringToObject(view, "fine_tuned_model_checkpoint", model);
    cJSON_AddNumberToObject(view, "step_number", (double)step);
    cJSON *figures = cJSON_AddObjectToObject(view, "metrics");
    cJSON_AddNumberToObject(figures, "step", (double)step);
    if (json_integer(metrics, "step", -1) == step)
        put(figures, "train_loss", json_get(metrics, "loss"));
    if (json_integer(evaluation, "step", -1) == step) {
        put(figures, "full_valid_loss", json_get(evaluation, "loss"));
        put(figures, "full_valid_mean_token_accuracy", json_get(evaluation, "accuracy"));
    }
    return view;
}
