#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/files.h"
#include "runtime/text/tokenizer/internal.h"
#include "runtime/text/tokenizer/tokenizer.h"
#include "tests/unit/unit.h"

// In these documents ` stands for a double quote.
#define TOY_MODEL                                                                                                      \
    "`model`: {`vocab`: {`a`: 0, `b`: 1, `x`: 2, `y`: 3, `ab`: 4, `aa`: 5, `\\u0000`: 6, `<s>`: 7, `</s>`: 8,"         \
    " `\\ud83d\\ude00`: 9, `é`: 10}, `merges`: [`a b`, [`a`, `a`]]}"
#define WITH_BOS                                                                                                       \
    "`added_tokens`: [{`content`: `<s>`, `special`: true}], `post_processor`: {`type`: `TemplateProcessing`,"          \
    " `single`: [{`SpecialToken`: {`id`: `<s>`}}, {`Sequence`: {}}], `special_tokens`: {`<s>`: {`ids`: [7]}}}, "
#define WORDPIECE(limit)                                                                                               \
    "{`normalizer`: {`type`: `BertNormalizer`}, `pre_tokenizer`: {`type`: `BertPreTokenizer`},"                        \
    " `decoder`: {`type`: `WordPiece`}, `model`: {`max_input_chars_per_word`: " limit ","                              \
    " `vocab`: {`[UNK]`: 0, `a`: 1, `ab`: 2, `##b`: 3, `##a`: 4, `,`: 5}}}"

static Error error;

static const char *quoted(const char *text) {
    static char result[2048];
    snprintf(result, sizeof result, "%s", text);
    for (char *at = result; (at = strchr(at, '`'));)
        *at = '"';
    return result;
}

static Tokenizer *try_parse(const char *document) {
    const char *text = quoted(document);
    return tokenizer_parse(text, strlen(text), NULL, NULL, &error);
}

static Tokenizer *parse(const char *document) {
    Tokenizer *tokenizer = try_parse(document);
    assert_ok(tokenizer, &error);
    return tokenizer;
}

static Tokens encode(const Tokenizer *tokenizer, const char *text, size_t length, int flags) {
    Tokens tokens = {0};
    Encoder *encoder = encoder_create(tokenizer, &error);
    assert_ok(encoder && encoder_encode(encoder, text, length, flags, &tokens, &error), &error);
    encoder_free(encoder);
    return tokens;
}

// `want` lists each token as id@end.
static void check(const Tokenizer *tokenizer, const char *text, const char *want) {
    Tokens tokens = encode(tokenizer, text, strlen(text), ENCODE_SPECIAL | ENCODE_ENDS);
    Buffer got = {0};
    for (size_t i = 0; i < tokens.count; i++)
        buffer_printf(&got, "%s%d@%u", i ? " " : "", tokens.ids[i], tokens.ends[i]);
    assert_string_equal(buffer_text(&got), want);
    buffer_free(&got);
    tokens_free(&tokens);
}

static bool add(Tokenizer *tokenizer, const char *special_tokens) {
    cJSON *request = cJSON_Parse(quoted(special_tokens));
    bool ok = tokenizer_add_special_tokens(tokenizer, request, &error);
    cJSON_Delete(request);
    return ok;
}

static void merges_lowest_rank_then_leftmost(void **state) {
    (void)state;
    Tokenizer *tokenizer = parse("{" TOY_MODEL "}");
    check(tokenizer, "xaby", "2@1 4@3 3@4");
    check(tokenizer, "aab", "0@1 4@3");
    check(tokenizer, "aaa", "5@2 0@3");
    check(tokenizer, "a?b😀", "4@3 9@7"); // with no unk_token, an unknown character is dropped
    check(tokenizer, "", "");
    tokenizer_free(tokenizer);
}

static void adds_one_bos(void **state) {
    (void)state;
    Tokenizer *tokenizer = parse("{" WITH_BOS TOY_MODEL "}");
    check(tokenizer, "x", "7@0 2@1");
    check(tokenizer, "<s>x", "7@3 2@4");
    check(tokenizer, "", "7@0");
    tokenizer_free(tokenizer);
}

static void ends_refer_to_the_text_before_normalizing(void **state) {
    (void)state;
    Tokenizer *tokenizer = parse("{`normalizer`: {`type`: `Sequence`, `normalizers`: [{`type`: `NFC`},"
                                 " {`type`: `Prepend`, `prepend`: `x`},"
                                 " {`type`: `Replace`, `pattern`: {`String`: `--`}, `content`: `y`}]}, " TOY_MODEL "}");
    check(tokenizer, "e\xcc\x81--ab", "2@0 10@3 3@5 4@7");
    tokenizer_free(tokenizer);
}

static void encoding_appends_and_keeps_nul(void **state) {
    (void)state;
    Tokenizer *tokenizer = parse("{" WITH_BOS TOY_MODEL "}");
    Tokens tokens = encode(tokenizer, "a\0b", 3, 0);
    Encoder *encoder = encoder_create(tokenizer, &error);
    assert_ok(encoder_encode(encoder, "y", 1, ENCODE_SPECIAL | ENCODE_ENDS, &tokens, &error), &error);
    assert_int_equal(tokens.count, 5);
    assert_memory_equal(tokens.ids, ((int32_t[]){0, 6, 1, 7, 3}), 5 * sizeof(int32_t));
    assert_int_equal(tokens.ends[4], 1);
    tokens_free(&tokens);
    encoder_free(encoder);
    tokenizer_free(tokenizer);
}

// Quadratic work on these would not end within any test's time limit.
static void encodes_one_huge_word(void **state) {
    (void)state;
    enum { LENGTH = 1 << 20 };
    Tokenizer *tokenizer = parse("{`normalizer`: {`type`: `NFC`}, " TOY_MODEL "}");
    char *text = malloc(LENGTH + 1);
    assert_non_null(text);
    Tokens tokens = encode(tokenizer, memset(text, 'a', LENGTH + 1), LENGTH + 1, ENCODE_ENDS);
    assert_int_equal(tokens.count, LENGTH / 2 + 1);
    for (size_t i = 0; i < LENGTH / 2; i++)
        assert_true(tokens.ids[i] == 5 && tokens.ends[i] == 2 * i + 2);
    tokens_free(&tokens);

    text[0] = 'e'; // then acute accents and overlaid tildes in turn, which NFC must sort
    for (size_t at = 1; at < LENGTH; at += 2) {
        text[at] = '\xcc';
        text[at + 1] = at % 4 == 1 ? '\x81' : '\xb4';
    }
    tokens = encode(tokenizer, text, LENGTH + 1, 0);
    assert_int_equal(tokens.count, 1);
    assert_int_equal(tokens.ids[0], 10);
    tokens_free(&tokens);
    free(text);
    tokenizer_free(tokenizer);
}

static void wordpiece_takes_the_longest_tokens_or_none(void **state) {
    (void)state;
    Tokenizer *tokenizer = parse(WORDPIECE("5"));
    check(tokenizer, "abb, ÁB", "2@2 3@3 5@4 2@8");
    check(tokenizer, "a\001a你ax", "1@1 4@3 0@5 0@8"); // the space put after 你 takes its last byte
    check(tokenizer, "aaaaa aaaaaa", "1@1 4@2 4@3 4@4 4@5 0@12");
    Buffer text = {0};
    tokenizer_decode(tokenizer, (int32_t[]){3, 1, 3, 5, 2}, 5, &text);
    assert_string_equal(buffer_text(&text), "##b ab, ab");
    buffer_free(&text);
    tokenizer_free(tokenizer);
}

// Trying every length at every place would not end within any test's time limit.
static void wordpiece_encodes_one_huge_word(void **state) {
    (void)state;
    enum { LENGTH = 1 << 18 };
    Tokenizer *tokenizer = parse(WORDPIECE("1000000"));
    char *text = malloc(LENGTH);
    assert_non_null(text);
    Tokens tokens = encode(tokenizer, memset(text, 'A', LENGTH), LENGTH, ENCODE_ENDS);
    assert_int_equal(tokens.count, LENGTH);
    assert_true(tokens.ids[LENGTH - 1] == 4 && tokens.ends[LENGTH - 1] == LENGTH);
    tokens_free(&tokens);
    free(text);
    tokenizer_free(tokenizer);
}

static void an_input_is_appended_with_its_own_layout(void **state) {
    (void)state;
    const char *folder = scratch_path("older");
    assert_ok(folder_create(folder, &error), &error);
    static const char vocabulary[] = "\xef\xbb\xbf[PAD]\r\n[UNK]\r\n[CLS]\r\n[SEP]\r\n[MASK]\r\na\r\nb";
    scratch_file("older/vocab.txt", vocabulary, strlen(vocabulary));
    assert_null(tokenizer_load(folder, &error));
    assert_contains(error.message, "this tokenizer_class is not given");
    scratch_file("older/config.json", quoted("{`model_type`: `bert`}"), 22);
    Tokenizer *tokenizer = tokenizer_load(folder, &error);
    assert_ok(tokenizer, &error);
    assert_int_equal(tokenizer_special_id(tokenizer, "pad_token"), 0);

    Encoder *encoder = encoder_create(tokenizer, &error);
    Tokens tokens = encode(tokenizer, "b", 1, 0);
    TextInput input = {"A a a", "B", 5, 1, .max_length = 6};
    InputLayout layout;
    assert_ok(encoder_encode_input(encoder, input, &tokens, &layout, &error), &error);
    assert_int_equal(tokens.count, 7);
    assert_memory_equal(tokens.ids, ((int32_t[]){6, 2, 5, 5, 3, 6, 3}), 7 * sizeof(int32_t));
    assert_true(layout.truncated && layout.second_type_start == 4);
    assert_ok(tokenizer_omit_token_types(tokenizer, &error), &error);
    assert_ok(encoder_encode_input(encoder, input, &tokens, &layout, &error), &error);
    assert_int_equal(layout.second_type_start, 0);
    tokens_free(&tokens);
    encoder_free(encoder);
    tokenizer_free(tokenizer);
}

static void byte_tokenizer_is_the_identity(void **state) {
    (void)state;
    Tokenizer *tokenizer = tokenizer_bytes(&error);
    assert_ok(tokenizer, &error);
    assert_int_equal(tokenizer_size(tokenizer), 257);
    assert_int_equal(tokenizer_special_id(tokenizer, "eos_token"), 256);
    assert_int_equal(tokenizer_special_id(tokenizer, "bos_token"), -1);
    check(tokenizer, " é\n", "32@1 195@2 169@3 10@4");
    Buffer text = {0};
    tokenizer_decode(tokenizer, (int32_t[]){104, 0, 255, 999, -1, 256}, 6, &text);
    assert_int_equal(text.length, 16);
    assert_memory_equal(text.data, "h\0\xff<|endoftext|>", 16);
    buffer_free(&text);
    tokenizer_free(tokenizer);
}

static void special_tokens_survive_saving(void **state) {
    (void)state;
    Tokenizer *tokenizer = parse("{" WITH_BOS TOY_MODEL "}");
    Digest before = tokenizer_digest(tokenizer);
    assert_ok(tokenizer_set_special_id(tokenizer, "eos_token", 8, &error), &error);
    assert_ok(add(tokenizer, "{`additional_special_tokens`: [`<e>`, `ab`], `pad_token`: `<p>`}"), &error);
    assert_string_not_equal(tokenizer_digest(tokenizer).hex, before.hex);
    const char *folder = scratch_path("saved");
    assert_ok(tokenizer_save(tokenizer, folder, &error), &error);

    Tokenizer *loaded = tokenizer_load(folder, &error);
    assert_ok(loaded, &error);
    assert_string_equal(tokenizer_digest(loaded).hex, tokenizer_digest(tokenizer).hex);
    assert_int_equal(tokenizer_size(loaded), 13);
    assert_int_equal(tokenizer_special_id(loaded, "pad_token"), 11);
    assert_int_equal(tokenizer_special_id(loaded, "eos_token"), 8);
    check(loaded, "<e>x</s><p>", "7@0 12@3 2@4 8@8 11@11");
    tokenizer_free(loaded);
    tokenizer_free(tokenizer);
}

static void bad_special_tokens_change_nothing(void **state) {
    (void)state;
    Tokenizer *tokenizer = parse("{" TOY_MODEL "}");
    assert_false(add(tokenizer, "{`pad_token`: `<p>`, `end_token`: `<e>`}"));
    assert_contains(error.message, "special_tokens.end_token is unknown");
    assert_false(add(tokenizer, "{`eos_token`: ``}"));
    assert_false(add(tokenizer, "{`additional_special_tokens`: [`<e>`, 3]}"));
    assert_int_equal(error.code, ERROR_INVALID_SPEC);
    assert_false(tokenizer_set_special_id(tokenizer, "eos_token", 11, &error));
    assert_int_equal(tokenizer_size(tokenizer), 11);
    tokenizer_free(tokenizer);
}

static void reads_the_files_beside_it(void **state) {
    (void)state;
    const char *folder = scratch_path("old");
    assert_ok(folder_create(folder, &error), &error);
    assert_null(tokenizer_load(folder, &error));
    assert_contains(error.message, "has no tokenizer.json");
    const char *files[][2] = {{"old/tokenizer.json", "{" TOY_MODEL "}"},
                              {"old/tokenizer_config.json", "{`bos_token`: {`content`: `<s>`}, `eos_token`: `x`}"},
                              {"old/special_tokens_map.json", "{`eos_token`: `</s>`}"}};
    for (size_t i = 0; i < COUNT_OF(files); i++)
        scratch_file(files[i][0], quoted(files[i][1]), strlen(files[i][1]));
    Tokenizer *tokenizer = tokenizer_load(folder, &error);
    assert_ok(tokenizer, &error);
    assert_int_equal(tokenizer_special_id(tokenizer, "bos_token"), 7);
    assert_int_equal(tokenizer_special_id(tokenizer, "eos_token"), 8);
    tokenizer_free(tokenizer);

    scratch_file("old/chat_template.json", "{}", 2);
    assert_null(tokenizer_load(folder, &error));
    assert_contains(error.message, "chat_template.json must have a string named chat_template");
    scratch_file("old/chat_template.jinja", "x", 1);
    assert_ok(tokenizer = tokenizer_load(folder, &error), &error);
    tokenizer_free(tokenizer);

    scratch_file("old/tokenizer.json", "{\n\"model\": ", 11);
    assert_null(tokenizer_load(folder, &error));
    assert_int_equal(error.code, ERROR_BAD_MODEL);
    assert_contains(error.message, "tokenizer.json: invalid JSON at line 2");
}

#define SPLIT(regex)                                                                                                   \
    "{`pre_tokenizer`: {`type`: `Split`, `behavior`: `Isolated`, `pattern`: {`Regex`: `" regex "`}}, " TOY_MODEL "}"

static void refuses_by_name(void **state) {
    (void)state;
    const char *cases[][2] = {
        {"{`model`: {`type`: `Unigram`, `vocab`: []}}", "model Unigram is not implemented"},
        {"{`model`: {`unk_id`: 0, `vocab`: [[`a`, 0.0]]}}", "model Unigram is not implemented"},
        {"{`model`: {`type`: `BPE`, `vocab`: {}}}", "the model has no merges"},
        {"{`model`: {`type`: `WordPiece`, `vocab`: {`a`: 0}}}", "unk_token, [UNK], is not in the vocabulary"},
        {"{`normalizer`: {`type`: `NFKC`}, " TOY_MODEL "}", "normalizer NFKC is not implemented"},
        {"{`pre_tokenizer`: {`type`: `Whitespace`}, " TOY_MODEL "}", "pre_tokenizer Whitespace is not"},
        {"{`post_processor`: {`type`: `RobertaProcessing`}, " TOY_MODEL "}", "RobertaProcessing needs cls"},
        {"{`decoder`: {`type`: `CTC`}, " TOY_MODEL "}", "decoder CTC is not"},
        {"{`pre_tokenizer`: {`type`: `Split`, `behavior`: `Contiguous`}, " TOY_MODEL "}", "Contiguous is not"},
        {"{`pre_tokenizer`: {`type`: `Split`, `behavior`: `MergedWithPrevious`, `invert`: true}, " TOY_MODEL "}",
         "invert and the behavior MergedWithPrevious is not"},
        {"{`model`: {`vocab`: {}, `merges`: [], `dropout`: 0.1}}", "dropout is not"},
        {"{`model`: {`vocab`: {}, `merges`: [], `end_of_word_suffix`: `</w>`}}", "end_of_word_suffix is not"},
        {"{`model`: {`vocab`: {}, `merges`: [], `unk_token`: `?`}}", "unk_token is not in the vocabulary"},
        {"{`model`: {`vocab`: {`a`: 0, `b`: 0}, `merges`: []}}", "entry 2 of model.vocab: two tokens have the id 0"},
        {"{`added_tokens`: [{`content`: `c`}], `model`: {`vocab`: {`a`: 0, `b`: 2}, `merges`: []}}",
         "\"c\" cannot be added, because model.vocab skips some ids"},
        {"{`model`: {`vocab`: {`a`: 99999999999}, `merges`: []}}", "ids must be below"},
        {"{`model`: {`vocab`: {`a`: 0}, `merges`: [`a a`]}}", "entry 1 of model.merges: the merge of \"a\" and \"a\""},
        {SPLIT("\\\\w+"), "\\w in a split pattern"},
        {SPLIT("a{1,3}+"), "\"{1,3}+\" in a split pattern"},
        {SPLIT("[a-z&&[^b]]"), "in a split pattern"},
        {SPLIT("a*"), "matches empty text"},
        {SPLIT("(a"), "pattern is invalid"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_null(try_parse(cases[i][0]));
        assert_int_equal(error.code, ERROR_BAD_MODEL);
        assert_contains(error.message, cases[i][1]);
    }
}

static void a_pattern_that_backtracks_without_end_fails(void **state) {
    (void)state;
    Tokenizer *tokenizer = parse(SPLIT("(a|aa)+(b|x)"));
    Encoder *encoder = encoder_create(tokenizer, &error);
    char text[100];
    Tokens tokens = {0};
    assert_false(encoder_encode(encoder, memset(text, 'a', sizeof text), sizeof text, 0, &tokens, &error));
    assert_contains(error.message, "split pattern gave up");
    tokens_free(&tokens);
    encoder_free(encoder);
    tokenizer_free(tokenizer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(merges_lowest_rank_then_leftmost),
        cmocka_unit_test(adds_one_bos),
        cmocka_unit_test(ends_refer_to_the_text_before_normalizing),
        cmocka_unit_test(encoding_appends_and_keeps_nul),
        cmocka_unit_test(encodes_one_huge_word),
        cmocka_unit_test(wordpiece_takes_the_longest_tokens_or_none),
        cmocka_unit_test(wordpiece_encodes_one_huge_word),
        cmocka_unit_test(an_input_is_appended_with_its_own_layout),
        cmocka_unit_test(byte_tokenizer_is_the_identity),
        cmocka_unit_test(special_tokens_survive_saving),
        cmocka_unit_test(bad_special_tokens_change_nothing),
        cmocka_unit_test(reads_the_files_beside_it),
        cmocka_unit_test(refuses_by_name),
        cmocka_unit_test(a_pattern_that_backtracks_without_end_fails),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
