// The job's datasets, from the spec's paths to open token files.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/common/base/pulse.h"
#include "runtime/data/mixture.h"
#include "runtime/programs/prepare/discovery/dataset_files.h"
#include "runtime/programs/prepare/preparation.h"

static bool blame(const DatasetPart *part, Error *error) {
    if (!*error->param)
        snprintf(error->param, sizeof error->param, "%s", part->param.text);
    return false;
}

static bool locate(const Preparation *job, const char *name, const DatasetSpec *first, PreparedDataset *dataset,
                   Error *error) {
    DatasetPart **last = &dataset->parts;
    for (const DatasetSpec *spec = first; spec; spec = spec->next, last = &(*last)->next) {
        DatasetPart *part = *last = calloc(1, sizeof *part);
        if (!part)
            return fail_memory(error);
        part->spec = spec;
        part->param = dataset_param(name, first, spec);
        if (!(part->files = dataset_files_locate(job->link, &job->spec, spec, part->param.text, error)))
            return blame(part, error);
    }
    return true;
}

static double held_out_share(const Preparation *job) {
    return dataset_held_out_share(&job->spec.eval_dataset);
}

bool prepare_locate_datasets(Preparation *job, Error *error) {
    const Spec *spec = &job->spec;
    job->train = (PreparedDataset){.file_name = "train.tokens"};
    job->eval = (PreparedDataset){.file_name = "eval.tokens"};
    bool splits = held_out_share(job) > 0;
    bool reads_train = spec->has.train_dataset && (splits || spec->args.do_train);
    return (!reads_train || locate(job, "train_dataset", &spec->train_dataset, &job->train, error)) &&
           (!spec->has.eval_dataset || splits || locate(job, "eval_dataset", &spec->eval_dataset, &job->eval, error));
}

static void tell_user(const Preparation *job, const DatasetPart *part, const DatasetReport *report) {
    if (*report->notice)
        link_send_event(job->link, "notice", NULL, "%s", report->notice);
    if (*report->warning)
        link_send_event(job->link, "warning", NULL, "%s", report->warning);
    Buffer warnings = {0};
    row_counts_warnings(&report->rows, job->max_length, &warnings);
    for (size_t at = 0; at < warnings.length; at += strlen(warnings.data + at) + 1)
        link_send_event(job->link, "warning", NULL, "%s: %s", part->param.text, warnings.data + at);
    buffer_free(&warnings);
}

// One token file in the making. A dataset that is read once and alone goes straight into it.
typedef struct {
    PreparedDataset *dataset; // NULL if there is none to make
    Path path, part_path;
    TokenWriter *mixture; // NULL where the two paths are one
} TokenOutput;

static bool start_output(const Preparation *job, TokenOutput *output, bool mixes, Error *error) {
    return !output->dataset ||
           (path_format(&output->path, error, "%s/%s", job->job_folder, output->dataset->file_name) &&
            path_format(&output->part_path, error, "%s%s", output->path.text, mixes ? ".part.tmp" : "") &&
            (!mixes || (output->mixture = token_writer_create(output->path.text, job->config.vocabulary, error))));
}

static bool mix_in(const TokenOutput *output, int64_t repeat, Error *error) {
    if (!output->mixture)
        return true;
    bool added = mixture_add(output->mixture, output->part_path.text, repeat, error);
    unlink(output->part_path.text);
    return added;
}

static bool finish_output(const TokenOutput *output, Error *error) {
    PreparedDataset *dataset = output->dataset;
    pulse_enter("hashing");
    return !dataset || ((!output->mixture || token_writer_finish(output->mixture, error)) &&
                        (dataset->tokens = token_file_open(output->path.text, error)) &&
                        hash_file(output->path.text, ERROR_IO, &dataset->digest, error));
}

static bool count_part(DatasetPart *part, const char *path, Error *error) {
    TokenFile *tokens = token_file_open(path, error);
    if (tokens)
        part->totals = token_file_totals(tokens);
    token_file_close(tokens);
    return tokens;
}

// Rows are held out before the rest are repeated, so no copy of one is trained on.
static bool tokenize_part(Preparation *job, DatasetPart *part, const TokenOutput *kept, const TokenOutput *held_out,
                          Error *error) {
    DatasetRequest request = {.files = part->files,
                              .display_name = part->files->count == 1 ? part->files->names[0] : part->spec->path,
                              .spec = part->spec,
                              .param = part->param.text,
                              .tokenizer = job->tokenizer,
                              .chat = job->chat,
                              .no_tokenizer = &job->no_tokenizer,
                              .no_chat = &job->no_chat,
                              .vocabulary = job->config.vocabulary,
                              .max_length = job->max_length,
                              .assistant_only_loss = job->spec.assistant_only_loss,
                              .output_path = kept->part_path.text,
                              .held_out_share = held_out->dataset ? held_out_share(job) : 0,
                              .held_out_path = held_out->dataset ? held_out->part_path.text : NULL,
                              .cache_folder = json_string(job->start, "cache_folder", NULL),
                              .threads = (int)json_integer(job->start, "threads", 1)};
    DatasetReport report;
    pulse_enter("tokenizing");
    if (!dataset_tokenize(&request, &report, error))
        return blame(part, error);
    tell_user(job, part, &report);
    part->rows = report.rows;
    part->files_read = report.files;
    row_counts_add(&kept->dataset->rows, &report.rows);
    return count_part(part, request.output_path, error) && mix_in(kept, part->spec->repeat, error) &&
           mix_in(held_out, 1, error);
}

// `held_out` gets the spec's share of the rows, unless it is NULL.
static bool tokenize(Preparation *job, PreparedDataset *dataset, PreparedDataset *held_out, Error *error) {
    TokenOutput kept = {.dataset = dataset}, rest = {.dataset = held_out};
    bool is_list = dataset->parts->next;
    bool done = start_output(job, &kept, is_list || dataset->parts->spec->repeat > 1, error) &&
                start_output(job, &rest, is_list, error);
    for (DatasetPart *part = dataset->parts; done && part; part = part->next)
        done = tokenize_part(job, part, &kept, &rest, error);
    done = done && finish_output(&kept, error) && finish_output(&rest, error);
    token_writer_free(kept.mixture);
    token_writer_free(rest.mixture);
    return done;
}

// The evaluation's rows are the fewer, so a fault in them is found before the long wait.
bool prepare_datasets(Preparation *job, Error *error) {
    return (!job->eval.parts || tokenize(job, &job->eval, NULL, error)) &&
           (!job->train.parts || tokenize(job, &job->train, held_out_share(job) > 0 ? &job->eval : NULL, error));
}
