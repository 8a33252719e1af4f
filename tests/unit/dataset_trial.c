#include "tests/unit/dataset_trial.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "runtime/common/base/files.h"
#include "runtime/data/token_file.h"

static void show_example(const Tokenizer *tokenizer, const int32_t *ids, const int32_t *labels, int length,
                         Buffer *text) {
    bool masked = false;
    for (int i = 0; i < length; i++) {
        if (masked != (labels[i] == LABEL_IGNORED))
            buffer_append_text(text, (masked = !masked) ? "[" : "]");
        if (ids[i] == 256)
            buffer_append_text(text, "$");
        else
            tokenizer_decode(tokenizer, &ids[i], 1, text);
        if (!masked && labels[i] != ids[i])
            buffer_printf(text, "=%d", labels[i]);
    }
    buffer_append_text(text, masked ? "]" : "");
}

static const char *show_file(const Tokenizer *tokenizer, const char *path, Buffer *text) {
    Error error;
    TokenFile *file = token_file_open(path, &error);
    assert_ok(file, &error);
    TokenTotals totals = token_file_totals(file);
    int32_t *ids = calloc(2 * (size_t)totals.longest, sizeof *ids), *labels = ids + totals.longest;
    buffer_clear(text);
    for (int64_t i = 0; i < totals.examples; i++) {
        assert_true(token_file_targets(file, i) >= 1);
        token_file_read(file, i, ids, labels);
        buffer_append_text(text, i ? "|" : "");
        show_example(tokenizer, ids, labels, token_file_length(file, i), text);
    }
    free(ids);
    token_file_close(file);
    return buffer_text(text);
}

static bool fetch_named(FileList *list, size_t index, Path *path, Error *error) {
    ScratchFiles *files = (ScratchFiles *)list;
    files->fetched = index + 1;
    return path_format(path, error, "%s%s", files->folder.text, list->names[index]);
}

ScratchFiles scratch_files(const char **names, size_t count) {
    ScratchFiles files = {.list = {.count = count, .names = names, .fetch = fetch_named}};
    Error error;
    assert_ok(path_format(&files.folder, &error, "%s", scratch_path("")), &error);
    return files;
}

static bool fetch_input(FileList *list, size_t index, Path *path, Error *error) {
    (void)list;
    (void)index;
    return path_format(path, error, "%s", scratch_path("input"));
}

static void write_input(Trial trial) {
    gzFile file = gzopen(scratch_path("input"), trial.gzip ? "w1" : "wT");
    assert_non_null(file);
    assert_int_equal(gzwrite(file, trial.bytes, (unsigned)trial.size), trial.size);
    assert_int_equal(gzclose(file), Z_OK);
}

static ChatTemplate *open_chatml(Tokenizer *tokenizer) {
    Error error;
    cJSON *tokens = cJSON_Parse("{\"additional_special_tokens\": [\"<|im_start|>\", \"<|im_end|>\"]}");
    assert_ok(tokenizer_add_special_tokens(tokenizer, tokens, &error), &error);
    cJSON_Delete(tokens);
    ChatTemplate *chat = chat_template_open(tokenizer, "chatml", NULL, &error);
    assert_ok(chat, &error);
    return chat;
}

Outcome run_trial(Trial trial) {
    static Buffer train, held_out;
    static const Error ABSENT = {.message = "the model has none"};
    Outcome outcome = {0};
    Tokenizer *tokenizer = tokenizer_bytes(&outcome.error);
    assert_ok(tokenizer, &outcome.error);
    ChatTemplate *chat = trial.chat ? open_chatml(tokenizer) : NULL;
    cJSON *options = cJSON_Parse(trial.options ? trial.options : "{}");
    assert_non_null(options);
    DatasetSpec spec = {0};
    assert_ok(fields_read(DATASET_FIELDS, options, &spec, &outcome.error) &&
                  fields_fill(DATASET_FIELDS, &spec, &outcome.error),
              &outcome.error);
    FileList input = {.count = 1, .names = &trial.name, .fetch = fetch_input};
    if (!trial.files)
        write_input(trial);
    DatasetRequest request = {
        .files = trial.files ? &trial.files->list : &input,
        .display_name = trial.name,
        .spec = &spec,
        .param = "train_dataset",
        .tokenizer = trial.no_tokenizer ? NULL : tokenizer,
        .chat = chat,
        .no_tokenizer = &ABSENT,
        .no_chat = &ABSENT,
        .vocabulary = trial.vocabulary ? trial.vocabulary : 300,
        .max_length = trial.max_length ? trial.max_length : 1 << 20,
        .assistant_only_loss = !trial.whole_row_loss,
        .completion_only_loss = !trial.whole_row_loss,
        .output_path = scratch_path("train.tokens"),
        .held_out_share = trial.held_out_share,
        .held_out_path = scratch_path("eval.tokens"),
        .cache_folder = trial.cache_folder,
        .cache_limit_bytes = trial.cache_limit_bytes,
        .threads = trial.threads,
    };
    unlink(request.output_path);
    unlink(request.held_out_path);
    if ((outcome.succeeded = dataset_tokenize(&request, &outcome.report, &outcome.error))) {
        const DatasetReport *report = &outcome.report;
        assert_int_equal(report->rows.read,
                         report->rows.used + report->rows.held_out + report->rows.blank + report->rows.without_targets);
        outcome.train = show_file(tokenizer, request.output_path, &train);
        outcome.held_out = trial.held_out_share > 0 ? show_file(tokenizer, request.held_out_path, &held_out) : NULL;
    } else {
        assert_false(is_file(request.output_path));
    }
    assert_false(is_file(scratch_path("train.tokens.tmp")));
    fields_free(DATASET_FIELDS, &spec);
    cJSON_Delete(options);
    if (chat)
        chat_template_free(chat);
    tokenizer_free(tokenizer);
    return outcome;
}

Outcome expect_examples(Trial trial, const char *examples) {
    Outcome outcome = run_trial(trial);
    if (!outcome.succeeded || strcmp(outcome.train, examples) != 0)
        fail_msg("%.300s\n gave: %.300s\n want: %.300s", trial.bytes,
                 outcome.succeeded ? outcome.train : outcome.error.message, examples);
    return outcome;
}

void expect_refusal(Trial trial, const char *place, const char *cause) {
    Outcome outcome = run_trial(trial);
    const char *message = outcome.succeeded ? outcome.train : outcome.error.message;
    if (outcome.succeeded || strncmp(message, place, strlen(place)) != 0 || !strstr(message, cause))
        fail_msg("%.300s\n gave: %.600s\n want: %s ... %s", trial.bytes, message, place, cause);
    assert_int_equal(outcome.error.code, ERROR_BAD_DATASET);
    assert_string_equal(outcome.error.param, "train_dataset");
}
