// What each task takes, and what it is judged by.
#include <stdlib.h>
#include <string.h>

#include "runtime/common/spec/columns.h"
#include "runtime/common/spec/rules.h"

#define METRIC "args.metric_for_best_model"

static const struct {
    const char *name, *in_trl;
    unsigned tasks;
    bool falls; // as the model gets better
} METRICS[] = {
    {"loss", NULL, 1U << TASK_CAUSAL_LM | 1U << TASK_DPO | 1U << TASK_CLASSIFICATION, true},
    {"perplexity", NULL, 1U << TASK_CAUSAL_LM, true},
    {"accuracy", "mean_token_accuracy", 1U << TASK_CAUSAL_LM, false},
    {"exact_match", NULL, 1U << TASK_CAUSAL_LM, false},
    {"accuracy", NULL, 1U << TASK_CLASSIFICATION, false},
    {"f1", NULL, 1U << TASK_CLASSIFICATION, false},
    {"reward_accuracy", "rewards/accuracies", 1U << TASK_DPO, false},
    {"reward_margin", "rewards/margins", 1U << TASK_DPO, false},
    {"reward_chosen", "rewards/chosen", 1U << TASK_DPO, false},
    {"reward_rejected", "rewards/rejected", 1U << TASK_DPO, false}, // as in Transformers, which goes by the name
};

static void refuse_for_task(const Spec *spec, const char *path, const char *reason, Review *review) {
    review_refuse(review, path, "%s does not go with task \"%s\": %s", path, SPEC_TASKS[spec->task], reason);
}

// SFTConfig has a loss_type too, which names the loss of the other tasks.
static void drop_likelihood_loss(Spec *spec, Review *review) {
    if (!loss_type_is_likelihood(spec->args.loss_type))
        return;
    if (spec->task == TASK_DPO)
        refuse_for_task(spec, "args.loss_type", "it is SFTConfig's; use a DPOConfig, or leave it out", review);
    cJSON_Delete(spec->args.loss_type);
    FIELD_UNSET(&spec->args, loss_type);
}

// They are one fault, since one change mends them.
static void refuse_settings_of_dpo(Spec *spec, Review *review) {
    FieldPath first = {0};
    Buffer paths = {0};
    for (const Field *field = ARGUMENT_FIELDS; spec->task != TASK_DPO && field->name; field++) {
        if (!(field->flags & FIELD_OF_DPO) || !field_is_set(field, &spec->args))
            continue;
        if (!*first.text)
            first = field_path("args", field->name);
        buffer_printf(&paths, "%sargs.%s", paths.length ? ", " : "", field->name);
    }
    if (*first.text)
        review_refuse(review, first.text, "task is \"%s\", but only DPO has %s: for DPO, set task to \"dpo\"%s",
                      SPEC_TASKS[spec->task], buffer_text(&paths),
                      spec->args.label_smoothing > 0 ? "; other tasks have args.label_smoothing_factor" : "");
    buffer_free(&paths);
}

static void settle_preference_losses(Spec *spec, Review *review) {
    Arguments *args = &spec->args;
    if (spec->task != TASK_DPO)
        return;
    if (cJSON_IsString(args->loss_type)) {
        cJSON *name = args->loss_type;
        args->loss_type = cJSON_CreateStringArray((const char *[]){name->valuestring}, 1);
        review->out_of_memory |= !args->loss_type;
        cJSON_Delete(name);
    }
    int losses = args->loss_type ? cJSON_GetArraySize(args->loss_type) : 1;
    if (args->loss_weights && cJSON_GetArraySize(args->loss_weights) != losses)
        review_refuse(review, "args.loss_weights",
                      "args.loss_weights must have a weight for each loss of args.loss_type: %d, not %d", losses,
                      cJSON_GetArraySize(args->loss_weights));
    if (args->label_smoothing > 0 && preference_loss_weight(args, PREFERENCE_ROBUST) == 0)
        review_overrule(review, "args.label_smoothing", "as in TRL, only the \"robust\" loss uses it");
}

static void check_dpo(Spec *spec, Review *review) {
    static const char ANSWERS_ALONE[] = "it compares the answers alone";
    const Arguments *args = &spec->args;
    if (spec->task != TASK_DPO)
        return;
    if (args->has.do_train && !args->do_train)
        review_warn(review, "with args.do_train false the model is its own reference, so every reward is 0 whatever "
                            "the model. To score a tuned one, give eval_dataset to the job that tunes it");
    if (args->has.disable_dropout && !args->disable_dropout)
        review_refuse(review, "args.disable_dropout",
                      "args.disable_dropout = false is not implemented; DPO always runs with dropout off");
    if (spec->lora.lora_dropout > 0)
        review_overrule(review, "lora.lora_dropout", "as in TRL, DPO runs with dropout off");
    if (args->label_smoothing_factor > 0)
        refuse_for_task(spec, "args.label_smoothing_factor", "use args.label_smoothing with the \"robust\" loss",
                        review);
    if (spec->has.assistant_only_loss && !spec->assistant_only_loss)
        refuse_for_task(spec, "assistant_only_loss", ANSWERS_ALONE, review);
    if (args->has.assistant_only_loss && !args->assistant_only_loss)
        refuse_for_task(spec, "args.assistant_only_loss", ANSWERS_ALONE, review);
    if (args->has.completion_only_loss && !args->completion_only_loss)
        refuse_for_task(spec, "args.completion_only_loss", ANSWERS_ALONE, review);
    if (args->dataset_text_field && strcmp(args->dataset_text_field, "text") != 0)
        refuse_for_task(spec, "args.dataset_text_field", "name a pair's parts in the dataset's columns", review);
}

static void check_classification(Spec *spec, Review *review) {
    static const char NO_CHATS[] = "a classifier reads text, not conversations", NO_ANSWERS[] = "the target is a label";
    if (spec->task != TASK_CLASSIFICATION)
        return;
    if (cJSON_GetArraySize(spec->sample_prompts) > 0)
        refuse_for_task(spec, "sample_prompts", "a classifier writes no text; use save_predictions", review);
    if (spec->export.has.gguf)
        refuse_for_task(spec, "export.gguf", "GGUF is written only of models that write text", review);
    if (spec->has.chat_template)
        refuse_for_task(spec, "chat_template", NO_CHATS, review);
    if (cJSON_GetArraySize(spec->chat_template_kwargs) > 0)
        refuse_for_task(spec, "chat_template_kwargs", NO_CHATS, review);
    if (spec->has.assistant_only_loss && !spec->assistant_only_loss)
        review_overrule(review, "assistant_only_loss", NO_ANSWERS);
    if (spec->args.has.assistant_only_loss)
        review_overrule(review, "args.assistant_only_loss", NO_ANSWERS);
    if (spec->args.has.completion_only_loss)
        review_overrule(review, "args.completion_only_loss", NO_ANSWERS);
    FIELD_UNSET(spec, assistant_only_loss);
    FIELD_UNSET(&spec->args, assistant_only_loss);
    FIELD_UNSET(&spec->args, completion_only_loss);
}

static void check_dataset_options(const Spec *spec, const char *name, const DatasetSpec *first, Review *review) {
    for (const DatasetSpec *dataset = first; dataset; dataset = dataset->next) {
        FieldPath param = dataset_param(name, first, dataset);
        if (dataset->concatenate && spec->task != TASK_CAUSAL_LM)
            refuse_for_task(spec, field_path(param.text, "concatenate").text, "each row is one example", review);
        if (dataset->text_field && spec->task == TASK_DPO)
            refuse_for_task(spec, field_path(param.text, "text_field").text, "name a pair's parts in columns", review);
        FieldPath columns = field_path(param.text, "columns");
        Error fault;
        if (dataset->columns && review_trusts(review, "task") && review_trusts(review, columns.text) &&
            !columns_check_shape(dataset->columns, spec->task, columns.text, &fault))
            review_add_fault(review, &fault);
    }
}

static void check_datasets(Spec *spec, Review *review) {
    check_dataset_options(spec, "train_dataset", &spec->train_dataset, review);
    check_dataset_options(spec, "eval_dataset", &spec->eval_dataset, review);
}

static void check_peft_task_type(Spec *spec, Review *review) {
    const char *given = spec->lora.task_type, *right = lora_task_type(spec->task == TASK_CLASSIFICATION);
    if (given && strcmp(given, right) != 0)
        review_refuse(review, "lora.task_type",
                      "lora.task_type is \"%s\", but that of task \"%s\" is \"%s\": change either", given,
                      SPEC_TASKS[spec->task], right);
}

static void refuse_metric(const Spec *spec, Review *review) {
    Buffer names = {0};
    for (size_t i = 0; i < COUNT_OF(METRICS); i++)
        if (METRICS[i].tasks >> spec->task & 1)
            buffer_printf(&names, "%s%s", names.length ? ", " : "", METRICS[i].name);
    review_refuse(review, METRIC, METRIC " is \"%.80s\", but the metrics of task \"%s\" are %s",
                  spec->args.metric_for_best_model, SPEC_TASKS[spec->task], buffer_text(&names));
    buffer_free(&names);
}

static void settle_metric(Spec *spec, Review *review) {
    Arguments *args = &spec->args;
    const char *given = args->metric_for_best_model ? args->metric_for_best_model : "loss";
    given += strncmp(given, "eval_", strlen("eval_")) == 0 ? strlen("eval_") : 0;
    for (size_t i = 0; i < COUNT_OF(METRICS); i++) {
        const char *spellings[] = {METRICS[i].name, METRICS[i].in_trl, NULL};
        if (!(METRICS[i].tasks >> spec->task & 1) || choice_index(spellings, given) < 0)
            continue;
        free(args->metric_for_best_model);
        FIELD_SET(args, metric_for_best_model, strdup(METRICS[i].name));
        review->out_of_memory |= !args->metric_for_best_model;
        if (!args->has.greater_is_better)
            FIELD_SET(args, greater_is_better, !METRICS[i].falls);
        return;
    }
    refuse_metric(spec, review);
}

static void settle_generation(Spec *spec, Review *review) {
    const Arguments *args = &spec->args;
    if (args->predict_with_generate && spec->task != TASK_CAUSAL_LM)
        refuse_for_task(spec, "args.predict_with_generate", "its rows have no one answer to write", review);
    if (args->predict_with_generate && spec->has.eval_dataset && !spec->has.save_predictions)
        FIELD_SET(spec, save_predictions, true);
    if (args->predict_with_generate)
        return;
    if (args->has.generation_max_new_tokens)
        review_overrule(review, "args.generation_max_new_tokens", "args.predict_with_generate is false");
    if (spec->task == TASK_CAUSAL_LM && args->metric_for_best_model &&
        strcmp(args->metric_for_best_model, "exact_match") == 0)
        review_refuse(review, METRIC, METRIC " \"exact_match\" needs args.predict_with_generate");
}

const SpecRule TASK_RULES[] = {
    {drop_likelihood_loss, "task"},
    {refuse_settings_of_dpo, "task"},
    {settle_preference_losses, "args.loss_type"},
    {check_dpo, ""},
    {check_classification, ""},
    {check_datasets, ""},
    {check_peft_task_type, "task"},
    {settle_metric, "task"},
    {settle_generation, "task args.predict_with_generate"},
    {0},
};
