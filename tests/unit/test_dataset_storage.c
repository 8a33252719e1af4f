// Token files, the cache, and files that change under the reader.
#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/common/base/files.h"
#include "runtime/data/token_format.h"
#include "runtime/data/token_writer.h"
#include "tests/unit/dataset_trial.h"

static void overwrite(const char *path, off_t offset, char byte) {
    int descriptor = open(path, O_WRONLY);
    assert_int_equal(pwrite(descriptor, &byte, 1, offset), 1);
    close(descriptor);
}

// Example i has 2 + i % 11 tokens, and takes the three forms of labels in turn.
static int make_example(int i, int vocabulary, int32_t *ids, int32_t *labels) {
    int length = 2 + i % 11;
    for (int at = 0; at < length; at++) {
        ids[at] = vocabulary - 1 - (i + at) % 1000;
        labels[at] = i % 3 == 0 ? ids[at] : at % 2 == 0 ? LABEL_IGNORED : i % 3 == 1 ? ids[at] : at;
    }
    return length;
}

static void check_round_trip(int vocabulary, int count) {
    Error error;
    const char *path = scratch_path("round.tokens");
    int32_t ids[12], labels[12], read_ids[12], read_labels[12];
    TokenWriter *writer = token_writer_create(path, vocabulary, &error);
    assert_ok(writer, &error);
    for (int i = 0; i < count; i++) {
        TokenExample example = {ids, labels, make_example(i, vocabulary, ids, labels), i % 2, NO_CLASS};
        assert_ok(token_writer_add(writer, &example, &error), &error);
    }
    assert_ok(token_writer_finish(writer, &error), &error);
    token_writer_free(writer);

    TokenFile *file = token_file_open(path, &error);
    assert_ok(file, &error);
    int64_t tokens = 0, targets = 0;
    for (int i = 0; i < count; i++) {
        int length = make_example(i, vocabulary, ids, labels);
        assert_int_equal(token_file_length(file, i), length);
        assert_int_equal(token_file_targets(file, i), i % 3 ? length / 2 : length - 1);
        assert_int_equal(token_file_second(file, i), i % 2);
        token_file_read(file, i, read_ids, read_labels);
        assert_memory_equal(read_ids, ids, length * sizeof *ids);
        assert_memory_equal(read_labels, labels, length * sizeof *labels);
        tokens += length;
        targets += token_file_targets(file, i);
    }
    TokenTotals totals = token_file_totals(file);
    assert_int_equal(totals.examples, count);
    assert_int_equal(totals.tokens, tokens);
    assert_int_equal(totals.targets, targets);
    assert_int_equal(totals.longest, 12);
    assert_int_equal(token_file_length(file, totals.longest_example), 12);
    token_file_close(file);
}

static void token_files_give_back_what_was_written(void **state) {
    (void)state;
    check_round_trip(1 << 16, 140000); // enough for the index to spill twice
    check_round_trip((1 << 16) + 1, 40);
}

static void check_comparison(const TokenFile *file, ExampleSpan a, ExampleSpan b, TokenComparison want) {
    TokenComparison got = token_file_compare(file, a, b);
    assert_memory_equal(&got, &want, sizeof want);
}

// Example i has zeros, except for an id at position i whose lowest byte is zero too.
static void spans_are_compared_by_whole_ids(void **state) {
    (void)state;
    enum { LENGTH = 40 };
    for (int32_t id = 1 << 8; id <= 1 << 16; id <<= 8) {
        Error error;
        TokenWriter *writer = token_writer_create(scratch_path("spans.tokens"), id + 1, &error);
        assert_ok(writer, &error);
        for (int i = 0; i < LENGTH; i++) {
            int32_t ids[LENGTH] = {0};
            ids[i] = id;
            assert_ok(token_writer_add(writer, &(TokenExample){ids, NULL, LENGTH, 0, NO_CLASS}, &error), &error);
        }
        assert_ok(token_writer_finish(writer, &error), &error);
        token_writer_free(writer);

        TokenFile *file = token_file_open(scratch_path("spans.tokens"), &error);
        assert_ok(file, &error);
        ExampleSpan last = {LENGTH - 1, 0, LENGTH};
        for (int i = 1; i < LENGTH - 1; i++) {
            check_comparison(file, (ExampleSpan){i, 0, LENGTH}, last, (TokenComparison){i, {id, 0}});
            check_comparison(file, last, (ExampleSpan){i, 1, LENGTH}, (TokenComparison){i - 1, {0, id}});
            check_comparison(file, (ExampleSpan){i, 0, i}, last, (TokenComparison){i, {END_OF_SPAN, 0}});
        }
        check_comparison(file, last, last, (TokenComparison){LENGTH, {END_OF_SPAN, END_OF_SPAN}});
        token_file_close(file);
    }
}

static void newer_or_cut_token_files_are_refused(void **state) {
    (void)state;
    Error error;
    check_round_trip(2000, 20);
    const char *path = scratch_path("round.tokens");
    assert_int_equal(truncate(path, sizeof(TokenFileHeader) + 32), 0);
    assert_null(token_file_open(path, &error));
    assert_contains(error.message, "cut short");
    overwrite(path, offsetof(TokenFileHeader, version), TOKEN_FILE_VERSION + 1);
    assert_null(token_file_open(path, &error));
    assert_contains(error.message, "format version 3");
}

static void token_files_of_version_1_open(void **state) {
    (void)state;
    static const uint8_t RECORDS[] = {LABELS_ARE_IDS, 7, 0, 8, 0, LABELS_ARE_IDS, 1, 0, 2, 0, 3, 0};
    static const int32_t INDEX[][4] = {{sizeof(TokenFileHeader), 0, 2, 1}, {sizeof(TokenFileHeader) + 5, 0, 3, 2}};
    TokenFileHeader header = {TOKEN_FILE_MAGIC, 1, 2, 2, 5, 3, 3, 1, sizeof header + sizeof RECORDS};
    Buffer bytes = {0};
    buffer_append(&bytes, &header, sizeof header);
    buffer_append(&bytes, RECORDS, sizeof RECORDS);
    buffer_append(&bytes, INDEX, sizeof INDEX);
    Error error;
    assert_ok(file_replace(scratch_path("old.tokens"), bytes.data, bytes.length, &error), &error);
    buffer_free(&bytes);

    TokenFile *file = token_file_open(scratch_path("old.tokens"), &error);
    assert_ok(file, &error);
    int32_t ids[3], labels[3];
    token_file_read(file, 1, ids, labels);
    assert_memory_equal(ids, ((int32_t[]){1, 2, 3}), sizeof ids);
    assert_int_equal(token_file_targets(file, 1), 2);
    assert_int_equal(token_file_second(file, 0), 0);
    assert_int_equal(token_file_class(file, 0), NO_CLASS);
    token_file_close(file);
}

static Trial cached_trial(Path *folder, const char *name) {
    Error error;
    assert_ok(path_format(folder, &error, "%s", scratch_path(name)), &error);
    return (Trial){"a.txt", BYTES("le caf\xe9\nb\nc\nd\n"), .held_out_share = 0.25, .cache_folder = folder->text};
}

// How many files of this name the cache's entries hold, and the first of them.
static size_t find_cached(const Path *folder, const char *name, Path *first) {
    Error error;
    glob_t found;
    assert_ok(path_format(first, &error, "%s/tokens/*/%s", folder->text, name), &error);
    assert_int_equal(glob(first->text, 0, NULL, &found), 0);
    assert_ok(path_format(first, &error, "%s", found.gl_pathv[0]), &error);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static void the_cache_goes_by_all_that_decides_the_tokens(void **state) {
    (void)state;
    Path folder;
    Trial trial = cached_trial(&folder, "by-content"), others[9];
    char train[64];
    snprintf(train, sizeof train, "%s", run_trial(trial).train);
    trial.name = "renamed.txt";
    DatasetReport report = expect_examples(trial, train).report;
    assert_true(report.from_cache);
    assert_int_equal(report.rows.held_out, 1);
    assert_contains(report.warning, "renamed.txt: It is not UTF-8");

    for (size_t i = 0; i < COUNT_OF(others); i++)
        others[i] = trial;
    others[0].bytes = "le caf\xe9\nb\nc\ne\n";
    others[1].options = "{\"limit\": 3}";
    others[2].options = "{\"append_eos\": false}";
    others[3].max_length = 2;
    others[4].vocabulary = 257;
    others[5].held_out_share = 0.5;
    others[6].chat = true;
    others[7].whole_row_loss = true;
    others[8].name = "a.csv";
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_false(run_trial(others[i]).report.from_cache);
}

static void a_damaged_entry_is_made_again(void **state) {
    (void)state;
    static const char *const FILES[] = {"train.tokens", "held-out.tokens", "manifest"};
    Path folder, path;
    Trial trial = cached_trial(&folder, "damaged");
    char train[64];
    snprintf(train, sizeof train, "%s", run_trial(trial).train);
    for (size_t i = 0; i < 2 * COUNT_OF(FILES); i++) {
        assert_int_equal(find_cached(&folder, FILES[i / 2], &path), 1);
        if (i % 2)
            assert_int_equal(unlink(path.text), 0);
        else
            overwrite(path.text, sizeof(TokenFileHeader) + 1, 'x');
        assert_false(expect_examples(trial, train).report.from_cache);
        assert_true(expect_examples(trial, train).report.from_cache);
    }
    trial.cache_folder = scratch_file("not-a-folder", "", 0);
    expect_examples(trial, train);
}

static void the_cache_drops_what_was_used_longest_ago(void **state) {
    (void)state;
    Path folder, path;
    Trial first = cached_trial(&folder, "bounded");
    first.held_out_share = 0;
    run_trial(first);
    struct stat status;
    find_cached(&folder, "train.tokens", &path);
    assert_int_equal(stat(path.text, &status), 0);
    first.cache_limit_bytes = 2 * status.st_size;
    Trial second = first, third = first;
    second.vocabulary = 301;
    third.vocabulary = 302;
    run_trial(second);
    glob_t entries;
    assert_int_equal(glob(scratch_path("bounded/tokens/*"), 0, NULL, &entries), 0);
    for (size_t i = 0; i < entries.gl_pathc; i++) // file times are coarse, so make both old
        assert_int_equal(
            utimensat(AT_FDCWD, entries.gl_pathv[i], (struct timespec[2]){{.tv_sec = 1}, {.tv_sec = 1}}, 0), 0);
    globfree(&entries);
    assert_true(run_trial(first).report.from_cache);
    run_trial(third);
    assert_int_equal(find_cached(&folder, "manifest", &path), 2);
    assert_true(run_trial(first).report.from_cache);
    assert_true(run_trial(third).report.from_cache);
}

typedef struct {
    Path input, output;
    atomic_bool stop;
} Editor;

// Cuts the input short as soon as the output has been started.
static void *truncate_while_read(void *argument) {
    Editor *editor = argument;
    while (!is_file(editor->output.text) && !editor->stop)
        usleep(200);
    return truncate(editor->input.text, 1000) == 0 ? editor : NULL;
}

static void an_edit_while_reading_gives_an_error_or_the_whole_file(void **state) {
    (void)state;
    enum { ROWS = 200000 };
    Buffer text = {0};
    for (int row = 0; row < ROWS; row++)
        buffer_append_text(&text, "a row of text\n");
    Error error;
    Editor editor = {0};
    assert_ok(path_format(&editor.input, &error, "%s", scratch_path("input")), &error);
    assert_ok(path_format(&editor.output, &error, "%s", scratch_path("train.tokens.tmp")), &error);
    pthread_t thread;
    void *edited;
    assert_int_equal(pthread_create(&thread, NULL, truncate_while_read, &editor), 0);
    Outcome outcome = run_trial((Trial){"a.txt", BUFFER(text)});
    editor.stop = true;
    pthread_join(thread, &edited);
    assert_non_null(edited);
    if (outcome.succeeded)
        assert_int_equal(outcome.report.rows.used, ROWS);
    else
        assert_contains(outcome.error.message, "a.txt changed while it was being read");
    buffer_free(&text);
}

static void a_pipe_is_refused_without_waiting(void **state) {
    (void)state;
    ScratchFiles files = scratch_files((const char *[]){"pipe"}, 1);
    assert_int_equal(mkfifo(scratch_path("pipe"), 0600), 0);
    expect_refusal((Trial){"pipe", .files = &files}, "pipe", "is not a regular file");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(token_files_give_back_what_was_written),
        cmocka_unit_test(spans_are_compared_by_whole_ids),
        cmocka_unit_test(newer_or_cut_token_files_are_refused),
        cmocka_unit_test(token_files_of_version_1_open),
        cmocka_unit_test(the_cache_goes_by_all_that_decides_the_tokens),
        cmocka_unit_test(a_damaged_entry_is_made_again),
        cmocka_unit_test(the_cache_drops_what_was_used_longest_ago),
        cmocka_unit_test(an_edit_while_reading_gives_an_error_or_the_whole_file),
        cmocka_unit_test(a_pipe_is_refused_without_waiting),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
