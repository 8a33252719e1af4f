#include "runtime/common/base/encoding.h"

#include <ctype.h>
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unicode/ucsdet.h>

#include "runtime/common/base/utf8.h"

enum {
    LEAD_BYTES = 80,  // before the first byte beyond ASCII, so that it is judged and quoted with its words
    LINE_BYTES = 200, // the most of a line that is looked at
    NO_EVIDENCE = 10, // ICU's confidence in an encoding that it merely cannot rule out
};

static size_t least(size_t a, size_t b) {
    return a < b ? a : b;
}

bool encoding_from_mark(const char *bytes, size_t size, Encoding *encoding) {
    static const struct {
        const char *bytes;
        Encoding encoding;
    } MARKS[] = {{"\xef\xbb\xbf", {"UTF-8", 3, false}},
                 {"\xff\xfe\0\0", {"UTF-32LE", 4, false}},
                 {"\0\0\xfe\xff", {"UTF-32BE", 4, false}},
                 {"\xff\xfe", {"UTF-16LE", 2, false}},
                 {"\xfe\xff", {"UTF-16BE", 2, false}}};
    for (size_t i = 0; i < COUNT_OF(MARKS); i++)
        if (size >= MARKS[i].encoding.mark_bytes && memcmp(bytes, MARKS[i].bytes, MARKS[i].encoding.mark_bytes) == 0) {
            *encoding = MARKS[i].encoding;
            return true;
        }
    return false;
}

static size_t ascii_prefix(const char *bytes, size_t size) {
    size_t at = 0;
    for (uint64_t word; size - at >= sizeof word; at += sizeof word) {
        memcpy(&word, bytes + at, sizeof word);
        if (word & 0x8080808080808080U)
            break;
    }
    while (at < size && !(bytes[at] & 0x80))
        at++;
    return at;
}

size_t encoding_plain_prefix(const char *bytes, size_t size) {
    size_t ascii = ascii_prefix(bytes, strnlen(bytes, size));
    return ascii == size && size <= LEAD_BYTES ? size : ascii - least(ascii, LEAD_BYTES);
}

// ICU names a standard where files are written in Windows' superset of it. The web reads these names so too.
static const char *name_for_iconv(const char *detected) {
    static const char *const NAMES[][2] = {{"ISO-8859-1", "windows-1252"},
                                           {"ISO-8859-9", "windows-1254"},
                                           {"ISO-8859-8-I", "windows-1255"},
                                           {"Shift_JIS", "windows-31J"},
                                           {"EUC-KR", "CP949"}};
    for (size_t i = 0; i < COUNT_OF(NAMES); i++)
        if (strcmp(detected, NAMES[i][0]) == 0)
            return NAMES[i][1];
    return detected;
}

// Text has no NUL. It is UTF-8 if half of its lines beyond ASCII are: the others are then faults to report, and no
// reason to misread these.
static bool is_utf8_text(const char *bytes, size_t size) {
    size_t sound = 0, faulty = 0;
    for (size_t at = 0; (at += ascii_prefix(bytes + at, size - at)) < size;) {
        const char *end = memchr(bytes + at, '\n', least(size - at, LINE_BYTES));
        size_t length = end ? (size_t)(end - bytes) - at : least(size - at, LINE_BYTES);
        size_t valid = utf8_valid_prefix(bytes + at, least(size - at, length + 3)); // a character may straddle the end
        sound += valid >= length;
        faulty += valid < length;
        at += valid < length ? length : valid;
    }
    return sound >= faulty && !memchr(bytes, '\0', least(size, LINE_BYTES));
}

bool encoding_detect(const char *bytes, size_t size, Encoding *encoding, Error *error) {
    *encoding = (Encoding){.name = "UTF-8"};
    if (is_utf8_text(bytes, size))
        return true;
    UErrorCode status = U_ZERO_ERROR;
    UCharsetDetector *detector = ucsdet_open(&status);
    ucsdet_setText(detector, bytes, (int32_t)least(size, INT32_MAX), &status);
    const UCharsetMatch *match = ucsdet_detect(detector, &status);
    if (match && ucsdet_getConfidence(match, &status) > NO_EVIDENCE) {
        const char *name = name_for_iconv(ucsdet_getName(match, &status));
        snprintf(encoding->name, sizeof encoding->name, "%c%s", toupper(name[0]), name + 1);
        encoding->guessed = strcmp(name, "UTF-8") != 0;
    }
    ucsdet_close(detector);
    return status != U_MEMORY_ALLOCATION_ERROR || fail_memory(error);
}

void encoding_explain_guess(const Encoding *encoding, const char *text, size_t length, Buffer *warning) {
    size_t at = ascii_prefix(text, length);
    if (at == length)
        at = strspn(text, " \t\r\n");
    size_t start = at;
    while (start > 0 && at - start < LEAD_BYTES && text[start - 1] != '\n' && text[start - 1] != '\r')
        start--;
    char line[LINE_BYTES + 1] = "";
    memcpy(line, text + start, utf8_valid_prefix(text + start, least(strcspn(text + start, "\r\n"), LINE_BYTES)));
    utf8_make_printable(line);
    buffer_printf(warning, "It is not UTF-8 and was read as %s, in which a line reads \"%s\".", encoding->name, line);
}

bool transcoder_open(Transcoder *transcoder, const char *encoding, ErrorCode code, Error *error) {
    *transcoder = (Transcoder){0};
    if (strcmp(encoding, "UTF-8") == 0)
        return true;
    // An empty name means the locale's, and "//IGNORE" would drop text.
    if (encoding[0] && !strchr(encoding, '/')) {
        transcoder->converter = iconv_open("UTF-8", encoding);
        if ((transcoder->converts = (intptr_t)transcoder->converter != -1))
            return true;
        if (errno != EINVAL)
            return fail_errno(error, ERROR_IO, "cannot load the encoding %.60s", encoding);
    }
    return fail(error, code,
                "the encoding \"%.60s\" is not known; use a name from `iconv -l`, such as utf-8, utf-16le, latin1, "
                "windows-1251, gb18030 or shift_jis",
                encoding);
}

void transcoder_close(Transcoder *transcoder) {
    if (transcoder->converts)
        iconv_close(transcoder->converter);
    transcoder->converts = false;
}

size_t transcoder_run(Transcoder *transcoder, const char *bytes, size_t size, bool last, Buffer *text) {
    if (!transcoder->converts) {
        size_t valid = utf8_valid_prefix(bytes, size);
        buffer_append(text, bytes, valid);
        return valid;
    }
    size_t left = size, room = 4 * size + 16;
    if (!buffer_reserve(text, room))
        return 0;
    char *in = (char *)bytes, *start = text->data + text->length, *out = start;
    iconv(transcoder->converter, &in, &left, &out, &room);
    if (last && left == 0)
        iconv(transcoder->converter, NULL, NULL, &out, &room); // some converters hold a letter back for its accent
    size_t produced = (size_t)(out - start);
    bool valid = utf8_valid_prefix(start, produced) == produced; // iconv lets code points beyond Unicode through
    text->length += valid ? produced : 0;
    text->data[text->length] = '\0';
    return valid ? size - left : 0;
}

bool encoding_decode(const char *bytes, size_t size, ErrorCode code, Encoding *encoding, Buffer *text, Error *error) {
    Transcoder transcoder;
    if (!(encoding_from_mark(bytes, size, encoding) || encoding_detect(bytes, size, encoding, error)) ||
        !transcoder_open(&transcoder, encoding->name, code, error))
        return false;
    size_t used = encoding->mark_bytes;
    used += transcoder_run(&transcoder, bytes + used, size - used, true, text);
    transcoder_close(&transcoder);
    if (text->failed)
        return fail_memory(error);
    return used == size || fail(error, code, "invalid %s at byte %zu", encoding->name, used);
}
