// The rules that relate one field to another. Each field's own rules are in the table.
#include "runtime/common/spec/spec.h"

#include <string.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/spec/spec_fields.h"

enum { DEFAULT_LOGGING_STEPS = 500 };

static cJSON *member(cJSON *object, const char *key) {
    return json_get(object, key) ? cJSON_GetObjectItemCaseSensitive(object, key) : NULL;
}

static bool is(const cJSON *object, const char *key, const char *value) {
    return strcmp(json_string(object, key, ""), value) == 0;
}

static bool put(cJSON *object, const char *key, cJSON *value, Error *error) {
    return json_set(object, key, value) || fail_memory(error);
}

static bool check_split(const cJSON *held_out, Error *error) {
    bool more = json_integer(held_out, "skip", 0) || json_bool(held_out, "concatenate", false) ||
                !json_bool(held_out, "append_eos", true) || json_get(held_out, "limit");
    for (const cJSON *option = held_out->child; option; option = option->next)
        more = more || cJSON_IsString(option);
    if (more)
        return fail_spec(error, "eval_dataset.split",
                         "eval_dataset.split holds out training rows, and takes no other field beside it");
    return true;
}

// A pasted TrainingArguments also brings dozens of warnings about ignored fields, which must not bury this one.
static bool warn_nothing_trains(cJSON *warnings, Error *error) {
    if (!warnings)
        return true;
    cJSON *warning = cJSON_CreateString(
        "this job will not train: args.do_train is false, so it only evaluates, though it has a train_dataset. "
        "TrainingArguments.to_dict() gives false unless it was set; to train, set args.do_train to true");
    return (warning && cJSON_InsertItemInArray(warnings, 0, warning)) || fail_memory(error);
}

static bool check_datasets(const cJSON *spec, cJSON *warnings, Error *error) {
    const cJSON *train = json_get(spec, "train_dataset"), *eval = json_get(spec, "eval_dataset");
    bool trains = json_bool(json_get(spec, "args"), "do_train", true), splits = json_get(eval, "split");
    if (!train && (trains || splits))
        return fail_spec(error, "train_dataset", "train_dataset is required");
    if (json_get(train, "split"))
        return fail_spec(error, "train_dataset.split", "split belongs in eval_dataset");
    if (train && !json_get(train, "path"))
        return fail_spec(error, "train_dataset.path", "train_dataset.path is required");
    if (eval && !splits && !json_get(eval, "path"))
        return fail_spec(error, "eval_dataset.path", "eval_dataset needs a path or a split");
    if (!trains && !eval)
        return fail_spec(error, "args.do_train", "args.do_train is false and there is no eval_dataset: nothing to do");
    if (!trains && train && !warn_nothing_trains(warnings, error))
        return false;
    return !eval || !splits || check_split(eval, error);
}

// The first field that is set and means nothing without an eval_dataset, or NULL.
static const char *field_needing_evaluation(const cJSON *spec) {
    const cJSON *args = json_get(spec, "args");
    return !is(args, "eval_strategy", "no")                   ? "args.eval_strategy"
           : json_bool(args, "eval_on_start", false)          ? "args.eval_on_start"
           : json_bool(args, "load_best_model_at_end", false) ? "args.load_best_model_at_end"
           : is(args, "save_strategy", "best")                ? "args.save_strategy"
           : json_bool(spec, "save_predictions", false)       ? "save_predictions"
                                                              : NULL;
}

static bool settle_evaluation(const cJSON *spec, cJSON *args, cJSON *warnings, Error *error) {
    const char *needy = field_needing_evaluation(spec);
    if (needy && !json_get(spec, "eval_dataset"))
        return fail_spec(error, needy, "%s needs an eval_dataset", needy);
    bool by_steps = is(args, "eval_strategy", "steps"), has_interval = json_number(args, "eval_steps", 0) > 0;
    if (by_steps && !has_interval) {
        double interval = json_number(args, "logging_steps", DEFAULT_LOGGING_STEPS);
        if (interval == 0)
            return fail_spec(error, "args.eval_steps", "args.eval_strategy \"steps\" needs args.eval_steps");
        if (!put(args, "eval_steps", cJSON_CreateNumber(interval), error))
            return false;
    } else if (json_get(args, "logging_steps")) {
        fields_warn(warnings, "args.logging_steps is ignored: every step has a metrics record");
    }
    if (!by_steps && has_interval)
        fields_warn(warnings, "args.eval_steps is ignored: args.eval_strategy is not \"steps\"");

    const char *metric = json_string(args, "metric_for_best_model", "");
    if (strncmp(metric, "eval_", 5) == 0 && !put(args, "metric_for_best_model", cJSON_CreateString(metric + 5), error))
        return false;
    bool greater = json_bool(args, "greater_is_better", is(args, "metric_for_best_model", "accuracy"));
    return put(args, "greater_is_better", cJSON_CreateBool(greater), error);
}

static bool settle_schedule(cJSON *args, cJSON *warnings, Error *error) {
    if (json_bool(args, "do_train", true) && json_number(args, "max_steps", 0) <= 0 &&
        json_number(args, "num_train_epochs", 0) == 0)
        return fail_spec(error, "args.num_train_epochs", "args.num_train_epochs must be above 0, or max_steps set");
    bool by_steps = json_number(args, "warmup_steps", 0) > 0, by_ratio = json_number(args, "warmup_ratio", 0) > 0;
    if (by_steps && by_ratio)
        fields_warn(warnings, "args.warmup_ratio is ignored: args.warmup_steps is set");
    if ((by_steps || by_ratio) && is(args, "lr_scheduler_type", "constant"))
        fields_warn(warnings, "the \"constant\" schedule has no warm-up; \"constant_with_warmup\" has");
    return !by_steps || put(args, "warmup_ratio", cJSON_CreateNull(), error);
}

static bool settle_batch(const cJSON *spec, cJSON *args, Error *error) {
    if (json_get(args, "effective_batch_size"))
        return true;
    double size = json_number(args, "per_device_train_batch_size", 1) *
                  json_number(args, "gradient_accumulation_steps", 1) * json_number(spec, "workers", 1);
    if (size > SPEC_MAX_BATCH)
        return fail_spec(error, "args.effective_batch_size", "the effective batch size is %.0f, and the limit is %d",
                         size, SPEC_MAX_BATCH);
    return put(args, "effective_batch_size", cJSON_CreateNumber(size), error);
}

// Takes the meaning that Transformers gives to some values, and leaves only used fields in `args`.
static bool fold_arguments(const cJSON *given, cJSON *spec, cJSON *args, Error *error) {
    if (json_bool(args, "bf16", false) && json_bool(args, "fp16", false))
        return fail_spec(error, "args.fp16", "at most one of args.bf16 and args.fp16 can be true");
    bool use_cpu = json_bool(args, "use_cpu", false), sequential = is(args, "train_sampling_strategy", "sequential");
    if (use_cpu && is(spec, "device", "cuda"))
        return fail_spec(error, "args.use_cpu", "args.use_cpu contradicts device \"cuda\"");
    if (sequential && json_bool(given, "shuffle", false))
        return fail_spec(error, "args.shuffle", "args.shuffle contradicts train_sampling_strategy \"sequential\"");
    for (const Field *field = SPEC_ARGUMENT_FIELDS; field->name; field++)
        if (field->role == FIELD_FOLDED)
            cJSON_DeleteItemFromObjectCaseSensitive(args, field->name);
    bool unclipped = cJSON_IsNull(cJSON_GetObjectItemCaseSensitive(given, "max_grad_norm"));
    return (!use_cpu || put(spec, "device", cJSON_CreateString("cpu"), error)) &&
           (!sequential || put(args, "shuffle", cJSON_CreateFalse(), error)) &&
           (!unclipped || put(args, "max_grad_norm", cJSON_CreateNumber(0), error)) &&
           (json_number(args, "save_total_limit", 0) > 0 || put(args, "save_total_limit", cJSON_CreateNull(), error));
}

int spec_gpus_per_worker(const cJSON *spec) {
    return (int)max_i64(1, json_integer(spec, "gpus_per_worker", 1));
}

static bool settle_placement(cJSON *spec, Error *error) {
    int nodes = (int)json_integer(spec, "nodes", 1), workers = (int)json_integer(spec, "workers", nodes);
    int picked = cJSON_GetArraySize(json_get(spec, "devices"));
    bool on_cpu = is(spec, "device", "cpu");
    if (workers < nodes)
        return fail_spec(error, "nodes", "nodes is %d, but workers is only %d", nodes, workers);
    if (picked && json_get(spec, "nodes"))
        return fail_spec(error, "devices", "devices picks GPUs of the server's own host, so it cannot go with nodes");
    if (on_cpu && workers > SPEC_MAX_CPU_WORKERS * nodes)
        return fail_spec(error, "workers", "workers is %d, and the limit is %d CPU workers on a host", workers,
                         SPEC_MAX_CPU_WORKERS);
    if (!picked)
        return true;
    if (on_cpu)
        return fail_spec(error, "devices", "devices picks GPUs, but device is \"cpu\"");
    if (workers * spec_gpus_per_worker(spec) > picked)
        return fail_spec(error, "workers", "the workers need %d GPUs, but devices lists only %d",
                         workers * spec_gpus_per_worker(spec), picked);
    return put(spec, "device", cJSON_CreateString("cuda"), error);
}

// The settings of an adapter that is continued come from its folder, so they get no defaults here.
static bool settle_lora(const cJSON *given, cJSON *lora, Error *error) {
    for (const char *const *name = LORA_SETTINGS; json_get(lora, "from") && *name; name++)
        if (!json_get(given, *name) && !put(lora, *name, cJSON_CreateNull(), error))
            return false;
    return true;
}

static const char *const COMMAND_FIELDS[] = {"command", "cwd", "env", "gpus_per_worker", NULL};
static const char *const SHARED_FIELDS[] = {"name",         "workers",  "device",   "devices",
                                            "nodes",        "priority", "metadata", "stall_timeout_seconds",
                                            "max_restarts", NULL};

static bool settle_command_gpus(cJSON *spec, Error *error) {
    int64_t each = json_integer(spec, "gpus_per_worker", -1);
    if (each < 0)
        return true;
    if (is(spec, "device", each ? "cpu" : "cuda"))
        return fail_spec(error, "gpus_per_worker", "gpus_per_worker is %lld, but device is \"%s\"", (long long)each,
                         each ? "cpu" : "cuda");
    return put(spec, "device", cJSON_CreateString(each ? "cuda" : "cpu"), error) &&
           (each < 2 || !is(spec, "workers", "auto") ||
            put(spec, "workers", cJSON_CreateNumber(json_number(spec, "nodes", 1)), error));
}

// The fields of training are null, and so is a stall limit that was not given: docs/commands.md says what then holds.
static bool settle_command(const cJSON *given, cJSON *spec, Error *error) {
    for (const Field *field = SPEC_FIELDS; field->name; field++) {
        if (field->role != FIELD_USED || fields_is_among(COMMAND_FIELDS, field->name) ||
            fields_is_among(SHARED_FIELDS, field->name))
            continue;
        if (json_get(given, field->name))
            return fail_spec(error, field->name, "%s does not apply to a job with a command", field->name);
        if (!put(spec, field->name, cJSON_CreateNull(), error))
            return false;
    }
    return (json_get(given, "max_restarts") || put(spec, "max_restarts", cJSON_CreateNumber(0), error)) &&
           (json_get(given, "stall_timeout_seconds") ||
            put(spec, "stall_timeout_seconds", cJSON_CreateNull(), error)) &&
           settle_command_gpus(spec, error) && settle_placement(spec, error);
}

static bool settle(const cJSON *given, cJSON *spec, cJSON *warnings, Error *error) {
    if (json_get(spec, "command"))
        return settle_command(given, spec, error);
    for (const char *const *name = COMMAND_FIELDS; *name; name++)
        if (json_get(spec, *name))
            return fail_spec(error, *name, "%s applies only to a job with a command", *name);
    if (!json_get(spec, "model"))
        return fail_spec(error, "model", "model is required");
    cJSON *args = member(spec, "args");
    return check_datasets(spec, warnings, error) && settle_evaluation(spec, args, warnings, error) &&
           settle_schedule(args, warnings, error) && fold_arguments(json_get(given, "args"), spec, args, error) &&
           settle_placement(spec, error) && settle_batch(spec, args, error) &&
           settle_lora(json_get(given, "lora"), member(spec, "lora"), error);
}

cJSON *spec_normalize(const cJSON *spec, cJSON *warnings, Error *error) {
    cJSON *normalized = fields_normalize(SPEC_FIELDS, spec, warnings, error);
    if (normalized && settle(spec, normalized, warnings, error))
        return normalized;
    cJSON_Delete(normalized);
    return NULL;
}

static const char *const RESUME_FIELDS[] = {"workers", "device", "devices", "nodes", "memory_limit_bytes"};

static bool apply_changes(cJSON *spec, const cJSON *changes, Error *error) {
    if (changes && !cJSON_IsObject(changes))
        return fail(error, ERROR_INVALID_SPEC, "expected a JSON object");
    // The old choice of GPUs goes with the old device, and the old device with the old choice.
    if (json_get(changes, "device") && !is(changes, "device", "cuda") &&
        !put(spec, "devices", cJSON_CreateNull(), error))
        return false;
    if (json_get(changes, "devices") && !put(spec, "device", cJSON_CreateNull(), error))
        return false;
    for (const cJSON *change = changes ? changes->child : NULL; change; change = change->next) {
        size_t known = 0;
        while (known < COUNT_OF(RESUME_FIELDS) && strcmp(change->string, RESUME_FIELDS[known]) != 0)
            known++;
        if (known == COUNT_OF(RESUME_FIELDS))
            return fail_spec(error, change->string,
                             "a resume can change workers, device, devices, nodes and memory_limit_bytes, but not %s",
                             change->string);
        if (!put(spec, change->string, cJSON_Duplicate(change, true), error))
            return false;
    }
    return true;
}

bool spec_apply_resume(cJSON *spec, const cJSON *changes, Error *error) {
    cJSON *draft = cJSON_Duplicate(spec, true), *checked = NULL;
    if (draft ? apply_changes(draft, changes, error) : fail_memory(error))
        checked = spec_normalize(draft, NULL, error);
    bool applied = checked;
    for (size_t i = 0; applied && i < COUNT_OF(RESUME_FIELDS); i++)
        applied =
            put(spec, RESUME_FIELDS[i], cJSON_DetachItemFromObjectCaseSensitive(checked, RESUME_FIELDS[i]), error);
    cJSON_Delete(draft);
    cJSON_Delete(checked);
    return applied;
}
