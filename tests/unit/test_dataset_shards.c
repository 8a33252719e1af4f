// Datasets of several files.
#include <stdio.h>
#include <string.h>

#include "tests/unit/dataset_trial.h"

static void put(const char *name, const char *text) {
    scratch_file(name, text, strlen(text));
}

static ScratchFiles mixed_files(void) {
    static const char *names[] = {"a.txt", "empty.jsonl", "b.csv", "header.csv", "blank.json", "c.jsonl"};
    put("a.txt", "a1\n\na2");
    put("empty.jsonl", "");
    put("b.csv", "id;text\n1;b1\n2;b2\n");
    put("header.csv", "text,id\n");
    put("blank.json", "[]\n");
    put("c.jsonl", "{\"text\": \"c1\"}\n{\"text\": \"c2\"}\n");
    return scratch_files(names, COUNT_OF(names));
}

static void files_of_any_format_are_one_run_of_rows(void **state) {
    (void)state;
    for (int threads = 1; threads <= 3; threads++) {
        ScratchFiles files = mixed_files();
        Outcome outcome =
            expect_examples((Trial){"all", .files = &files, .threads = threads}, "a1$|a2$|b1$|b2$|c1$|c2$");
        assert_int_equal(outcome.report.files, files.list.count);
        assert_int_equal(outcome.report.rows.used, 6);
    }
}

static void only_the_files_within_the_limit_are_fetched(void **state) {
    (void)state;
    static const struct {
        const char *options, *examples;
        size_t fetched;
    } CASES[] = {
        {"{\"limit\": 2}", "a1$|a2$", 1},
        {"{\"limit\": 3}", "a1$|a2$|b1$", 3},
        {"{\"skip\": 3, \"limit\": 1}", "b2$", 3},
        {"{\"skip\": 3, \"limit\": 2}", "b2$|c1$", 6},
    };
    Path folder;
    Error error;
    assert_ok(path_format(&folder, &error, "%s", scratch_path("limits")), &error);
    for (size_t i = 0; i < 2 * COUNT_OF(CASES); i++) {
        ScratchFiles files = mixed_files();
        Trial trial = {"all", .options = CASES[i / 2].options, .threads = 4, .cache_folder = folder.text,
                       .files = &files};
        DatasetReport report = expect_examples(trial, CASES[i / 2].examples).report;
        assert_int_equal(report.from_cache, i % 2);
        assert_int_equal(report.files, CASES[i / 2].fetched);
        assert_int_equal(files.fetched, CASES[i / 2].fetched);
    }
}

static void a_fault_names_its_own_file_and_line(void **state) {
    (void)state;
    ScratchFiles files = mixed_files();
    put("c.jsonl", "{\"text\": \"c1\"}\n{\"text\": \n");
    expect_refusal((Trial){"all", .threads = 3, .files = &files}, "c.jsonl, line 2:", "");
    put("b.csv", "id;text\n1;b1\n2;b2;b3\n");
    expect_refusal((Trial){"all", .threads = 3, .files = &files}, "b.csv, line 3:", "");
}

static void the_cache_goes_by_every_file_that_was_read(void **state) {
    (void)state;
    Path folder;
    Error error;
    assert_ok(path_format(&folder, &error, "%s", scratch_path("contents")), &error);
    ScratchFiles files = mixed_files();
    Trial trial = {"all", .options = "{\"limit\": 4}", .cache_folder = folder.text, .files = &files};
    expect_examples(trial, "a1$|a2$|b1$|b2$");
    put("c.jsonl", "never read");
    assert_true(expect_examples(trial, "a1$|a2$|b1$|b2$").report.from_cache);
    put("b.csv", "id;text\n1;b1\n2;B2\n");
    assert_false(expect_examples(trial, "a1$|a2$|b1$|B2$").report.from_cache);
    assert_true(expect_examples(trial, "a1$|a2$|b1$|B2$").report.from_cache);

    files.list.hub_commit = "first";
    assert_false(expect_examples(trial, "a1$|a2$|b1$|B2$").report.from_cache);
    files.fetched = 0;
    assert_true(expect_examples(trial, "a1$|a2$|b1$|B2$").report.from_cache);
    assert_int_equal(files.fetched, 0);
    put("a.txt", "A1\na2");
    files.list.hub_commit = "second";
    assert_false(expect_examples(trial, "A1$|a2$|b1$|B2$").report.from_cache);
}

static void a_guess_about_many_files_is_told_once(void **state) {
    (void)state;
    enum { FILES = 1500 }; // more than a process may hold open
    static char names[FILES][16];
    static const char *pointers[FILES];
    for (int i = 0; i < FILES; i++) {
        snprintf(names[i], sizeof names[i], "%04d.txt", i);
        put(pointers[i] = names[i], "{\"text\": \"a\"}\n");
    }
    ScratchFiles files = scratch_files(pointers, FILES);
    Outcome outcome = run_trial((Trial){"all", .threads = 2, .files = &files});
    assert_ok(outcome.succeeded, &outcome.error);
    assert_int_equal(outcome.report.rows.used, FILES);
    assert_contains(outcome.report.notice, "0000.txt (and 1499 more like it): ");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(files_of_any_format_are_one_run_of_rows),
        cmocka_unit_test(only_the_files_within_the_limit_are_fetched),
        cmocka_unit_test(a_fault_names_its_own_file_and_line),
        cmocka_unit_test(the_cache_goes_by_every_file_that_was_read),
        cmocka_unit_test(a_guess_about_many_files_is_told_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
