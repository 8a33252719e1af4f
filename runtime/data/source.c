#include "runtime/data/source.h"

#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "runtime/common/base/utf8.h"
#include "runtime/data/foreign.h"

enum { BLOCK_BYTES = 1 << 18 };

typedef enum {
    ONLY_ASCII_SO_FAR,
    UTF8,
    GUESSED_WESTERN, // Windows-1252, for as long as the bytes bear it out
    CONVERTED,
} Decoding;

struct Source {
    const char *name;
    gzFile file; // zlib passes a file that is not gzipped through
    Buffer raw;  // read, and not yet decoded
    bool raw_ended, after_carriage_return, met_nul;
    const char *read_fault; // the damage at which `raw` ended early, or NULL

    Decoding decoding;
    const char *encoding; // set whenever `converter` is open
    iconv_t converter;
    Buffer *notices;
};

static bool fill(Source *source, Error *error) {
    Buffer *raw = &source->raw;
    if (source->raw_ended)
        return true;
    size_t wanted = BLOCK_BYTES - raw->length;
    int size = gzread(source->file, raw->data + raw->length, (unsigned)wanted);
    raw->length += size > 0 ? (size_t)size : 0;
    if (size == (int)wanted)
        return true;
    int status;
    gzerror(source->file, &status);
    if (status == Z_ERRNO)
        return fail_errno(error, ERROR_IO, "cannot read %s", source->name);
    if (status == Z_MEM_ERROR)
        return fail_memory(error);
    source->raw_ended = true;
    source->read_fault = status == Z_OK          ? NULL
                         : status == Z_BUF_ERROR ? "the gzip data is cut short"
                                                 : "the gzip data is damaged";
    return true;
}

static bool convert_from(Source *source, const char *encoding, Decoding decoding, Error *error) {
    // An empty name means the locale's, and "//IGNORE" would drop text.
    bool is_plain = encoding[0] && !strchr(encoding, '/');
    bool opened = is_plain && (intptr_t)(source->converter = iconv_open("UTF-8", encoding)) != -1;
    if (is_plain && !opened && errno != EINVAL)
        return fail_errno(error, ERROR_IO, "cannot load the encoding %.60s", encoding);
    if (!opened)
        return fail(error, ERROR_BAD_DATASET,
                    "the encoding \"%.60s\" is not known; use a name from `iconv -l`, such as utf-8, utf-16le, latin1, "
                    "windows-1251, gb18030 or shift_jis",
                    encoding);
    source->encoding = encoding;
    source->decoding = decoding;
    return true;
}

// Text in UTF-16 has a zero beside each space, line end and Latin letter, always on the same side.
static const char *guess_utf16(const Buffer *raw) {
    size_t zeros[2] = {0}, pairs = (raw->length < 4096 ? raw->length : 4096) / 2;
    for (size_t i = 0; i < 2 * pairs; i++)
        zeros[i % 2] += raw->data[i] == '\0';
    for (int side = 0; side < 2; side++)
        if (zeros[side] > pairs / 3 && zeros[!side] <= zeros[side] / 16)
            return side ? "UTF-16LE" : "UTF-16BE";
    return NULL;
}

static bool choose_encoding(Source *source, const char *encoding, Error *error) {
    static const struct {
        const char *bytes;
        size_t size;
        const char *encoding;
    } MARKS[] = {{"\xef\xbb\xbf", 3, NULL},
                 {"\xff\xfe\0\0", 4, "UTF-32LE"},
                 {"\0\0\xfe\xff", 4, "UTF-32BE"},
                 {"\xff\xfe", 2, "UTF-16LE"},
                 {"\xfe\xff", 2, "UTF-16BE"}};
    for (size_t i = 0; i < COUNT_OF(MARKS); i++) {
        if (source->raw.length < MARKS[i].size || memcmp(source->raw.data, MARKS[i].bytes, MARKS[i].size) != 0)
            continue;
        buffer_consume(&source->raw, MARKS[i].size);
        source->decoding = UTF8;
        return !MARKS[i].encoding || convert_from(source, MARKS[i].encoding, CONVERTED, error);
    }
    if (!encoding && (encoding = guess_utf16(&source->raw)))
        add_notice(source->notices, "It has no byte-order mark and was read as %s.", encoding);
    return !encoding || convert_from(source, encoding, CONVERTED, error);
}

static bool start(Source *source, int descriptor, const char *name, const char *encoding, Error *error) {
    int own = lseek(descriptor, 0, SEEK_SET) == 0 ? fcntl(descriptor, F_DUPFD_CLOEXEC, 0) : -1;
    if (own < 0)
        return fail_errno(error, ERROR_IO, "cannot read %s", name);
    if (!(source->file = gzdopen(own, "r")))
        close(own);
    if (!source->file || gzbuffer(source->file, BLOCK_BYTES / 4) != 0 || !buffer_reserve(&source->raw, BLOCK_BYTES))
        return fail_memory(error);
    return fill(source, error) && foreign_format_check(name, source->raw.data, source->raw.length, error) &&
           (choose_encoding(source, encoding, error) || fail_within(error, ERROR_BAD_DATASET, "%s", name));
}

Source *source_open(int descriptor, const char *name, const char *encoding, Buffer *notices, Error *error) {
    Source *source = calloc(1, sizeof *source);
    if (!source) {
        fail_memory(error);
        return NULL;
    }
    source->name = name;
    source->notices = notices;
    if (start(source, descriptor, name, encoding, error))
        return source;
    source_close(source);
    return NULL;
}

void source_close(Source *source) {
    if (!source)
        return;
    if (source->file)
        gzclose(source->file);
    if (source->encoding)
        iconv_close(source->converter);
    buffer_free(&source->raw);
    free(source);
}

int64_t source_offset(Source *source) {
    return gzoffset(source->file);
}

static size_t ascii_prefix(const char *text, size_t length) {
    size_t at = 0;
    for (uint64_t word; length - at >= sizeof word; at += sizeof word) {
        memcpy(&word, text + at, sizeof word);
        if (word & 0x8080808080808080U)
            break;
    }
    while (at < length && !(text[at] & 0x80))
        at++;
    return at;
}

// How far the bytes pass for Western text in Windows-1252. That has its accented letters one to three at a time,
// unlike other scripts, and never happens to spell the UTF-8 of a Latin letter, a punctuation mark or an emoji.
static size_t western_prefix(const char *text, size_t length) {
    static const char UNUSED[] = "\x81\x83\x8d\x8f\x90\x9d", UTF8_LEADS[] = "\xc2\xc3\xc4\xc5\xe2\xf0";
    static const char PUNCTUATION[] = "\x80\x84\x85\x91\x92\x93\x94\x95\x96\x97\xa0\xab\xbb";
    size_t letters = 0;
    for (size_t at = 0; at < length; at++) {
        char c = text[at];
        if (!(c & 0x80) || strchr(PUNCTUATION, c)) {
            letters = 0;
            continue;
        }
        if (strchr(UNUSED, c) ||
            (strchr(UTF8_LEADS, c) && utf8_valid_prefix(text + at, length - at < 4 ? length - at : 4)))
            return at;
        bool repeated = at > 0 && text[at - 1] == c;
        if (!repeated && ++letters > 3)
            return at;
    }
    return length;
}

// Called with the file's first byte beyond ASCII at the start of a full block.
static bool settle_encoding(Source *source, Error *error) {
    const Buffer *raw = &source->raw;
    size_t unread = raw->length - utf8_valid_prefix(raw->data, raw->length);
    bool may_be_cut = !source->raw_ended || source->read_fault;
    source->decoding = UTF8;
    if (unread <= (may_be_cut ? 3 : 0) || western_prefix(raw->data, raw->length) < raw->length)
        return true;
    add_notice(source->notices, "It is not UTF-8 and was read as Windows-1252; set `encoding` if that is wrong.");
    return convert_from(source, "WINDOWS-1252", GUESSED_WESTERN, error);
}

// Returns how many of the first `length` raw bytes it could convert.
static size_t convert(Source *source, size_t length, Buffer *text) {
    size_t left = length, room = 4 * length + 16;
    if (!buffer_reserve(text, room))
        return 0;
    char *in = source->raw.data, *start = text->data + text->length, *out = start;
    iconv(source->converter, &in, &left, &out, &room);
    if (source->raw_ended && length - left == source->raw.length)
        iconv(source->converter, NULL, NULL, &out, &room); // some converters hold a letter back for its accent
    size_t produced = (size_t)(out - start);
    if (utf8_valid_prefix(start, produced) < produced)
        return 0;
    text->length += produced;
    return length - left;
}

static bool decode(Source *source, Buffer *text, Error *error) {
    Buffer *raw = &source->raw;
    if (source->decoding == ONLY_ASCII_SO_FAR && raw->data[0] & 0x80 && !settle_encoding(source, error))
        return false;
    size_t used = source->decoding == ONLY_ASCII_SO_FAR ? ascii_prefix(raw->data, raw->length)
                  : source->decoding == UTF8            ? utf8_valid_prefix(raw->data, raw->length)
                  : source->decoding == GUESSED_WESTERN ? western_prefix(raw->data, raw->length)
                                                        : raw->length;
    if (source->encoding)
        used = convert(source, used, text);
    else
        buffer_append(text, raw->data, used);
    if (text->failed)
        return fail_memory(error);
    buffer_consume(raw, used);
    if (used)
        return true;
    if (source->read_fault)
        return fail(error, ERROR_BAD_DATASET, "%s", source->read_fault);
    return fail(error, ERROR_BAD_DATASET,
                "the byte 0x%02X is not %s, or the file mixes encodings; save it as UTF-8, or set `encoding`",
                (unsigned char)raw->data[0], source->decoding == CONVERTED ? source->encoding : "UTF-8");
}

// Turns CRLF and CR into LF, in place, and returns the new length.
static size_t unify_line_ends(Source *source, char *text, size_t length) {
    if (!source->after_carriage_return && !memchr(text, '\r', length))
        return length;
    size_t kept = 0;
    bool after_carriage_return = source->after_carriage_return;
    for (size_t i = 0; i < length; i++) {
        char c = text[i];
        if (c != '\n' || !after_carriage_return)
            text[kept++] = c == '\r' ? '\n' : c;
        after_carriage_return = c == '\r';
    }
    source->after_carriage_return = after_carriage_return;
    return kept;
}

bool source_read(Source *source, Buffer *text, bool *ended, Error *error) {
    if (source->met_nul)
        return fail(error, ERROR_BAD_DATASET, "a NUL byte: the file is not text, or needs `encoding` to be set");
    if (!fill(source, error))
        return false;
    if (source->raw.length == 0) {
        *ended = !source->read_fault;
        return *ended || fail(error, ERROR_BAD_DATASET, "%s", source->read_fault);
    }
    size_t old_length = text->length;
    bool decoded = decode(source, text, error);
    if (text->data) {
        char *added = text->data + old_length;
        size_t length = strnlen(added, text->length - old_length);
        source->met_nul = old_length + length < text->length;
        text->length = old_length + unify_line_ends(source, added, length);
        text->data[text->length] = '\0';
    }
    return decoded;
}
