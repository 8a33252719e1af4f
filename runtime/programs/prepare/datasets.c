// The job's datasets, from the spec's paths to open token files.
#include <stdio.h>

#include "runtime/common/base/pulse.h"
#include "runtime/data/sources/foreign.h"
#include "runtime/programs/prepare/access.h"
#include "runtime/programs/prepare/preparation.h"

static bool blame(const PreparedDataset *dataset, Error *error) {
    if (!*error->param)
        snprintf(error->param, sizeof error->param, "%s", dataset->param);
    return false;
}

static bool locate(const Preparation *job, PreparedDataset *dataset, Error *error) {
    const char *given = dataset->spec->path;
    const cJSON *upload = json_get(json_get(job->start, "references"), given);
    dataset->display_name = json_string(upload, "filename", given);
    if (json_get(upload, "path"))
        return path_format(&dataset->input, error, "%s", json_string(upload, "path", ""));
    bool exists;
    if (!access_resolve(job->start, given, ERROR_BAD_DATASET, &dataset->input, &exists, error))
        return false;
    if (!exists)
        return !foreign_explain_hub_id(given, error) &&
               fail(error, ERROR_BAD_DATASET, "%s does not exist; relative paths start at %s", given,
                    json_string(job->start, "base_folder", "."));
    PathKind kind;
    if (!path_inspect(dataset->input.text, &kind, error))
        return false;
    return kind == PATH_FILE || fail(error, ERROR_BAD_DATASET, "%s is %s", given,
                                     kind == PATH_FOLDER ? "a folder; name one file" : "not a regular file");
}

static double held_out_share(const Preparation *job) {
    return job->spec.eval_dataset.split;
}

bool prepare_locate_datasets(Preparation *job, Error *error) {
    job->train = (PreparedDataset){.param = "train_dataset", .file_name = "train.tokens"};
    job->eval = (PreparedDataset){.param = "eval_dataset", .file_name = "eval.tokens"};
    bool splits = held_out_share(job) > 0;
    if (job->spec.has.train_dataset && (splits || job->spec.args.do_train))
        job->train.spec = &job->spec.train_dataset;
    if (job->spec.has.eval_dataset && !splits)
        job->eval.spec = &job->spec.eval_dataset;
    return (!job->train.spec || locate(job, &job->train, error) || blame(&job->train, error)) &&
           (!job->eval.spec || locate(job, &job->eval, error) || blame(&job->eval, error));
}

static void tell_user(const Preparation *job, const PreparedDataset *dataset) {
    const DatasetReport *report = &dataset->report;
    if (*report->notice)
        link_send_event(job->link, "notice", NULL, "%s", report->notice);
    if (*report->warning)
        link_send_event(job->link, "warning", NULL, "%s", report->warning);
    if (report->answers_cut)
        link_send_event(job->link, "warning", NULL,
                        "%s: truncation at max_length %d cut the answer short in %lld of %lld rows, so the model does "
                        "not see those answers end",
                        dataset->param, job->max_length, (long long)report->answers_cut, (long long)report->read);
}

static bool open_tokens(PreparedDataset *dataset, const char *path, Error *error) {
    pulse_enter("hashing");
    return (dataset->tokens = token_file_open(path, error)) && hash_file(path, ERROR_IO, &dataset->digest, error);
}

// With a `share`, that part of the rows becomes the evaluation dataset.
static bool tokenize(Preparation *job, PreparedDataset *dataset, double share, Error *error) {
    Path output, held_out;
    if (!path_format(&output, error, "%s/%s", job->job_folder, dataset->file_name) ||
        !path_format(&held_out, error, "%s/%s", job->job_folder, job->eval.file_name))
        return false;
    DatasetRequest request = {.path = dataset->input.text,
                              .display_name = dataset->display_name,
                              .spec = dataset->spec,
                              .param = dataset->param,
                              .tokenizer = job->tokenizer,
                              .chat = job->chat,
                              .no_tokenizer = &job->no_tokenizer,
                              .no_chat = &job->no_chat,
                              .vocabulary = job->config.vocabulary,
                              .max_length = job->max_length,
                              .assistant_only_loss = job->spec.assistant_only_loss,
                              .output_path = output.text,
                              .held_out_share = share,
                              .held_out_path = share > 0 ? held_out.text : NULL,
                              .cache_folder = json_string(job->start, "cache_folder", NULL),
                              .threads = (int)json_integer(job->start, "threads", 1)};
    pulse_enter("tokenizing");
    if (!dataset_tokenize(&request, &dataset->report, error))
        return blame(dataset, error);
    tell_user(job, dataset);
    return open_tokens(dataset, output.text, error) && (share == 0 || open_tokens(&job->eval, held_out.text, error));
}

// The evaluation's file is the smaller, so a fault in it is found before the long wait.
bool prepare_datasets(Preparation *job, Error *error) {
    return (!job->eval.spec || tokenize(job, &job->eval, 0, error)) &&
           (!job->train.spec || tokenize(job, &job->train, held_out_share(job), error));
}
