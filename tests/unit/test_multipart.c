#include <string.h>

#include "server/http/multipart.h"
#include "tests/unit/unit.h"

#define TYPE "multipart/form-data; boundary=xyz"
#define FILE_HEAD "--xyz\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a.txt\"\r\n\r\n"

static bool begin(void *transcript, const char *name, const char *filename, Error *error) {
    (void)error;
    buffer_printf(transcript, "<%s|%s>", name, filename ? filename : "none");
    return true;
}

static bool data(void *transcript, const char *bytes, size_t size, Error *error) {
    (void)error;
    buffer_append(transcript, bytes, size);
    return true;
}

// The parts that were reported, or the error's message.
static void transcribe(const char *type, const char *body, size_t piece, Buffer *transcript) {
    Multipart parser;
    Error error;
    bool valid = multipart_begin(&parser, type, (MultipartSink){begin, data, transcript}, &error);
    for (size_t at = 0, size = strlen(body); valid && at < size; at += piece)
        valid = multipart_feed(&parser, body + at, piece < size - at ? piece : size - at, &error);
    if (!valid || !multipart_end(&parser, &error)) {
        buffer_clear(transcript);
        buffer_append_text(transcript, error.message);
    }
    multipart_free(&parser);
}

static void assert_parts(const char *type, const char *body, const char *want) {
    for (size_t piece = 1; piece <= strlen(body); piece++) {
        Buffer transcript = {0};
        transcribe(type, body, piece, &transcript);
        assert_string_equal(buffer_text(&transcript), want);
        buffer_free(&transcript);
    }
}

static void assert_refused(const char *type, const char *body, const char *cause) {
    Buffer transcript = {0};
    transcribe(type, body, 7, &transcript);
    assert_contains(buffer_text(&transcript), cause);
    buffer_free(&transcript);
}

static void test_parts_survive_any_cut(void **state) {
    (void)state;
    assert_parts(TYPE,
                 FILE_HEAD "one\r\n--xy\r\n--xyZ--xyz\r\n\r\n--xyz\r\n"
                           "Content-Disposition: form-data; name=purpose\r\n\r\n\r\n--xyz--\r\nepilogue",
                 "<file|a.txt>one\r\n--xy\r\n--xyZ--xyz\r\n<purpose|none>");
}

static void test_attributes_are_read_as_clients_write_them(void **state) {
    (void)state;
    assert_parts("Multipart/Form-Data; charset=utf-8; Boundary=\"a;b\"",
                 "preamble\r\n--a;b \r\nContent-Type: text/plain; name=no\r\n"
                 "content-disposition: form-data; filename=\"C:\\x\\\"; name=no\"; name=file\r\n\r\n1\r\n--a;b--",
                 "<file|C:\\x\"; name=no>1");
}

static void test_bad_forms_name_their_fault(void **state) {
    (void)state;
    assert_refused(NULL, "", "curl -F");
    assert_refused("multipart/form-data", "", "needs a boundary");
    assert_refused(TYPE, FILE_HEAD "cut short", "incomplete");
    assert_refused(TYPE, FILE_HEAD "a\r\n--xyz", "incomplete");
    assert_refused(TYPE, FILE_HEAD "a\r\n--xyzzy\r\n\r\n--xyz--", "inside a part");
    assert_refused(TYPE, "--xyz\r\n\r\na\r\n--xyz--", "no Content-Disposition");
    char endless[9000] = "--xyz\r\n";
    memset(endless + strlen(endless), 'h', 8500);
    assert_refused(TYPE, endless, "limit of 8192");
}

static void test_memory_does_not_grow_with_the_file(void **state) {
    (void)state;
    Buffer transcript = {0};
    Multipart parser;
    Error error;
    assert_ok(multipart_begin(&parser, TYPE, (MultipartSink){begin, data, &transcript}, &error), &error);
    assert_ok(multipart_feed(&parser, FILE_HEAD, strlen(FILE_HEAD), &error), &error);
    for (int i = 0; i < 10000; i++)
        assert_ok(multipart_feed(&parser, "\r\n--xy", 6, &error), &error);
    assert_in_range(parser.held.capacity, 0, 1024);
    multipart_free(&parser);
    buffer_free(&transcript);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_parts_survive_any_cut),
        cmocka_unit_test(test_attributes_are_read_as_clients_write_them),
        cmocka_unit_test(test_bad_forms_name_their_fault),
        cmocka_unit_test(test_memory_does_not_grow_with_the_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
