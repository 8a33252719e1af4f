// Files as people save them: each gives the clean file's examples, or an error with the file, line and cause.
#include <iconv.h>
#include <string.h>

#include "tests/unit/dataset_trial.h"

#define REVIEW "{\"text_field\": \"review\"}"

static const char CLEAN[] = "Café “one”$|two, 2$|three$";

static const Trial FORMS[] = {
    {"a.txt", BYTES("Café “one”\ntwo, 2\nthree\n")},
    {"a", BYTES("\nCafé “one”\n \t\ntwo, 2\nthree")},
    {"a.jsonl", BYTES("{\"text\": \"Café “one”\"}\n\n{\"text\": \"two, 2\"}\n{\"id\": 3, \"Text \": \"three\"}\n")},
    {"a.json", BYTES("{\"text\": \"Caf\\u00e9 “one”\"}\n{\"text\": \"two, 2\"}\n{\"text\": \"three\"}")},
    {"a.json",
     BYTES("[\n {\n  \"text\": \"Café “one”\"\n },\n {\"x\": [\"]\\\"\"], \"text\": \"two, 2\"}, \"three\"\n]\n")},
    {"a.jsonl", BYTES("[{\"text\":\"Café “one”\"},{\"text\":\"two, 2\"},{\"text\":\"three\"},]")},
    {"a.jsonl", BYTES("{\n \"text\": \"Café “one”\"\n}\n{\n \"text\": \"two, 2\"\n}\n{\n \"text\": \"three\"\n}\n")},
    {"upload", BYTES("{\"text\": \"Café “one”\"}\n{\"text\": \"two, 2\"}\n{\"text\": \"three\"}\n")},
    {"a.csv", BYTES("id,text\n1,Café “one”\n2,\"two, 2\"\n3,three\n")},
    {"A.CSV", BYTES("TEXT ;Price\nCafé “one”;1,5\n;\ntwo, 2;2,5\n\nthree;3\n;\n")},
    {"a.csv", BYTES("Shop report,\n,\nid,Review\n1,Café “one”\n2,\"two, 2\"\n3,three"), REVIEW},
    {"a.csv", BYTES("Review\nid,review\n1,Café “one”\n2,\"two, 2\"\n3,three"), REVIEW},
    {"a.csv", BYTES("# Exported: today, at noon\n# By: \"me\nid,text\n1,Café “one”\n2,\"two, 2\"\n3,three")},
    {"a.csv", BYTES("Shop report\n\nreview\nCafé “one”\ntwo, 2\n\"three\"\n"), REVIEW},
    {"a.csv", BYTES("Exported,today\n\nid,text\n1,Café “one”\n2,\"two, 2\"\n3,three")},
    {"a.csv", BYTES("sep=:\nid:text\n1:Café “one”\n2:two, 2\n3:three\n")},
    {"a.csv", BYTES("id, text\n1, Café “one”\n2, \"two, 2\"\n3, three\n")},
    {"a.csv", BYTES(",text,\n1,Café “one”,\n2,\"two, 2\"\n3,three,,\n")},
    {"a.csv", BYTES("\"id\",\"text\"\n1,Café “one”\n\"id\",\"text\"\n2,\"two, 2\"\n3,three\n")},
    {"a.csv", BYTES("Text,text\nx,Café “one”\nx,\"two, 2\"\nx,three\n")},
    {"a.csv", BYTES("RÉSUMÉ COURT|n\nCafé “one”|1\ntwo, 2|2\nthree|3\n"), "{\"text_field\": \"résumé_court\"}"},
    {"a.txt", BYTES("id,text\n1,Café “one”\n2,\"two, 2\"\n3,three\n")},
    {"upload", BYTES("text;id\nCafé “one”;1\ntwo, 2;2\nthree;3\n")},
    {"a.tsv", BYTES("id\ttext\n1\tCafé “one”\n2\ttwo, 2\n3\tthree\n")},
    {"a.txt", BYTES("id\treview\n1\tCafé “one”\n2\t\"two, 2\"\n3\tthree\n"), REVIEW},
    {"a.jsonl", BYTES("id~text\n1~Café “one”\n2~two, 2\n3~three\n"), "{\"format\": \"csv\", \"delimiter\": \"~\"}"},
};

static void save_as(const char *text, const char *line_end, const char *encoding, bool mark, Buffer *saved) {
    Buffer plain = {0};
    buffer_append_text(&plain, mark ? "\xef\xbb\xbf" : "");
    for (; *text; text++)
        buffer_append(&plain, *text == '\n' ? line_end : text, *text == '\n' ? strlen(line_end) : 1);
    size_t left = plain.length, room = 4 * left;
    buffer_clear(saved);
    assert_true(buffer_reserve(saved, room));
    char *in = plain.data, *out = saved->data;
    iconv_t converter = iconv_open(encoding, "UTF-8");
    assert_int_equal(iconv(converter, &in, &left, &out, &room), 0);
    iconv_close(converter);
    saved->length = (size_t)(out - saved->data);
    *out = '\0';
    buffer_free(&plain);
}

static void every_form_and_encoding_gives_the_same_examples(void **state) {
    (void)state;
    static const struct {
        const char *encoding, *line_end;
        bool mark, gzip;
    } WAYS[] = {
        {"UTF-8", "\n", false, false},          {"UTF-8", "\r\n", true, false},  {"UTF-8", "\r", false, true},
        {"UTF-16LE", "\r\n", true, false},      {"UTF-16BE", "\n", true, true},  {"UTF-16LE", "\n", false, false},
        {"WINDOWS-1252", "\r\n", false, false}, {"UTF-32LE", "\n", true, false},
    };
    Buffer saved = {0};
    for (size_t form = 0; form < COUNT_OF(FORMS); form++) {
        for (size_t way = 0; way < COUNT_OF(WAYS); way++) {
            Trial trial = FORMS[form];
            save_as(trial.bytes, WAYS[way].line_end, WAYS[way].encoding, WAYS[way].mark, &saved);
            trial.bytes = saved.data;
            trial.size = saved.length;
            trial.gzip = WAYS[way].gzip;
            expect_examples(trial, CLEAN);
        }
    }
    buffer_free(&saved);
}

static void cells_stay_strings(void **state) {
    (void)state;
    expect_examples(
        (Trial){"a.csv", BYTES("text\r\nnull\r\nNA\r\nNone\r\n007\r\n\"a, \"\"b\"\"\r\n\r\nc\"\r\n 5\" nail \r\n")},
        "null$|NA$|None$|007$|a, \"b\"\n\nc$| 5\" nail $");
    expect_examples((Trial){"a.tsv.gz", BYTES("text\tn\n\"Hi,\" he said\t1\n\"a\tb\"\t2\n\"open\t3\n"), .gzip = true},
                    "\"Hi,\" he said$|a\tb$|\"open$");
}

static void guesses_are_reported(void **state) {
    (void)state;
    assert_string_equal(run_trial(FORMS[0]).report.notice, "");
    assert_string_equal(run_trial(FORMS[8]).report.notice, "");
    Outcome outcome = expect_examples((Trial){"a.csv", BYTES("Title\n\nid,text\n1,\x84gro\xdf\x93 caf\xe9\xa0\xbb\n")},
                                      "„groß“ café\u00a0»$");
    assert_contains(outcome.report.warning, "a.csv: It is not UTF-8 and was read as Windows-1252");
    assert_contains(outcome.report.notice, "2 line(s) above its header");
    expect_examples((Trial){"a.txt", BYTES("\xcf\xf0\xe8\xe2\xe5\xf2\n"), "{\"encoding\": \"windows-1251\"}"},
                    "Привет$");
    outcome = expect_examples((Trial){"a.txt", BYTES("a\n\xcf\xf0\xe8\xe2\xe5\xf2\n")}, "a$|Привет$");
    assert_contains(outcome.report.warning, "read as Windows-1251, in which a line reads \"Привет\"");
    expect_examples((Trial){"a.txt", BYTES("{\"text\": 1}\n"), "{\"format\": \"text\"}"}, "{\"text\": 1}$");
    expect_examples((Trial){"a", BYTES("[Verse 1]\ntext\n")}, "[Verse 1]$|text$");
    expect_examples((Trial){"a.txt", BYTES("Text, sound\nand more\n")}, "Text, sound$|and more$");
}

static void faults_name_the_line_and_cause(void **state) {
    (void)state;
    static const struct {
        Trial trial;
        const char *place, *cause;
    } CASES[] = {
        {{"a.txt", BYTES("é\nb\nc\xe9 d\n")}, "a.txt, line 3:", "0xE9 is not UTF-8"},
        {{"a.txt", BYTES("a\nc\xe9 d\né\n")}, "a.txt, line 2:", "mixes encodings"},
        {{"a.txt", BYTES("caf\xe9\nb\nc\nd\n")}, "a.txt, line 1:", "set `encoding`"}, // too little for ICU to go by
        {{"a.txt", BYTES("\xff\xfe"
                         "a\0\n\0\0\xd8")},
         "a.txt, line 2:",
         "is not UTF-16LE"},
        {{"a.txt", BYTES("one\r\ntwo\r\nthree\0\r\n")}, "a.txt, line 3:", "NUL"},
        {{"a.txt", BYTES("a\n"), "{\"encoding\": \"klingon\"}"}, "a.txt:", "\"klingon\" is not known"},
        {{"a.txt", BYTES("a\n"), "{\"encoding\": \"ascii//IGNORE\"}"}, "a.txt:", "is not known"},
        {{"a.txt", BYTES("a\n"), "{\"format\": \"text\", \"text_field\": \"x\"}"}, "a.txt:", "`text_field`"},
        {{"a.jsonl", BYTES("{\"text\": \"a\"}\n\n{\"text\": \"b\", \"n\": None}\n")}, "a.jsonl, line 3:", "None"},
        {{"a.jsonl", BYTES("{\"text\": \"a\"}\n{\"text\": \"b\n{\"text\": \"c\"}\n")},
         "a.jsonl, line 2:",
         "invalid JSON"},
        {{"a.jsonl", BYTES("{\"text\": \"a\"}\n{\"txt\": \"b\"}\n")}, "a.jsonl, line 2:", "found \"txt\""},
        {{"a.jsonl", BYTES("{\"text\": \"a\"}\n"), REVIEW}, "a.jsonl, line 1:", "no key \"review\"; found \"text\""},
        {{"a.jsonl", BYTES("{\"text\": 7}\n")}, "a.jsonl, line 1:", "`text` is a number"},
        {{"a.jsonl", BYTES("{\"Text\": \"a\", \"TEXT\": \"b\"}\n")}, "a.jsonl, line 1:", "more than one"},
        {{"a.json", BYTES("[\n{\"text\": \"a\"},\n{\n\"text\": é\n}]")}, "a.json, line 4:", "invalid JSON near"},
        {{"a.json", BYTES("[\n{\"text\": \"a\"}\n{\"text\": \"b\"}]")}, "a.json, line 3:", "comma is missing"},
        {{"a.json", BYTES("[\n{\"text\": \"a\"},\n")}, "a.json, line 3:", "ends before the ]"},
        {{"a.json", BYTES("[\"a\"]\n[\"b\"]")}, "a.json, line 2:", "text follows"},
        {{"a.json", BYTES("[\"a\",\n7]")}, "a.json, line 2:", "the row is a number"},
        {{"a.json", BYTES("{\"data\": [{\"text\": \"a\"}]}")}, "a.json, line 1:", "If \"data\" holds the rows"},
        {{"a.csv", BYTES("id,text\n1,\"a\nb\"\n2,c,d\n")}, "a.csv, line 4:", "2 columns and this row has 3"},
        {{"a.csv", BYTES("text,id\na\nb,1\n")}, "a.csv, line 2:", "line break"},
        {{"a.csv", BYTES("id,text\n1,a\n2,\"b\n3,c\n")}, "a.csv, line 3:", "never closed"},
        {{"a.csv", BYTES("id,text\n1,\"a \\\"b\\\"\"\n")}, "a.csv, line 2:", "written twice"},
        {{"a.csv", BYTES("Title\nid;body\n1;a, b, c, d\n")}, "a.csv, line 2:", "found \"id\", \"body\""},
        {{"a.csv", BYTES("id,kind,body\n1,text,a\n2,image,b\n")}, "a.csv, line 1:", "`text_field`"},
        {{"a.csv", BYTES("id,kind,body\r\r\n1,text,a\r\r\n")}, "a.csv, line 1:", "`text_field`"},
        {{"a.csv", BYTES("```csv\ntext\na\n```\n")}, "a.csv, line 1:", "code fence"},
        {{"a.csv", BYTES("text,text\na,b\n")}, "a.csv, line 1:", "more than one"},
        {{"a.csv", BYTES("id,text\n")}, "a.csv", "has no rows"},
        {{"a.csv", BYTES("")}, "a.csv", "has no rows"},
        {{"a.txt", BYTES("\n \n")}, "a.txt", "no rows that are not blank"},
        {{"a.txt.gz", BYTES("\x1f\x8b\x08\0\0\0\0\0\0\3\1\x08\0\xf7\xff"
                            "a\nb\nc")},
         "a.txt.gz, line 3:",
         "cut short"},
        {{"a.txt.gz", BYTES("\x1f\x8b\x08\0\0\0\0\0\0\3\1\2\0\xfd\xff"
                            "a\n"
                            "crc!\2\0\0\0")},
         "a.txt.gz, line",
         "damaged"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++)
        expect_refusal(CASES[i].trial, CASES[i].place, CASES[i].cause);
}

static void other_formats_come_with_a_conversion(void **state) {
    (void)state;
    expect_refusal((Trial){"it's.csv", BYTES("ARROW1\0\0")}, "it's.csv is an Arrow file",
                   "read_feather(sys.argv[1]).to_parquet('data.parquet')\" 'it'\\''s.csv'");
    expect_refusal((Trial){"a", BYTES("PK\3\4\0\0xl/workbook.xml")}, "a is an Excel workbook", "read_excel");
    expect_refusal((Trial){"a", BYTES("PK\3\4\0\0rows.csv")}, "a is a zip archive", "unzip 'a'");
    expect_examples((Trial){"a", BYTES("PAR1 is a receptor")}, "PAR1 is a receptor$");
}

// Rows of odd length meet the ends of the reader's blocks at ever different places.
static void rows_may_straddle_blocks(void **state) {
    (void)state;
    static const struct {
        const char *name, *head, *row, *tail, *encoding;
    } FILES[] = {
        {"a.csv", "n,text\n", "1,\"é\"\"\n😀\"\n", "", "UTF-8"},
        {"a.csv", "n, text\n", "1, \"é\"\"\n😀\"\n", "", "UTF-16LE"},
        {"a.json", "[", "{\"text\":\"é\\\"\\n😀\" },", "]", "UTF-8"},
    };
    Buffer text = {0}, saved = {0}, examples = {0};
    for (size_t i = 0; i < COUNT_OF(FILES); i++) {
        buffer_clear(&text);
        buffer_clear(&examples);
        buffer_append_text(&text, FILES[i].head);
        for (int row = 0; row < 100000; row++) {
            buffer_append_text(&text, FILES[i].row);
            buffer_append_text(&examples, row ? "|é\"\n😀$" : "é\"\n😀$");
        }
        buffer_append_text(&text, FILES[i].tail);
        save_as(text.data, "\r\n", FILES[i].encoding, true, &saved);
        Outcome outcome = expect_examples((Trial){FILES[i].name, BUFFER(saved), .threads = 2}, examples.data);
        assert_int_equal(outcome.report.rows.blank, 0);
    }
    buffer_free(&text);
    buffer_free(&saved);
    buffer_free(&examples);
}

static void the_encoding_is_settled_by_the_first_byte_that_tells(void **state) {
    (void)state;
    Buffer text = {0};
    for (int row = 0; row < 100000; row++)
        buffer_append_text(&text, "plain\n");
    buffer_append_text(&text, "caf\xe9\n");
    expect_examples((Trial){"a.txt", BUFFER(text), "{\"skip\": 100000}"}, "café$");
    memcpy(text.data, "é", strlen("é"));
    expect_refusal((Trial){"a.txt", BUFFER(text), "{\"skip\": 100000}"}, "a.txt, line 100001:", "0xE9");
    buffer_free(&text);
}

static void a_row_may_have_16_mib_and_no_more(void **state) {
    (void)state;
    Buffer text = {0};
    buffer_printf(&text, "ab\n%*s\ncd\n", 16 << 20, "");
    expect_examples((Trial){"a.txt", BUFFER(text)}, "ab$|cd$");
    text.data[3 + (16 << 20)] = 'x';
    expect_refusal((Trial){"a.txt", BUFFER(text)}, "a.txt, line 2:", "limit of 16 MiB");
    memcpy(text.data, "text\n\"", strlen("text\n\""));
    buffer_append_text(&text, "and more");
    expect_refusal((Trial){"a.csv", BUFFER(text)}, "a.csv, line 2:", "limit of 16 MiB");
    buffer_free(&text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_and_encoding_gives_the_same_examples),
        cmocka_unit_test(cells_stay_strings),
        cmocka_unit_test(guesses_are_reported),
        cmocka_unit_test(faults_name_the_line_and_cause),
        cmocka_unit_test(other_formats_come_with_a_conversion),
        cmocka_unit_test(rows_may_straddle_blocks),
        cmocka_unit_test(the_encoding_is_settled_by_the_first_byte_that_tells),
        cmocka_unit_test(a_row_may_have_16_mib_and_no_more),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
