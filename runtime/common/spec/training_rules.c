// A job with a model: its datasets, evaluations, schedule and batch.
#include <string.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/spec/rules.h"

enum { DEFAULT_LOGGING_STEPS = 500 };

#define SCHEDULE_OPTIONS "args.lr_scheduler_kwargs"

static void require_model(Spec *spec, Review *review) {
    if (!spec->has.model)
        review_refuse(review, "model", "model is required");
}

// Datasets

static void require_training_rows(Spec *spec, Review *review) {
    if (!spec->has.train_dataset && (spec->args.do_train || dataset_held_out_share(&spec->eval_dataset) > 0))
        review_refuse(review, "train_dataset", "train_dataset is required");
}

static void check_paths(const char *name, const DatasetSpec *first, bool evaluates, Review *review) {
    bool may_hold_out = evaluates && !first->next;
    for (const DatasetSpec *dataset = first; dataset; dataset = dataset->next) {
        FieldPath param = dataset_param(name, first, dataset);
        FieldPath path = field_path(param.text, "path"), split = field_path(param.text, "split");
        bool holds_out = dataset_held_out_share(dataset) > 0;
        if (holds_out && !may_hold_out)
            review_refuse(review, split.text, "a share to hold out as split belongs in eval_dataset, alone");
        if (holds_out || dataset->path || !review_trusts(review, param.text))
            continue;
        if (may_hold_out)
            review_refuse(review, path.text, "%s needs a path or a split%s", name,
                          dataset->split ? " that is a number, and not text" : "");
        else
            review_refuse(review, path.text, "%s is required", path.text);
    }
}

static void check_datasets(Spec *spec, Review *review) {
    if (spec->has.train_dataset)
        check_paths("train_dataset", &spec->train_dataset, false, review);
    if (spec->has.eval_dataset)
        check_paths("eval_dataset", &spec->eval_dataset, true, review);
}

static void check_split(Spec *spec, Review *review) {
    if (dataset_held_out_share(&spec->eval_dataset) == 0)
        return;
    Error error;
    DatasetSpec plain = {.split = cJSON_Duplicate(spec->eval_dataset.split, false), .has.split = true};
    cJSON *given = fields_to_json(DATASET_FIELDS, &spec->eval_dataset, 0);
    cJSON *allowed = fields_fill(DATASET_FIELDS, &plain, &error) ? fields_to_json(DATASET_FIELDS, &plain, 0) : NULL;
    if (!given || !allowed)
        review->out_of_memory = true;
    else if (!cJSON_Compare(given, allowed, true))
        review_refuse(review, "eval_dataset.split",
                      "eval_dataset.split holds out training rows, and takes no other field beside it");
    cJSON_Delete(given);
    cJSON_Delete(allowed);
    fields_free(DATASET_FIELDS, &plain);
}

static void check_work(Spec *spec, Review *review) {
    if (spec->args.do_train)
        return;
    if (!spec->has.eval_dataset)
        review_refuse(review, "args.do_train",
                      "args.do_train is false and there is no eval_dataset: nothing to do. "
                      "TrainingArguments.to_dict() gives false unless it was set");
    else if (spec->has.train_dataset)
        review_warn(review, "this job will not train: args.do_train is false, so it only evaluates, though it has a "
                            "train_dataset. TrainingArguments.to_dict() gives false unless it was set; to train, set "
                            "args.do_train to true");
}

// Evaluations

static void require_evaluation_rows(Spec *spec, Review *review) {
    const Arguments *args = &spec->args;
    const struct {
        const char *path;
        bool set;
    } needy[] = {{"args.eval_strategy", args->eval_strategy != STRATEGY_NO},
                 {"args.eval_on_start", args->eval_on_start},
                 {"args.load_best_model_at_end", args->load_best_model_at_end},
                 {"args.save_strategy", args->save_strategy == STRATEGY_BEST},
                 {"args.early_stopping_patience", args->has.early_stopping_patience},
                 {"args.predict_with_generate", args->predict_with_generate},
                 {"save_predictions", spec->save_predictions}};
    for (size_t i = 0; i < COUNT_OF(needy) && !spec->has.eval_dataset; i++)
        if (needy[i].set)
            review_refuse(review, needy[i].path, "%s needs an eval_dataset", needy[i].path);
}

static void settle_evaluation_interval(Spec *spec, Review *review) {
    Arguments *args = &spec->args;
    bool by_steps = args->eval_strategy == STRATEGY_STEPS, has_interval = args->eval_steps > 0;
    if (by_steps && !has_interval) {
        FIELD_SET(args, eval_steps, args->has.logging_steps ? args->logging_steps : DEFAULT_LOGGING_STEPS);
        if (args->eval_steps == 0)
            review_refuse(review, "args.eval_steps", "args.eval_strategy \"steps\" needs args.eval_steps");
    } else if (args->has.logging_steps) {
        review_ignore(review, "args.logging_steps", "every step has a metrics record");
    }
    if (!by_steps && has_interval)
        review_overrule(review, "args.eval_steps", "args.eval_strategy is not \"steps\"");
}

static void check_early_stopping(Spec *spec, Review *review) {
    const Arguments *args = &spec->args;
    if (args->has.early_stopping_patience && args->eval_strategy == STRATEGY_NO)
        review_refuse(review, "args.early_stopping_patience",
                      "args.early_stopping_patience counts evaluations during training: set args.eval_strategy to "
                      "\"steps\" or \"epoch\"");
    if (args->early_stopping_threshold > 0 && !args->has.early_stopping_patience)
        review_refuse(
            review, "args.early_stopping_threshold",
            "args.early_stopping_threshold needs args.early_stopping_patience, which turns early stopping on");
}

// The schedule

static void check_length(Spec *spec, Review *review) {
    const Arguments *args = &spec->args;
    if (args->do_train && args->max_steps <= 0 && args->num_train_epochs == 0)
        review_refuse(review, "args.num_train_epochs", "args.num_train_epochs must be above 0, or max_steps set");
}

static void settle_warmup(Spec *spec, Review *review) {
    Arguments *args = &spec->args;
    bool by_steps = args->warmup_steps > 0, by_ratio = args->warmup_ratio > 0;
    if (by_steps && by_ratio)
        review_overrule(review, "args.warmup_ratio", "args.warmup_steps is set");
    if ((by_steps || by_ratio) && args->lr_scheduler_type == SCHEDULE_CONSTANT)
        review_overrule(review, by_steps ? "args.warmup_steps" : "args.warmup_ratio",
                        "the \"constant\" schedule has no warm-up; \"constant_with_warmup\" has");
    if (by_steps)
        FIELD_UNSET(args, warmup_ratio);
}

static void refuse_option(ScheduleKind kind, const Field *option, Review *review) {
    Buffer taken = {0};
    for (const Field *field = SCHEDULE_FIELDS; field->name; field++)
        if (schedule_takes(kind, field))
            buffer_printf(&taken, "%s%s", taken.length ? ", " : "", field->name);
    FieldPath path = field_path(SCHEDULE_OPTIONS, option->name);
    review_refuse(review, path.text, "%s is not an option of args.lr_scheduler_type \"%s\", which takes %s", path.text,
                  SCHEDULES[kind], taken.length ? taken.data : "none");
    buffer_free(&taken);
}

static void check_schedule_options(Spec *spec, Review *review) {
    Arguments *args = &spec->args;
    bool any = false;
    for (const Field *option = SCHEDULE_FIELDS; option->name; option++) {
        bool set = field_is_set(option, &args->lr_scheduler_kwargs);
        if (set && !schedule_takes(args->lr_scheduler_type, option))
            refuse_option(args->lr_scheduler_type, option, review);
        any |= set;
    }
    args->has.lr_scheduler_kwargs = any;
}

static void require_schedule_options(Spec *spec, Review *review) {
    const Arguments *args = &spec->args;
    const ScheduleSpec *options = &args->lr_scheduler_kwargs;
    if (args->lr_scheduler_type == SCHEDULE_WARMUP_STABLE_DECAY && !options->has.num_decay_steps)
        review_refuse(review, SCHEDULE_OPTIONS, "\"warmup_stable_decay\" needs num_decay_steps in " SCHEDULE_OPTIONS);
    if (args->lr_scheduler_type == SCHEDULE_COSINE_WITH_MIN_LR && options->has.min_lr == options->has.min_lr_rate)
        review_refuse(review, SCHEDULE_OPTIONS,
                      "\"cosine_with_min_lr\" needs exactly one of min_lr and min_lr_rate in " SCHEDULE_OPTIONS);
    else if (options->min_lr > args->learning_rate && review_trusts(review, "args.learning_rate"))
        review_refuse(review, SCHEDULE_OPTIONS ".min_lr",
                      SCHEDULE_OPTIONS ".min_lr is %g, above args.learning_rate; a share of that is min_lr_rate",
                      options->min_lr);
}

// Weights and batches

static void check_precision(Spec *spec, Review *review) {
    if (spec->args.bf16 && spec->args.fp16)
        review_refuse(review, "args.fp16", "at most one of args.bf16 and args.fp16 can be true");
}

static void check_quantization_type(Spec *spec, Review *review) {
    const char *type = spec->quantization.bnb_4bit_quant_type;
    if (spec->has.quantization && !quantization_is_nf4(&spec->quantization))
        review_refuse(review, "quantization.bnb_4bit_quant_type",
                      "quantization to \"%.40s\"%s is not implemented; ask for \"nf4\"", type,
                      strcmp(type, "fp4") == 0 ? ", which is the default of bnb_4bit_quant_type," : "");
}

static void check_quantized_training(Spec *spec, Review *review) {
    if (spec->has.quantization && !spec->has.lora && spec->args.do_train)
        review_refuse(review, "quantization", "4-bit weights cannot train: quantization needs lora, or do_train false");
}

static void settle_batch(Spec *spec, Review *review) {
    Arguments *args = &spec->args;
    if (args->has.effective_batch_size)
        return;
    int64_t size = args->per_device_train_batch_size * args->gradient_accumulation_steps * max_i64(1, spec->workers);
    if (size > SPEC_MAX_BATCH)
        review_refuse(review, "args.effective_batch_size", "the effective batch size is %lld, and the limit is %d",
                      (long long)size, SPEC_MAX_BATCH);
    FIELD_SET(args, effective_batch_size, size);
}

const SpecRule TRAINING_RULES[] = {
    {require_model, "model"},
    {require_training_rows, "train_dataset args.do_train"},
    {check_datasets, ""},
    {check_split, ""},
    {check_work, "eval_dataset"},
    {require_evaluation_rows, "eval_dataset"},
    {settle_evaluation_interval, "args.eval_steps"},
    {check_early_stopping, "args.eval_strategy args.early_stopping_patience"},
    {check_length, "args.do_train args.max_steps"},
    {settle_warmup, ""},
    {check_schedule_options, "args.lr_scheduler_type"},
    {require_schedule_options, "args.lr_scheduler_type " SCHEDULE_OPTIONS},
    {check_precision, ""},
    {check_quantization_type, "quantization.bnb_4bit_quant_type"},
    {check_quantized_training, "lora args.do_train"},
    {settle_batch, "args.effective_batch_size"},
    {0},
};
