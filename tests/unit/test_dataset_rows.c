// What rows become: ids, labels and counts.
#include <string.h>

#include "tests/unit/dataset_trial.h"

#define TURN(role, content) "<|im_start|>" role "\n" content "<|im_end|>\n"
#define ANSWER(content) "<|im_start|>assistant\n]" content "<|im_end|>[\n"

// JSON Lines, written with ' for ".
static Trial rows(const char *text) {
    static char json[1024];
    size_t size = strlen(text);
    assert_true(size < sizeof json);
    for (size_t i = 0; i <= size; i++)
        json[i] = text[i] == '\'' ? '"' : text[i];
    return (Trial){.name = "a.jsonl", .bytes = json, .size = size};
}

static Trial chat_rows(const char *text) {
    Trial trial = rows(text);
    trial.chat = true;
    return trial;
}

static void ids_are_taken_as_they_are(void **state) {
    (void)state;
    Trial trial = rows("{'input_ids': [97, 98, 256]}\n"
                       "{'input_ids': [97, 256, 256], 'labels': [-100, 256, -100]}\n"
                       "{'input_ids': [97, 98], 'labels': [97, 7], 'text': 'unused'}\n"
                       "{'input_ids': [97, 98, 256, 256], 'attention_mask': [1, 1, 1, 0]}\n"
                       "{'input_ids': [97, 98, 99, 100, 101]}\n"
                       "{'input_ids': [97]}\n"
                       "{'input_ids': [97, 98], 'labels': [97, -100]}\n"
                       "{'input_ids': []}\n");
    trial.no_tokenizer = true;
    trial.max_length = 4;
    DatasetReport report = expect_examples(trial, "ab$|[a]$[$]|ab=7|ab$|abcd").report;
    assert_int_equal(report.rows.read, 8);
    assert_int_equal(report.rows.blank, 1);
    assert_int_equal(report.rows.without_targets, 2);
    assert_int_equal(report.rows.truncated, 1);
    expect_examples((Trial){"a.csv", BYTES("input_ids,labels\n\"[97, 98]\",\"[-100, 98]\"\n\"[99, 100]\",\n")},
                    "[a]b|cd");
}

static void text_gets_eos_and_is_then_cut(void **state) {
    (void)state;
    Trial trial = rows("{'text': 'abc'}\n{'text': 'abcd'}\n{'text': null}\n{'text': ' '}\n{'text': 'a'}");
    trial.max_length = 4;
    DatasetReport report = expect_examples(trial, "abc$|abcd|a$").report;
    assert_int_equal(report.rows.truncated, 1);
    assert_int_equal(report.rows.blank, 2);
    trial.options = "{\"append_eos\": false}";
    report = expect_examples(trial, "abc|abcd").report;
    assert_int_equal(report.rows.truncated, 0);
    assert_int_equal(report.rows.without_targets, 1);
}

static void pythons_nan_is_null(void **state) {
    (void)state;
    Outcome outcome = expect_examples(rows("{'text': 'NaN', 'n': [NaN, -Infinity, Infinity]}\n{'text': NaN}"), "NaN$");
    assert_int_equal(outcome.report.rows.blank, 1);
}

static void prompts_are_masked(void **state) {
    (void)state;
    Trial trial = rows("{'prompt': 'q:', 'completion': 'a'}\n{'prompt': 'q:', 'completion': 'long'}\n"
                       "{'prompt': 'long q:', 'completion': 'a'}\n{'prompt': 'q:', 'completion': ''}\n"
                       "{'prompt': null, 'completion': null, 'text': 'ab'}");
    trial.max_length = 5;
    DatasetReport report = expect_examples(trial, "[q:]a$|[q:]lon|[q:]$|ab$").report;
    assert_int_equal(report.rows.answers_cut, 2);
    assert_int_equal(report.rows.without_targets, 1);
    trial.whole_row_loss = true;
    expect_examples(trial, "q:a$|q:lon|long |q:$|ab$");
    expect_examples((Trial){"a.csv", BYTES("Completion,Prompt\na,q:\n")}, "[q:]a$");
}

static void every_spelling_of_a_conversation_gives_the_same_example(void **state) {
    (void)state;
    static const char *const SPELLINGS[] = {
        "{'messages': [{'role': 'system', 'content': 's'}, {'role': 'user', 'content': 'q\\n\\ni'},"
        " {'role': 'assistant', 'content': 'a', 'weight': 1, 'tool_calls': null}], 'prompt': 'unused'}",
        "{'system': 's', 'conversations': [{'from': 'human', 'value': 'q\\n\\ni'}, {'from': 'gpt', 'value': 'a'}]}",
        "{'prompt': [{'role': 'developer', 'content': 's'}, {'role': 'User', 'content': [{'type': 'text', 'text': 'q'},"
        " {'type': 'text', 'text': '\\n\\ni'}]}], 'completion': [{'role': 'assistant', 'content': 'a'}]}",
        "{'system': 's', 'instruction': 'q', 'input': 'i', 'output': 'a', 'text': 'unused', 'history': []}",
        "{'system': 's', 'instruction': 'q', 'context': 'i', 'response': 'a'}",
    };
    for (size_t i = 0; i < COUNT_OF(SPELLINGS); i++) {
        Outcome outcome =
            expect_examples(chat_rows(SPELLINGS[i]), "[" TURN("system", "s") TURN("user", "q\n\ni") ANSWER("a") "]");
        assert_int_equal(outcome.report.rows.chat_rows, 1);
    }
}

static void only_weighted_answers_are_targets(void **state) {
    (void)state;
    static const char EXAMPLE[] = "[" TURN("user", "q") TURN("assistant", "a") TURN("user", "r") ANSWER("b") "]";
    expect_examples(
        chat_rows("{'messages': [{'role': 'user', 'content': 'q'}, {'role': 'assistant', 'content': 'a', 'weight': 0},"
                  " {'role': 'user', 'content': 'r'}, {'role': 'assistant', 'content': 'b'}]}"),
        EXAMPLE);
    expect_examples(chat_rows("{'prompt': [{'role': 'user', 'content': 'q'}, {'role': 'assistant', 'content': 'a'},"
                              " {'role': 'user', 'content': 'r'}], 'completion': 'b'}"),
                    EXAMPLE);
}

static void alpaca_rows_need_no_template(void **state) {
    (void)state;
    Outcome outcome = expect_examples(
        rows("{'instruction': 'q', 'input': '', 'output': 'a'}\n{'instruction': 'q', 'input': 'i', 'output': 'a'}"),
        "[### Instruction:\nq\n\n### Response:\n]a$|[### Instruction:\nq\n\n### Input:\ni\n\n### Response:\n]a$");
    assert_contains(outcome.report.notice, "no chat template");
}

static void bad_rows_are_refused(void **state) {
    (void)state;
    static const char *const CASES[][2] = {
        {"{'input_ids': [1, 300]}", "input_ids[1] is 300, outside the model's vocabulary of 300"},
        {"{'input_ids': [1, -100]}", "input_ids[1] is -100"},
        {"{'input_ids': [1, 2.5]}", "input_ids[1] is not a whole number"},
        {"{'input_ids': [1, 2], 'labels': [1, -1]}", "labels[1] is -1"},
        {"{'input_ids': [1, 2], 'labels': [2]}", "`labels` has 1 items and `input_ids` has 2"},
        {"{'input_ids': [1, 2], 'labels': []}", "`labels` has 0 items"},
        {"{'input_ids': [1, 2], 'labels': 1}", "`labels` is a number"},
        {"{'input_ids': '1 2'}", "must be a list"},
        {"{'prompt': 'q', 'completion': null}", "`completion` is null"},
        {"{'messages': ['hello']}", "messages[0]: expected an object"},
        {"{'messages': [{'role': 'usr', 'content': 'q'}]}", "the role \"usr\""},
        {"{'messages': [{'role': 'user'}]}", "`content` must be a string"},
        {"{'messages': [{'role': 'user', 'content': [{'type': 'image_url'}]}]}", "not text"},
        {"{'messages': [{'role': 'assistant', 'content': 'a', 'weight': 0.5}]}", "`weight` must be 0 or 1"},
        {"{'messages': [{'role': 'assistant', 'tool_calls': [{}]}]}", "no place for a tool call"},
        {"{'messages': [{'role': 'user', 'content': 'q'}], 'tools': [1]}", "`tools`: a tool is a number"},
        {"{'instruction': 'q', 'output': 'a', 'history': [['p']]}", "history[0]: expected a list of two strings"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++)
        expect_refusal(chat_rows(CASES[i][0]), "a.jsonl, line 1:", CASES[i][1]);
    expect_refusal(rows("{'messages': [{'role': 'user', 'content': 'q'}]}"),
                   "a.jsonl, line 1:", "chat template: the model has none");
    expect_refusal(chat_rows("{'messages': [{'role': 'user', 'content': 'q'}]}"), "a.jsonl", "nothing to learn from");
    expect_refusal((Trial){"a.txt", BYTES("a"), .no_tokenizer = true},
                   "a.txt, line 1:", "tokenizer: the model has none");
    expect_refusal((Trial){"a.txt", BYTES("a"), .vocabulary = 256}, "a.txt, line 1:", "gives the id 256");
}

static void skip_and_limit_count_rows_and_not_empty_lines(void **state) {
    (void)state;
    Trial trial = {"a.csv", BYTES("id,text\n1,a\n\n2,b\n3,\n,\n4,d\n5,\"never read"), "{\"skip\": 1, \"limit\": 3}"};
    assert_int_equal(expect_examples(trial, "b$|d$").report.rows.blank, 3);
    expect_refusal((Trial){"a.txt", BYTES("a\nb\n"), "{\"skip\": 5}"}, "a.txt", "`skip` has passed over 2");
}

static void concatenate_cuts_the_joined_rows(void **state) {
    (void)state;
    Trial trial = rows("{'text': 'abcdef'}\n{'input_ids': [103]}\n{'prompt': 'qqqqq', 'completion': 'hijk'}");
    trial.options = "{\"concatenate\": true}";
    trial.max_length = 4;
    DatasetReport report = expect_examples(trial, "abcd|ef$g|[q]hij|k$").report;
    assert_int_equal(report.rows.used, 3);
    assert_int_equal(report.rows.truncated, 0);
    expect_examples((Trial){"a.txt", BYTES("abcd"), trial.options, .max_length = 4}, "abcd");
}

static void the_split_is_an_exact_and_lasting_share(void **state) {
    (void)state;
    Buffer text = {0};
    for (int i = 0; i < 100; i++)
        buffer_printf(&text, "%d\n", i);
    Trial trial = {"a.txt", BUFFER(text), .held_out_share = 0.07};
    Outcome outcome = run_trial(trial);
    assert_int_equal(outcome.report.rows.held_out, 7);
    assert_string_equal(outcome.held_out, "16$|39$|40$|50$|66$|80$|81$");
    Buffer both = {0}, row = {0};
    buffer_printf(&both, "|%s|%s", outcome.train, outcome.held_out);
    assert_int_equal(both.length, text.length + 100);
    for (int i = 0; i < 100; i++) {
        buffer_clear(&row);
        buffer_printf(&row, "|%d$", i);
        assert_contains(both.data, row.data);
    }
    trial.options = "{\"concatenate\": true}";
    assert_string_equal(run_trial(trial).held_out, "16$39$40$50$66$80$81$");
    trial.held_out_share = 0.001;
    assert_int_equal(run_trial(trial).report.rows.held_out, 1);
    expect_refusal((Trial){"a.txt", BYTES("a\n"), .held_out_share = 0.1}, "a.txt", "leaves none to train on");
    buffer_free(&text);
    buffer_free(&both);
    buffer_free(&row);
}

static void threads_keep_the_order_and_the_first_error(void **state) {
    (void)state;
    Buffer text = {0}, examples = {0};
    for (int row = 0; row < 40000; row++) {
        buffer_printf(&text, "{\"text\": \"%05d\"}\n", row);
        buffer_printf(&examples, "%s%05d$", row ? "|" : "", row);
    }
    Trial trial = {"a.jsonl", BUFFER(text), .threads = 7};
    expect_examples(trial, examples.data);
    size_t row_bytes = text.length / 40000;
    for (size_t row = 20000; row < 40000; row += 500)
        text.data[row * row_bytes] = '?';
    text.data[20001 * row_bytes] = '\0';
    expect_refusal(trial, "a.jsonl, line 20001:", "invalid JSON");
    buffer_free(&text);
    buffer_free(&examples);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ids_are_taken_as_they_are),
        cmocka_unit_test(text_gets_eos_and_is_then_cut),
        cmocka_unit_test(pythons_nan_is_null),
        cmocka_unit_test(prompts_are_masked),
        cmocka_unit_test(every_spelling_of_a_conversation_gives_the_same_example),
        cmocka_unit_test(only_weighted_answers_are_targets),
        cmocka_unit_test(alpaca_rows_need_no_template),
        cmocka_unit_test(bad_rows_are_refused),
        cmocka_unit_test(skip_and_limit_count_rows_and_not_empty_lines),
        cmocka_unit_test(concatenate_cuts_the_joined_rows),
        cmocka_unit_test(the_split_is_an_exact_and_lasting_share),
        cmocka_unit_test(threads_keep_the_order_and_the_first_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
