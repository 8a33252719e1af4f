// The rules between fields. Those of a single field are in its row.
#include "runtime/common/spec/spec.h"

#include <string.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/spec/validation.h"

enum { DEFAULT_LOGGING_STEPS = 500 };

int spec_gpus_per_worker(const Spec *spec) {
    return (int)max_i64(1, spec->gpus_per_worker);
}

const char *spec_model_name(const Spec *spec) {
    return cJSON_GetStringValue(spec->model);
}

static bool applies(const Field *field, const Spec *spec) {
    return field->flags & FIELD_FOR_ALL || (bool)(field->flags & FIELD_FOR_COMMANDS) == spec->has.command;
}

static bool check_all_apply(const Spec *spec, Error *error) {
    for (const Field *field = SPEC_FIELDS; field->name; field++)
        if (field_is_set(field, spec) && !applies(field, spec))
            return fail_spec(error, field->name, "%s %s a job with a command", field->name,
                             spec->has.command ? "does not apply to" : "applies only to");
    return true;
}

// A command has defaults of its own (docs/commands.md), and an adapter that is continued takes them from its folder.
static bool fill_in(Spec *spec, Error *error) {
    const Spec given = *spec;
    if (!fields_fill(SPEC_FIELDS, spec, error))
        return false;
    for (const Field *field = SPEC_FIELDS; field->name; field++)
        if (!applies(field, spec))
            field_unset(field, spec);
    for (const Field *field = LORA_FIELDS; spec->lora.from && field->name; field++)
        if (field->flags & FIELD_OF_ADAPTER && !field_is_set(field, &given.lora))
            field_unset(field, &spec->lora);
    if (spec->has.command) {
        spec->max_restarts = given.max_restarts;
        spec->stall_timeout_seconds = given.stall_timeout_seconds;
        spec->has.stall_timeout_seconds = given.has.stall_timeout_seconds;
    }
    return true;
}

static bool check_split(const DatasetSpec *held_out, Error *error) {
    DatasetSpec plain = {.split = cJSON_Duplicate(held_out->split, false), .has.split = true};
    cJSON *given = fields_to_json(DATASET_FIELDS, held_out, 0);
    cJSON *allowed = fields_fill(DATASET_FIELDS, &plain, error) ? fields_to_json(DATASET_FIELDS, &plain, 0) : NULL;
    bool valid = given && allowed ? cJSON_Compare(given, allowed, true) ||
                                        fail_spec(error, "eval_dataset.split",
                                                  "eval_dataset.split holds out training rows, and takes no other "
                                                  "field beside it")
                                  : fail_memory(error);
    cJSON_Delete(given);
    cJSON_Delete(allowed);
    fields_free(DATASET_FIELDS, &plain);
    return valid;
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

static bool check_paths(const char *name, const DatasetSpec *first, bool evaluates, Error *error) {
    bool may_hold_out = evaluates && !first->next;
    for (const DatasetSpec *dataset = first; dataset; dataset = dataset->next) {
        FieldPath param = dataset_param(name, first, dataset), path = field_path(param.text, "path");
        bool holds_out = dataset_held_out_share(dataset) > 0;
        if (holds_out && !may_hold_out)
            return fail_spec(error, field_path(param.text, "split").text,
                             "a share to hold out as split belongs in eval_dataset, alone");
        if (!holds_out && !dataset->path)
            return may_hold_out ? fail_spec(error, path.text, "%s needs a path or a split", name)
                                : fail_spec(error, path.text, "%s is required", path.text);
    }
    return true;
}

static bool check_datasets(const Spec *spec, cJSON *warnings, Error *error) {
    bool trains = spec->args.do_train, splits = dataset_held_out_share(&spec->eval_dataset) > 0;
    if (!spec->has.train_dataset && (trains || splits))
        return fail_spec(error, "train_dataset", "train_dataset is required");
    if ((spec->has.train_dataset && !check_paths("train_dataset", &spec->train_dataset, false, error)) ||
        (spec->has.eval_dataset && !check_paths("eval_dataset", &spec->eval_dataset, true, error)))
        return false;
    if (!trains && !spec->has.eval_dataset)
        return fail_spec(error, "args.do_train", "args.do_train is false and there is no eval_dataset: nothing to do");
    if (!trains && spec->has.train_dataset && !warn_nothing_trains(warnings, error))
        return false;
    return !splits || check_split(&spec->eval_dataset, error);
}

// The first field that is set and means nothing without an eval_dataset, or NULL.
static const char *field_needing_evaluation(const Spec *spec) {
    const Arguments *args = &spec->args;
    return args->eval_strategy != STRATEGY_NO     ? "args.eval_strategy"
           : args->eval_on_start                  ? "args.eval_on_start"
           : args->load_best_model_at_end         ? "args.load_best_model_at_end"
           : args->save_strategy == STRATEGY_BEST ? "args.save_strategy"
           : spec->save_predictions               ? "save_predictions"
                                                  : NULL;
}

static bool settle_evaluation(Spec *spec, cJSON *warnings, Error *error) {
    Arguments *args = &spec->args;
    const char *needy = field_needing_evaluation(spec);
    if (needy && !spec->has.eval_dataset)
        return fail_spec(error, needy, "%s needs an eval_dataset", needy);
    bool by_steps = args->eval_strategy == STRATEGY_STEPS, has_interval = args->eval_steps > 0;
    if (by_steps && !has_interval) {
        FIELD_SET(args, eval_steps, args->has.logging_steps ? args->logging_steps : DEFAULT_LOGGING_STEPS);
        if (args->eval_steps == 0)
            return fail_spec(error, "args.eval_steps", "args.eval_strategy \"steps\" needs args.eval_steps");
    } else if (args->has.logging_steps) {
        fields_warn(warnings, "args.logging_steps is ignored: every step has a metrics record");
    }
    if (!by_steps && has_interval)
        fields_warn(warnings, "args.eval_steps is ignored: args.eval_strategy is not \"steps\"");

    char *metric = args->metric_for_best_model;
    if (strncmp(metric, "eval_", 5) == 0)
        memmove(metric, metric + 5, strlen(metric + 5) + 1);
    if (!args->has.greater_is_better)
        FIELD_SET(args, greater_is_better, strcmp(metric, "loss") != 0 && strcmp(metric, "perplexity") != 0);
    return true;
}

static bool settle_schedule(Arguments *args, cJSON *warnings, Error *error) {
    if (args->do_train && args->max_steps <= 0 && args->num_train_epochs == 0)
        return fail_spec(error, "args.num_train_epochs", "args.num_train_epochs must be above 0, or max_steps set");
    bool by_steps = args->warmup_steps > 0, by_ratio = args->warmup_ratio > 0;
    if (by_steps && by_ratio)
        fields_warn(warnings, "args.warmup_ratio is ignored: args.warmup_steps is set");
    if ((by_steps || by_ratio) && args->lr_scheduler_type == SCHEDULE_CONSTANT)
        fields_warn(warnings, "the \"constant\" schedule has no warm-up; \"constant_with_warmup\" has");
    if (by_steps)
        FIELD_UNSET(args, warmup_ratio);
    return true;
}

static bool check_quantization(const Spec *spec, Error *error) {
    const char *type = spec->quantization.bnb_4bit_quant_type;
    if (!spec->has.quantization)
        return true;
    if (!quantization_is_nf4(&spec->quantization))
        return fail_spec(error, "quantization.bnb_4bit_quant_type",
                         "quantization to \"%.40s\"%s is not implemented; ask for \"nf4\"", type,
                         strcmp(type, "fp4") == 0 ? ", which is the default of bnb_4bit_quant_type," : "");
    return spec->has.lora || !spec->args.do_train ||
           fail_spec(error, "quantization", "4-bit weights cannot train: quantization needs lora, or do_train false");
}

static bool settle_batch(Spec *spec, Error *error) {
    Arguments *args = &spec->args;
    if (args->has.effective_batch_size)
        return true;
    int64_t size = args->per_device_train_batch_size * args->gradient_accumulation_steps * max_i64(1, spec->workers);
    if (size > SPEC_MAX_BATCH)
        return fail_spec(error, "args.effective_batch_size", "the effective batch size is %lld, and the limit is %d",
                         (long long)size, SPEC_MAX_BATCH);
    FIELD_SET(args, effective_batch_size, size);
    return true;
}

// Takes the meaning that Transformers gives to some values.
static bool fold_arguments(Spec *spec, bool asked_to_shuffle, Error *error) {
    Arguments *args = &spec->args;
    bool sequential = args->train_sampling_strategy == SAMPLING_SEQUENTIAL;
    if (args->bf16 && args->fp16)
        return fail_spec(error, "args.fp16", "at most one of args.bf16 and args.fp16 can be true");
    if (args->use_cpu && spec->device == SPEC_DEVICE_CUDA)
        return fail_spec(error, "args.use_cpu", "args.use_cpu contradicts device \"cuda\"");
    if (sequential && asked_to_shuffle)
        return fail_spec(error, "args.shuffle", "args.shuffle contradicts train_sampling_strategy \"sequential\"");
    if (args->use_cpu)
        spec->device = SPEC_DEVICE_CPU;
    if (sequential)
        args->shuffle = false;
    if (args->save_total_limit <= 0)
        FIELD_UNSET(args, save_total_limit);
    return true;
}

static bool settle_command_gpus(Spec *spec, Error *error) {
    int64_t each = spec->gpus_per_worker;
    if (spec->device == (each ? SPEC_DEVICE_CPU : SPEC_DEVICE_CUDA))
        return fail_spec(error, "gpus_per_worker", "gpus_per_worker is %lld, but device is \"%s\"", (long long)each,
                         each ? "cpu" : "cuda");
    spec->device = each ? SPEC_DEVICE_CUDA : SPEC_DEVICE_CPU;
    if (each > 1 && spec->workers == SPEC_AUTO_WORKERS)
        spec->workers = max_i64(1, spec->nodes);
    return true;
}

static bool settle_placement(Spec *spec, Error *error) {
    if (spec->has.gpus_per_worker && !settle_command_gpus(spec, error))
        return false;
    int nodes = (int)max_i64(1, spec->nodes), workers = spec->workers == SPEC_AUTO_WORKERS ? nodes : (int)spec->workers;
    int picked = cJSON_GetArraySize(spec->devices);
    bool on_cpu = spec->device == SPEC_DEVICE_CPU;
    if (workers < nodes)
        return fail_spec(error, "nodes", "nodes is %d, but workers is only %d", nodes, workers);
    if (picked && spec->has.nodes)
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
    spec->device = SPEC_DEVICE_CUDA;
    return true;
}

static bool settle(Spec *spec, cJSON *warnings, Error *error) {
    bool asked_to_shuffle = spec->args.shuffle;
    if (!check_all_apply(spec, error) || !fill_in(spec, error))
        return false;
    if (spec->has.command)
        return settle_placement(spec, error);
    if (!spec->has.model)
        return fail_spec(error, "model", "model is required");
    return check_datasets(spec, warnings, error) && settle_evaluation(spec, warnings, error) &&
           settle_schedule(&spec->args, warnings, error) && fold_arguments(spec, asked_to_shuffle, error) &&
           check_quantization(spec, error) && settle_placement(spec, error) && settle_batch(spec, error);
}

static bool kept_if(bool succeeded, Spec *spec) {
    if (!succeeded)
        spec_free(spec);
    return succeeded;
}

bool spec_parse(const cJSON *given, Spec *spec, cJSON *warnings, Error *error) {
    *spec = (Spec){0};
    return kept_if(fields_validate(SPEC_FIELDS, given, warnings, error) &&
                       fields_read(SPEC_FIELDS, given, spec, error) && settle(spec, warnings, error),
                   spec);
}

bool spec_load(const cJSON *stored, Spec *spec, Error *error) {
    *spec = (Spec){0};
    return kept_if(fields_read(SPEC_FIELDS, stored, spec, error) && fill_in(spec, error), spec);
}

static bool refuse_change(const char *name, Error *error) {
    Buffer allowed = {0};
    for (const Field *field = SPEC_FIELDS; field->name; field++)
        if (field->flags & FIELD_RESUMABLE)
            buffer_printf(&allowed, "%s, ", field->name);
    fail_spec(error, name, "a resume can change %sbut not %s", buffer_text(&allowed), name);
    buffer_free(&allowed);
    return false;
}

static bool apply_changes(Spec *spec, const cJSON *changes, Error *error) {
    if (!cJSON_IsObject(changes))
        return fail(error, ERROR_INVALID_SPEC, "expected a JSON object");
    for (const cJSON *change = changes->child; change; change = change->next) {
        const Field *field = fields_find(SPEC_FIELDS, change->string);
        if (!field || !(field->flags & FIELD_RESUMABLE))
            return refuse_change(change->string, error);
        field_unset(field, spec);
    }
    const Spec kept = *spec;
    if (!fields_validate(SPEC_FIELDS, changes, NULL, error) || !fields_read(SPEC_FIELDS, changes, spec, error))
        return false;
    // The old choice of GPUs goes with the old device, and the old device with the old choice.
    if (kept.has.devices && !kept.has.device && spec->has.device && spec->device != SPEC_DEVICE_CUDA) {
        cJSON_Delete(spec->devices);
        FIELD_UNSET(spec, devices);
    }
    if (kept.has.device && !kept.has.devices && spec->has.devices)
        FIELD_UNSET(spec, device);
    return check_all_apply(spec, error) && fill_in(spec, error) && settle_placement(spec, error);
}

bool spec_resumed(const Spec *spec, const cJSON *changes, Spec *resumed, Error *error) {
    *resumed = (Spec){0};
    cJSON *stored = spec_to_json(spec);
    bool copied = stored ? spec_load(stored, resumed, error) : fail_memory(error);
    cJSON_Delete(stored);
    return kept_if(copied && (!changes || apply_changes(resumed, changes, error)), resumed);
}

cJSON *spec_to_json(const Spec *spec) {
    return fields_to_json(SPEC_FIELDS, spec, 0);
}

void spec_free(Spec *spec) {
    fields_free(SPEC_FIELDS, spec);
}
