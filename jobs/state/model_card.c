#include "jobs/state/model_card.h"

#include <math.h>
#include <string.h>

#include "jobs/state/checkpoints.h"
#include "jobs/state/shared_spec.h"
#include "jobs/store/records.h"
#include "runtime/common/base/utf8.h"

typedef struct {
    const Job *job;
    const cJSON *form;
    cJSON *spec;       // as it may be shared
    Progress progress; // at the result's step
    cJSON *evaluation; // of that step, or NULL
    Buffer *out;
} ModelCard;

// Users' text is printed only as code, on one line, between more backticks than it has in a row.
static void print_code(Buffer *out, const char *text) {
    size_t longest = 0;
    for (const char *at = text; (at = strchr(at, '`')); at += strspn(at, "`"))
        longest = strspn(at, "`") > longest ? strspn(at, "`") : longest;
    size_t start = out->length;
    for (size_t i = 0; i <= longest; i++)
        buffer_append_text(out, "`");
    buffer_printf(out, longest ? " %s " : "%s", text);
    for (size_t i = 0; i <= longest; i++)
        buffer_append_text(out, "`");
    if (!out->failed)
        utf8_make_printable(out->data + start);
}

// Without its revision. A Hub id has no character that YAML would need escaped.
static void print_hub_id(Buffer *out, const char *before, const char *id) {
    buffer_printf(out, "%s\"%.*s\"\n", before, (int)strcspn(id, "@"), id);
}

static bool holds_adapter(const ModelCard *card) {
    return card->job->spec.has.lora && !json_bool(card->form, "merge", false);
}

// The spec has one, or a list.
static const cJSON *dataset_at(const cJSON *datasets, int index) {
    return cJSON_IsArray(datasets) ? cJSON_GetArrayItem(datasets, index) : (index == 0 ? datasets : NULL);
}

static void print_header(const ModelCard *card) {
    const Spec *spec = &card->job->spec;
    const cJSON *plan = card->job->status.plan, *parts = json_get(plan, "datasets"), *part;
    Buffer *out = card->out;
    buffer_printf(out, "---\nlibrary_name: %s\npipeline_tag: %s\n", holds_adapter(card) ? "peft" : "transformers",
                  spec->task == TASK_CLASSIFICATION ? "text-classification" : "text-generation");
    if (json_get(plan, "hub_commit")) {
        print_hub_id(out, "base_model: ", json_string(card->spec, "model", ""));
        buffer_printf(out, "base_model_relation: %s\n", holds_adapter(card) ? "adapter" : "finetune");
    }
    int index = 0, listed = 0;
    cJSON_ArrayForEach(part, parts) {
        const cJSON *dataset = dataset_at(json_get(card->spec, "train_dataset"), index++);
        if (json_get(part, "hub_commit"))
            print_hub_id(out, listed++ ? "- " : "datasets:\n- ", json_string(dataset, "path", ""));
    }
    buffer_printf(out, "tags:\n- lockstep\n%s%s%s---\n", spec->has.lora ? "- lora\n" : "",
                  spec->task == TASK_DPO ? "- dpo\n" : "", json_get(card->form, "gguf") ? "- gguf\n" : "");
}

static void print_commit(Buffer *out, const cJSON *source) {
    if (!json_get(source, "hub_commit"))
        return;
    buffer_append_text(out, " at commit ");
    print_code(out, json_string(source, "hub_commit", ""));
}

static void print_model(const ModelCard *card) {
    static const char *const TASKS[] = {[TASK_CAUSAL_LM] = "to predict the next token",
                                        [TASK_DPO] = "on preferences, with DPO",
                                        [TASK_CLASSIFICATION] = "to classify text"};
    const Spec *spec = &card->job->spec;
    const cJSON *plan = card->job->status.plan, *label, *labels = json_get(plan, "labels");
    const char *base = json_string(card->spec, "model", NULL), *gguf = json_string(card->form, "gguf", NULL);
    Buffer *out = card->out;
    buffer_append_text(out, "\n# ");
    if (spec->name)
        print_code(out, spec->name);
    else
        buffer_append_text(out, holds_adapter(card) ? "A LoRA adapter" : "A trained model");
    buffer_printf(out, "\n\nTrained by Lockstep %s.\n\n- Base: ", TASKS[spec->task]);
    if (base)
        print_code(out, base);
    else
        buffer_append_text(out, "none; the weights started fresh");
    print_commit(out, plan);
    buffer_printf(out, "\n- Weights: %s, in %s\n",
                  holds_adapter(card) ? "a LoRA adapter for the base"
                                      : (spec->has.lora ? "the base with a LoRA adapter merged in" : "the whole model"),
                  json_string(card->form, "dtype", ""));
    if (gguf)
        buffer_printf(out, "- GGUF: `model.gguf` has the whole model in %s\n", gguf);
    buffer_printf(out, "- Parameters: %.0f, of which %.0f trained\n", json_number(plan, "parameters", 0),
                  json_number(plan, "trainable_parameters", 0));
    cJSON_ArrayForEach(label, labels) {
        buffer_append_text(out, label == labels->child ? "- Labels: " : ", ");
        print_code(out, cJSON_IsString(label) ? label->valuestring : "");
        buffer_append_text(out, label->next ? "" : "\n");
    }
}

static void print_counts(Buffer *out, const cJSON *counts) {
    double examples = json_number(counts, "num_examples", 0);
    buffer_printf(out, ": %.0f example%s, %.0f tokens, %.0f targets\n", examples, examples == 1 ? "" : "s",
                  json_number(counts, "num_tokens", 0), json_number(counts, "num_target_tokens", 0));
}

static void print_datasets(Buffer *out, const char *use, const cJSON *datasets, const cJSON *plan) {
    const cJSON *part, *parts = json_get(plan, "datasets");
    int index = 0;
    cJSON_ArrayForEach(part, parts) {
        buffer_printf(out, "- %s, ", use);
        print_code(out, json_string(dataset_at(datasets, index++), "path", ""));
        print_commit(out, part);
        print_counts(out, part);
    }
    if (index == 0 && datasets && plan) {
        buffer_printf(out, "- %s%s", use,
                      json_get(datasets, "path") || cJSON_IsArray(datasets) ? "" : ", held out of those rows");
        print_counts(out, plan);
    }
}

static void print_training(const ModelCard *card) {
    const cJSON *plan = card->job->status.plan;
    const Progress *progress = &card->progress;
    Buffer *out = card->out;
    buffer_append_text(out, "\n## Data\n\n");
    print_datasets(out, "Training", json_get(card->spec, "train_dataset"), plan);
    print_datasets(out, "Evaluation", json_get(card->spec, "eval_dataset"), json_get(plan, "evaluation"));
    buffer_append_text(out, "\n## Training\n\n");
    if (progress->step == 0) {
        buffer_append_text(out, "These weights are from before the first step.\n");
        return;
    }
    buffer_printf(out,
                  "| Step | Of | Batch size | Epochs | Examples seen | Tokens seen | Targets seen | The step's loss |\n"
                  "|---|---|---|---|---|---|---|---|\n| %lld | %.0f | %.0f | %.4g | %.0f | %.0f | %.0f | %.4g |\n",
                  (long long)progress->step, json_number(plan, "total_steps", 0),
                  json_number(plan, "effective_batch_size", 0), progress->epoch, progress->seen[COUNT_EXAMPLES],
                  progress->seen[COUNT_TOKENS], progress->seen[COUNT_TARGET_TOKENS], progress->loss);
}

static void print_scores(const ModelCard *card) {
    bool classifies = card->job->spec.task == TASK_CLASSIFICATION;
    const struct {
        const char *key, *title;
    } scores[] = {{"loss", "Loss"},
                  {"perplexity", "Perplexity"},
                  {"accuracy", classifies ? "Accuracy" : "Token accuracy"},
                  {"exact_match", "Exact match"},
                  {"f1", "Macro F1"},
                  {"reward_accuracy", "Reward accuracy"},
                  {"reward_margin", "Reward margin"}};
    buffer_printf(card->out, "\n## Scores\n\n%s\n",
                  card->evaluation ? "| On the evaluation data | |\n|---|---|" : "This step was not evaluated.");
    for (size_t i = 0; i < COUNT_OF(scores); i++)
        if (isfinite(json_number(card->evaluation, scores[i].key, NAN)))
            buffer_printf(card->out, "| %s | %.4g |\n", scores[i].title,
                          json_number(card->evaluation, scores[i].key, NAN));
}

// JSON's strings have no line breaks, so no line of it can end the block.
static void print_spec(const ModelCard *card) {
    Buffer *out = card->out;
    buffer_append_text(out, "\n## Spec\n\nDefaults, and the settings for where it ran, are left out.\n\n```json\n{\n");
    for (const cJSON *member = card->spec->child; member; member = member->next) {
        buffer_printf(out, "  \"%s\": ", member->string);
        json_print(out, member);
        buffer_append_text(out, member->next ? ",\n" : "\n");
    }
    buffer_append_text(out, "}\n```\n");
}

// The database may lag behind a job that has just ended, but then its result's evaluation is still in memory.
static bool find_evaluation(ModelCard *card, const cJSON *snapshot, int64_t step, Error *error) {
    const Job *job = card->job;
    const cJSON *known[] = {job->status.last_evaluation, job->status.best_evaluation,
                            json_get(snapshot, "last_evaluation")};
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (known[i] && json_integer(known[i], "step", NO_STEP) == step)
            return (card->evaluation = cJSON_Duplicate(known[i], true)) || fail_memory(error);
    if (step == job->status.progress.step || !job->status.last_evaluation)
        return true;
    bool read =
        records_last_until(job->ledger->store, job->ticket.job, RECORD_EVALUATION, step, &card->evaluation, error);
    if (json_integer(card->evaluation, "step", NO_STEP) != step) {
        cJSON_Delete(card->evaluation);
        card->evaluation = NULL;
    }
    return read;
}

bool model_card_print(const Job *job, const cJSON *form, Buffer *out, Error *error) {
    int64_t step = json_integer(form, "step", 0);
    const SavedStep *saved = checkpoint_find(job, step);
    cJSON *snapshot = saved ? cJSON_Parse(saved->snapshot) : NULL;
    ModelCard card = {job, form, spec_to_shared_json(&job->spec), job->status.progress, .out = out};
    bool known =
        ((card.spec && (snapshot || !saved)) || fail_memory(error)) && find_evaluation(&card, snapshot, step, error);
    if (known) {
        if (snapshot)
            progress_take(&card.progress, json_get(snapshot, "progress"));
        print_header(&card);
        print_model(&card);
        print_training(&card);
        print_scores(&card);
        print_spec(&card);
    }
    cJSON_Delete(snapshot);
    cJSON_Delete(card.spec);
    cJSON_Delete(card.evaluation);
    return known && (!out->failed || fail_memory(error));
}
