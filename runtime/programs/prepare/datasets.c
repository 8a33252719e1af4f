// The job's datasets, from the spec's paths to open token files.
#include <stdio.h>
#include <string.h>

#include "runtime/common/base/pulse.h"
#include "runtime/programs/prepare/dataset_files.h"
#include "runtime/programs/prepare/preparation.h"

static bool blame(const PreparedDataset *dataset, Error *error) {
    if (!*error->param)
        snprintf(error->param, sizeof error->param, "%s", dataset->param);
    return false;
}

static bool locate(const Preparation *job, PreparedDataset *dataset, Error *error) {
    FileList *files = dataset_files_locate(job->link, &job->spec, dataset->spec, dataset->param, error);
    if (!files)
        return false;
    dataset->display_name = files->names[0];
    return files->fetch(files, 0, &dataset->input, error);
}

static double held_out_share(const Preparation *job) {
    return dataset_held_out_share(&job->spec.eval_dataset);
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
    Buffer warnings = {0};
    row_counts_warnings(&report->rows, job->max_length, &warnings);
    for (size_t at = 0; at < warnings.length; at += strlen(warnings.data + at) + 1)
        link_send_event(job->link, "warning", NULL, "%s: %s", dataset->param, warnings.data + at);
    buffer_free(&warnings);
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
