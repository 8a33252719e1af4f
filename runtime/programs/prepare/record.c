// Writes what the workers read (docs/protocol.md), and reports the plan.
#include <string.h>

#include "runtime/programs/prepare/preparation.h"

// Builds JSON objects with one check at the end.
typedef struct {
    bool failed;
} Builder;

static cJSON *put(Builder *builder, cJSON *object, const char *key, cJSON *value) {
    bool stored = json_set(object, key, value);
    builder->failed |= !stored;
    return stored ? value : NULL;
}

static void put_count(Builder *builder, cJSON *object, const char *key, int64_t count) {
    put(builder, object, key, cJSON_CreateNumber((double)count));
}

static void put_text(Builder *builder, cJSON *object, const char *key, const char *text) {
    put(builder, object, key, text ? cJSON_CreateString(text) : cJSON_CreateNull());
}

static cJSON *describe_file(Builder *builder, const char *path, const Digest *digest) {
    cJSON *file = cJSON_CreateObject();
    put_text(builder, file, "path", path);
    put_text(builder, file, "hash", digest->hex);
    return file;
}

static cJSON *describe_tokens(Builder *builder, const PreparedDataset *dataset) {
    return dataset->tokens ? describe_file(builder, dataset->file_name, &dataset->digest) : cJSON_CreateNull();
}

static cJSON *describe_rows(Builder *builder, const RowCounts *counts) {
    cJSON *rows = cJSON_CreateObject();
    put_count(builder, rows, "read", counts->read);
    put_count(builder, rows, "used", counts->used);
    put_count(builder, rows, "blank", counts->blank);
    put_count(builder, rows, "without_targets", counts->without_targets);
    put_count(builder, rows, "truncated", counts->truncated);
    if (counts->held_out)
        put_count(builder, rows, "held_out", counts->held_out);
    return rows;
}

static void put_totals(Builder *builder, cJSON *object, TokenTotals totals, int64_t repeat) {
    put_count(builder, object, "num_examples", repeat * totals.examples);
    put_count(builder, object, "num_tokens", repeat * totals.tokens);
    put_count(builder, object, "num_target_tokens", repeat * totals.targets);
}

static cJSON *describe_part(Builder *builder, const DatasetPart *part) {
    cJSON *entry = cJSON_CreateObject();
    put_text(builder, entry, "hub_commit", part->files->hub_commit);
    put_count(builder, entry, "files", (int64_t)part->files_read);
    put_totals(builder, entry, part->totals, part->spec->repeat);
    put(builder, entry, "rows", describe_rows(builder, &part->rows));
    return entry;
}

static cJSON *describe_dataset(Builder *builder, const PreparedDataset *dataset) {
    TokenTotals totals = dataset->tokens ? token_file_totals(dataset->tokens) : (TokenTotals){0};
    cJSON *counts = cJSON_CreateObject();
    put_totals(builder, counts, totals, 1);
    put_count(builder, counts, "longest_example_tokens", totals.longest);
    bool held_out = dataset->tokens && !dataset->parts;
    put(builder, counts, "rows", held_out ? cJSON_CreateNull() : describe_rows(builder, &dataset->rows));
    cJSON *parts = put(builder, counts, "datasets", cJSON_CreateArray());
    for (const DatasetPart *part = dataset->parts; parts && part; part = part->next)
        cJSON_AddItemToArray(parts, describe_part(builder, part));
    return counts;
}

static void put_weights_hash(Builder *builder, cJSON *hashes, const char *key, const WeightFiles *weights) {
    put_text(builder, hashes, key, weight_files_at_hand(weights) ? weights->digest.hex : NULL);
}

static cJSON *describe_plan(Builder *builder, const Preparation *job) {
    cJSON *plan = describe_dataset(builder, &job->train);
    put_count(builder, plan, "max_length", job->max_length);
    put_count(builder, plan, "effective_batch_size", job->plan.batch_size);
    put_count(builder, plan, "steps_per_epoch", job->plan.steps_per_epoch);
    put_count(builder, plan, "total_steps", job->plan.total_steps);
    put_count(builder, plan, "parameters", job->summary.parameters);
    put_count(builder, plan, "trainable_parameters", job->summary.trainable_parameters);
    put(builder, plan, "evaluation", job->eval.tokens ? describe_dataset(builder, &job->eval) : cJSON_CreateNull());
    if (job_classifies(job)) {
        put(builder, plan, "labels", cJSON_Duplicate(job->labels, true));
        put(builder, plan, "label_counts", cJSON_Duplicate(job->label_counts, true));
        put(builder, plan, "fresh_head", cJSON_CreateBool(!job->keeps_head));
    }
    put_text(builder, plan, "hub_commit", job->model.repo ? hub_commit(job->model.repo) : NULL);
    cJSON *hashes = put(builder, plan, "hashes", cJSON_CreateObject());
    put_weights_hash(builder, hashes, "weights", &job->weights);
    put_weights_hash(builder, hashes, "adapter", &job->adapter_weights);
    put_text(builder, hashes, "train_tokens", job->train.tokens ? job->train.digest.hex : NULL);
    put_text(builder, hashes, "eval_tokens", job->eval.tokens ? job->eval.digest.hex : NULL);
    return plan;
}

static cJSON *describe_preparation(Builder *builder, const Preparation *job) {
    const Bundle *model = &job->model;
    const WeightFile *adapter = job->adapter_weights.files;
    cJSON *prepared = cJSON_CreateObject();
    put_count(builder, prepared, "version", PREPARED_VERSION);
    put_text(builder, prepared, "task", SPEC_TASKS[job->spec.task]);
    put(builder, prepared, "plan", describe_plan(builder, job));
    put_text(builder, prepared, "base_model",
             !model->name  ? NULL
             : model->repo ? hub_name(model->repo)
                           : model->folder.text);
    put_text(builder, prepared, "base_revision",
             model->repo && strchr(model->name, '@') ? hub_commit(model->repo) : NULL);
    cJSON *weights = put(builder, prepared, "weights", cJSON_CreateArray());
    for (size_t i = 0; weights && i < weight_files_at_hand(&job->weights); i++) {
        const WeightFile *file = &job->weights.files[i];
        cJSON_AddItemToArray(weights, describe_file(builder, file->recorded_path, &file->digest.contents));
    }
    put(builder, prepared, "adapter",
        adapter ? describe_file(builder, adapter->recorded_path, &adapter->digest.contents) : cJSON_CreateNull());
    put(builder, prepared, "train_tokens", describe_tokens(builder, &job->train));
    put(builder, prepared, "eval_tokens", describe_tokens(builder, &job->eval));
    cJSON *lora = put(builder, prepared, "lora",
                      job->lora ? fields_to_json(LORA_FIELDS, job->lora, FIELD_NAMES_INPUT) : cJSON_CreateNull());
    if (job->summary.replaces_frozen)
        put(builder, lora, LORA_REPLACES_FROZEN, cJSON_CreateTrue());
    put(builder, prepared, "quantization",
        job->quantization ? fields_to_json(QUANTIZATION_FIELDS, job->quantization, 0) : cJSON_CreateNull());
    put(builder, prepared, CARRIES_TENSORS, cJSON_CreateBool(job->summary.carries));
    put(builder, prepared, "fresh_head", cJSON_CreateBool(job_classifies(job) && !job->keeps_head));
    put_count(builder, prepared, "seed", job->spec.args.seed);
    put_count(builder, prepared, "first_new_token", job->first_new_token);
    put_count(builder, prepared, "new_tokens", job->new_tokens);
    put(builder, prepared, "samples", cJSON_Duplicate(job->samples, true));
    put(builder, prepared, "stop_ids", cJSON_Duplicate(job->stop_ids, true));
    put_count(builder, prepared, ANSWER_CONTEXT, job->answer_context);
    return prepared;
}

static void summarize_plan(const Preparation *job, const TokenFile *shown, Buffer *text) {
    TokenTotals totals = token_file_totals(shown);
    buffer_printf(text, "%lld %s of %lld tokens in all, ", (long long)totals.examples,
                  job->spec.task == TASK_DPO ? "pairs" : "examples", (long long)totals.tokens);
    if (job->plan.total_steps && job->summary.trainable_parameters == job->summary.parameters)
        buffer_printf(text, "in %lld steps of %lld; all %lld parameters train.", (long long)job->plan.total_steps,
                      (long long)job->plan.batch_size, (long long)job->summary.parameters);
    else if (job->plan.total_steps)
        buffer_printf(text, "in %lld steps of %lld; %lld of %lld parameters train.", (long long)job->plan.total_steps,
                      (long long)job->plan.batch_size, (long long)job->summary.trainable_parameters,
                      (long long)job->summary.parameters);
    else
        buffer_append_text(text, "for evaluation only.");
    if (!job_classifies(job))
        return;
    buffer_printf(text, " The head is %s, with %d labels: ", job->keeps_head ? "the stored one" : "fresh",
                  cJSON_GetArraySize(job->labels));
    labels_print(job->labels, job->plan.total_steps ? job->label_counts : NULL, text);
    buffer_append_text(text, ".");
}

// The event's data has all of it. The message has only enough to show where the targets begin and end.
static void show_first_example(Builder *builder, const Preparation *job, const TokenFile *shown, cJSON *data,
                               Buffer *text) {
    const char *label = cJSON_GetStringValue(cJSON_GetArrayItem(job->labels, token_file_class(shown, 0)));
    cJSON *example = put(builder, data, "example", preview_example(shown, false, job->tokenizer));
    TokenTotals totals = token_file_totals(shown);
    if (label) {
        put_text(builder, example, "label", label);
        buffer_printf(text, " The first example, with the label \"%s\": ", label);
        preview_summarize(example, text);
    } else if (job->spec.task == TASK_DPO) {
        buffer_append_text(text, " The first pair, with its answers in «». Chosen: ");
        preview_summarize(example, text);
        buffer_append_text(text, " Rejected: ");
        preview_summarize(put(builder, data, "rejected_example", preview_example(shown, true, job->tokenizer)), text);
    } else if (totals.targets + totals.examples == totals.tokens) {
        buffer_append_text(text, " The loss is on the whole text.");
    } else {
        buffer_append_text(text, " The first example, with its last targets in «»: ");
        preview_summarize(example, text);
    }
}

static cJSON *compose_message(const Preparation *job, const cJSON *plan, Error *error) {
    const TokenFile *shown = job->plan.total_steps || !job->eval.tokens ? job->train.tokens : job->eval.tokens;
    Buffer text = {0};
    Builder builder = {0};
    summarize_plan(job, shown, &text);
    cJSON *message = channel_message("plan"), *data = put(&builder, message, "data", cJSON_Duplicate(plan, true));
    show_first_example(&builder, job, shown, data, &text);
    put(&builder, message, "plan", cJSON_Duplicate(plan, true));
    put_text(&builder, message, "message", buffer_text(&text));
    buffer_free(&text);
    if (!builder.failed || fail_memory(error))
        return message;
    cJSON_Delete(message);
    return NULL;
}

static bool write_json(const char *folder, const char *name, const cJSON *json, Error *error) {
    Path path;
    return path_format(&path, error, "%s/%s", folder, name) && json_write_file(path.text, json, error);
}

static bool copy_processor_files(const Preparation *job, Error *error) {
    static const char *const NAMES[] = PROCESSOR_FILES;
    for (size_t i = 0; job->config.wrapper && job->model.name && i < COUNT_OF(NAMES); i++) {
        Path from, to;
        if (!bundle_find(&job->model, NAMES[i], &from, error) ||
            !path_format(&to, error, "%s/%s", job->model_folder.text, NAMES[i]) ||
            (*from.text && !file_copy(from.text, to.text, error)))
            return false;
    }
    return true;
}

bool prepare_model_folder(Preparation *job, Error *error) {
    const char *folder = job->model_folder.text;
    return write_json(folder, "config.json", job->config_json, error) &&
           write_json(folder, "generation_config.json", job->generation_json, error) &&
           copy_processor_files(job, error) && (!job->tokenizer || tokenizer_save(job->tokenizer, folder, error));
}

bool prepare_record(Preparation *job, Error *error) {
    Builder builder = {0};
    cJSON *prepared = describe_preparation(&builder, job), *message = NULL;
    bool recorded = (!builder.failed || fail_memory(error)) &&
                    (message = compose_message(job, json_get(prepared, "plan"), error)) &&
                    write_json(job->job_folder, "prepared.json", prepared, error);
    cJSON_Delete(prepared);
    if (recorded)
        link_send(job->link, message);
    else
        cJSON_Delete(message);
    return recorded;
}
