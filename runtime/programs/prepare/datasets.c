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
    int index = 0;
    for (const DatasetSpec *spec = first; spec; spec = spec->next, last = &(*last)->next) {
        DatasetPart *part = *last = calloc(1, sizeof *part);
        if (!part)
            return fail_memory(error);
        part->spec = spec;
        part->index = index++;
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
    row_counts_warnings(&report->rows, job->spec.task, job->max_length, &warnings);
    for (size_t at = 0; at < warnings.length; at += strlen(warnings.data + at) + 1)
        link_send_event(job->link, "warning", NULL, "%s: %s", part->param.text, warnings.data + at);
    buffer_free(&warnings);
}

// Where the examples that a part gives to a dataset wait. A classifier's classes are known only once all are read.
static bool find_piece(const Preparation *job, const PreparedDataset *dataset, const DatasetPart *part, Path *path,
                       Error *error) {
    return path_format(path, error, "%s/%s.%d.tmp", job->job_folder, dataset->file_name, part->index);
}

// The parts that give the dataset a piece.
static DatasetPart *parts_of(const Preparation *job, const PreparedDataset *dataset) {
    return dataset == &job->eval && held_out_share(job) > 0 ? job->train.parts : dataset->parts;
}

static bool count_labels(DatasetPart *part, const TokenFile *tokens, Error *error) {
    if (!(part->label_examples = calloc((size_t)label_set_count(&part->labels), sizeof *part->label_examples)))
        return fail_memory(error);
    for (int64_t example = 0; example < part->totals.examples; example++)
        part->label_examples[token_file_class(tokens, example)]++;
    return true;
}

static bool count_part(const Preparation *job, DatasetPart *part, const char *path, Error *error) {
    TokenFile *tokens = token_file_open(path, error);
    if (!tokens)
        return false;
    part->totals = token_file_totals(tokens);
    bool counted = !job_classifies(job) || count_labels(part, tokens, error);
    token_file_close(tokens);
    return counted;
}

static bool tokenize_part(Preparation *job, PreparedDataset *dataset, DatasetPart *part, Error *error) {
    Path kept, held_out;
    if (!find_piece(job, dataset, part, &kept, error) || !find_piece(job, &job->eval, part, &held_out, error))
        return false;
    DatasetRequest request = {.files = part->files,
                              .display_name = part->files->count == 1 ? part->files->names[0] : part->spec->path,
                              .spec = part->spec,
                              .param = part->param.text,
                              .task = job->spec.task,
                              .tokenizer = job->tokenizer,
                              .chat = job->chat,
                              .no_tokenizer = &job->no_tokenizer,
                              .no_chat = &job->no_chat,
                              .vocabulary = job->config.vocabulary,
                              .max_length = job->max_length,
                              .assistant_only_loss = job->spec.assistant_only_loss,
                              .completion_only_loss = spec_completion_only_loss(&job->spec),
                              .output_path = kept.text,
                              .held_out_share = held_out_share(job),
                              .held_out_path = held_out.text,
                              .cache_folder = json_string(job->start, "cache_folder", NULL),
                              .threads = (int)json_integer(job->start, "threads", 1),
                              .labels = job_classifies(job) ? &part->labels : NULL};
    DatasetReport report;
    pulse_enter("tokenizing");
    if (!dataset_tokenize(&request, &report, error))
        return blame(part, error);
    tell_user(job, part, &report);
    part->rows = report.rows;
    part->files_read = report.files;
    row_counts_add(&dataset->rows, &report.rows);
    return count_part(job, part, kept.text, error);
}

static bool tokenize(Preparation *job, PreparedDataset *dataset, Error *error) {
    for (DatasetPart *part = dataset->parts; part; part = part->next)
        if (!tokenize_part(job, dataset, part, error))
            return false;
    return true;
}

// Rows are held out before the rest are repeated, so no copy of one is trained on.
static int64_t repeat_in(const PreparedDataset *dataset, const DatasetPart *part) {
    return dataset->parts ? part->spec->repeat : 1;
}

static bool mix_pieces(const Preparation *job, const PreparedDataset *dataset, const char *path, Error *error) {
    TokenWriter *mixture = token_writer_create(path, job->config.vocabulary, error);
    bool mixed = mixture;
    for (const DatasetPart *part = parts_of(job, dataset); mixed && part; part = part->next) {
        Path piece;
        mixed = find_piece(job, dataset, part, &piece, error) &&
                mixture_add(mixture, piece.text, repeat_in(dataset, part), part->classes, error);
        if (mixed)
            unlink(piece.text);
    }
    mixed = mixed && token_writer_finish(mixture, error);
    token_writer_free(mixture);
    return mixed;
}

static bool join(const Preparation *job, PreparedDataset *dataset, Error *error) {
    const DatasetPart *first = parts_of(job, dataset);
    if (!first)
        return true;
    Path path, piece;
    pulse_enter("tokenizing");
    bool is_whole = !first->next && repeat_in(dataset, first) == 1 && !first->classes;
    if (!path_format(&path, error, "%s/%s", job->job_folder, dataset->file_name) ||
        !(is_whole ? find_piece(job, dataset, first, &piece, error) && file_publish(piece.text, path.text, error)
                   : mix_pieces(job, dataset, path.text, error)))
        return false;
    pulse_enter("hashing");
    return (dataset->tokens = token_file_open(path.text, error)) &&
           hash_file(path.text, ERROR_IO, &dataset->digest, error);
}

static void remove_pieces(const Preparation *job, const PreparedDataset *dataset) {
    Path piece;
    for (const DatasetPart *part = parts_of(job, dataset); part; part = part->next)
        if (find_piece(job, dataset, part, &piece, &(Error){0}))
            unlink(piece.text);
}

// The evaluation's rows are the fewer, so a fault in them is found before the long wait.
bool prepare_datasets(Preparation *job, Error *error) {
    if (tokenize(job, &job->eval, error) && tokenize(job, &job->train, error) &&
        (!job_classifies(job) || prepare_labels(job, error)) && join(job, &job->train, error) &&
        join(job, &job->eval, error))
        return true;
    remove_pieces(job, &job->train);
    remove_pieces(job, &job->eval);
    return false;
}
