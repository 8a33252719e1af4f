// Arguments of Transformers and TRL that say what another field of the spec says. Where both are given, the other
// field wins over an argument at its library's default, which a pasted config has whether or not anyone chose it. Any
// other difference is refused.
#include <string.h>

#include "runtime/common/spec/rules.h"
#include "runtime/common/spec/validation.h"

enum { TRL_MAX_LENGTH = 1024 };

static void yield_to(const char *field, const char *argument, bool is_default, Review *review) {
    if (is_default)
        review_overrule(review, argument, "it is set outside args too");
    else
        review_refuse(review, argument, "%s contradicts %s; keep one of them", argument, field);
}

static void fold_device(Spec *spec, Review *review) {
    if (spec->args.use_cpu && spec->device == SPEC_DEVICE_CUDA)
        review_refuse(review, "args.use_cpu", "args.use_cpu contradicts device \"cuda\"");
    else if (spec->args.use_cpu)
        FIELD_SET(spec, device, SPEC_DEVICE_CPU);
}

static void fold_order(Spec *spec, Review *review) {
    Arguments *args = &spec->args;
    if (args->train_sampling_strategy == SAMPLING_SEQUENTIAL && args->shuffle)
        review_refuse(review, "args.shuffle", "args.shuffle contradicts train_sampling_strategy \"sequential\"");
    else if (args->train_sampling_strategy == SAMPLING_SEQUENTIAL)
        FIELD_SET(args, shuffle, false);
    if (args->shuffle_dataset && args->has.shuffle && !args->shuffle)
        review_refuse(review, "args.shuffle_dataset",
                      "args.shuffle_dataset with examples in order, which is one shuffle for all epochs, is not "
                      "implemented; leave out either");
    else if (args->has.shuffle_dataset)
        review_ignore(review, "args.shuffle_dataset", "args.shuffle decides the order");
}

static void fold_save_limit(Spec *spec, Review *review) {
    (void)review;
    if (spec->args.save_total_limit <= 0)
        FIELD_UNSET(&spec->args, save_total_limit);
}

// Transformers 4 copies output_dir into a run_name that is not set.
static void fold_run_name(Spec *spec, Review *review) {
    const cJSON *name = spec->args.run_name;
    if (!name)
        return;
    if (spec->has.name)
        review_ignore(review, "args.run_name", "the job has a name");
    else if (cJSON_Compare(name, spec->args.output_dir, true))
        review_ignore(review, "args.run_name", "it only repeats output_dir");
    else if (!fields_is_text(name) || strlen(name->valuestring) > SPEC_MAX_NAME_BYTES)
        review_overrule(review, "args.run_name", "a job's name is text of 1 to 256 bytes");
    else if (!FIELD_SET(spec, name, strdup(name->valuestring)) || !spec->name)
        review->out_of_memory = true;
}

static void fold_output_dir(Spec *spec, Review *review) {
    if (spec->args.has.output_dir)
        review_ignore(review, "args.output_dir", "results are the job's artifacts");
}

static void fold_report_to(Spec *spec, Review *review) {
    const cJSON *names = spec->args.report_to;
    if (!names)
        return;
    bool wanted = json_has_string(names, "tensorboard") ||
                  (cJSON_IsString(names) && strcmp(names->valuestring, "tensorboard") == 0);
    if (!wanted)
        review_ignore(review, "args.report_to", NULL);
    else if (spec->has.tensorboard && !spec->tensorboard)
        yield_to("tensorboard", "args.report_to", false, review);
    else if (FIELD_SET(spec, tensorboard, true) && cJSON_GetArraySize(names) > 1)
        review_ignore(review, "args.report_to", "all but \"tensorboard\"");
}

// Alone it stays in args, since the model's context bounds it: see spec_max_length.
static void fold_max_length(Spec *spec, Review *review) {
    Arguments *args = &spec->args;
    if (!spec->has.max_length || !args->has.max_length)
        return;
    if (args->max_length != spec->max_length)
        yield_to("max_length", "args.max_length", args->max_length == TRL_MAX_LENGTH || args->max_length == 0, review);
    FIELD_UNSET(args, max_length);
}

// TRL has a switch for conversations, which is off by default, and one for prompts, which is on.
static void fold_loss_masks(Spec *spec, Review *review) {
    Arguments *args = &spec->args;
    bool trains_on_prompts = args->has.completion_only_loss && !args->completion_only_loss;
    if (spec->has.assistant_only_loss) {
        if (args->has.assistant_only_loss && args->assistant_only_loss != spec->assistant_only_loss)
            yield_to("assistant_only_loss", "args.assistant_only_loss", !args->assistant_only_loss, review);
    } else if (args->has.assistant_only_loss || trains_on_prompts) {
        FIELD_SET(spec, assistant_only_loss, args->assistant_only_loss);
        FIELD_SET(args, completion_only_loss, !trains_on_prompts);
    }
    if (trains_on_prompts && spec->assistant_only_loss)
        review_refuse(review, "args.completion_only_loss",
                      "args.completion_only_loss false trains on prompts, which contradicts assistant_only_loss");
    // It is kept only where it says more than assistant_only_loss does.
    if (!args->completion_only_loss || !spec->has.assistant_only_loss || spec->assistant_only_loss)
        FIELD_UNSET(args, completion_only_loss);
}

// Whether every dataset now reads that column.
static bool set_text_field(DatasetSpec *first, const char *column, Review *review) {
    for (DatasetSpec *dataset = first; dataset; dataset = dataset->next) {
        if (dataset->columns || (dataset->text_field && strcmp(dataset->text_field, column) != 0))
            return false;
        if (dataset->path && !dataset->text_field) {
            FIELD_SET(dataset, text_field, strdup(column));
            review->out_of_memory |= !dataset->text_field;
        }
    }
    return true;
}

// As a text_field, the default would have conversations and prompts passed over.
static void fold_text_field(Spec *spec, Review *review) {
    const char *column = spec->args.dataset_text_field;
    if (column && strcmp(column, "text") != 0 &&
        !(set_text_field(&spec->train_dataset, column, review) && set_text_field(&spec->eval_dataset, column, review)))
        yield_to("a dataset's text_field or columns", "args.dataset_text_field", false, review);
}

static void fold_eos_token(Spec *spec, Review *review) {
    const char *token = spec->args.eos_token;
    if (!token)
        return;
    const cJSON *other = json_get(spec->special_tokens, "eos_token");
    if (strcmp(token, "<EOS_TOKEN>") == 0) {
        review_overrule(review, "args.eos_token", "to_dict() hides its value, so if you set one, write it in again");
    } else if (other) {
        if (strcmp(token, cJSON_IsString(other) ? other->valuestring : json_string(other, "content", "")) != 0)
            yield_to("special_tokens.eos_token", "args.eos_token", false, review);
    } else {
        if (!spec->special_tokens)
            FIELD_SET(spec, special_tokens, cJSON_CreateObject());
        review->out_of_memory |= !json_set(spec->special_tokens, "eos_token", cJSON_CreateString(token));
    }
}

const SpecRule FOLDING_RULES[] = {
    {fold_device, ""},
    {fold_order, ""},
    {fold_save_limit, ""},
    {fold_run_name, ""},
    {fold_output_dir, ""},
    {fold_report_to, ""},
    {fold_max_length, ""},
    {fold_loss_masks, "assistant_only_loss args.assistant_only_loss args.completion_only_loss"},
    {fold_text_field, "args.dataset_text_field"},
    {fold_eos_token, ""},
    {0},
};
