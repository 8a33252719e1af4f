#include "runtime/data/sources/text_stream.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/encoding.h"
#include "runtime/data/sources/foreign.h"
#include "runtime/data/sources/unpacker.h"

enum { BLOCK_BYTES = 1 << 18 };

struct TextStream {
    DatasetFile *file;
    Unpacker *unpacker;
    Buffer raw; // unpacked, and not yet decoded
    bool raw_ended, damaged;
    Error damage; // at which `raw` ended early

    Encoding encoding; // has no name while all has been ASCII
    Transcoder transcoder;
    bool after_carriage_return, met_nul;
};

static bool fill(TextStream *stream, Error *error) {
    if (stream->raw_ended)
        return true;
    stream->damaged = !unpacker_fill(stream->unpacker, &stream->raw, BLOCK_BYTES, &stream->damage);
    stream->raw_ended = stream->damaged || stream->raw.length < BLOCK_BYTES;
    if (!stream->damaged || stream->damage.code == ERROR_BAD_DATASET)
        return true;
    *error = stream->damage;
    return false;
}

static bool use_stated_encoding(TextStream *stream, Error *error) {
    Encoding *encoding = &stream->encoding;
    const char *given = stream->file->spec->encoding;
    if (encoding_from_mark(stream->raw.data, stream->raw.length, encoding))
        buffer_consume(&stream->raw, encoding->mark_bytes);
    else if (given)
        snprintf(encoding->name, sizeof encoding->name, "%s", given);
    else
        return true;
    return transcoder_open(&stream->transcoder, encoding->name, ERROR_BAD_DATASET, error) ||
           fail_within(error, ERROR_BAD_DATASET, "%s", stream->file->name);
}

TextStream *text_stream_open(DatasetFile *file, Error *error) {
    TextStream *stream = calloc(1, sizeof *stream);
    if (!stream) {
        fail_memory(error);
        return NULL;
    }
    stream->file = file;
    if ((stream->unpacker = unpacker_open(file, error)) && fill(stream, error) &&
        foreign_format_check(file->name, stream->raw.data, stream->raw.length, error) &&
        use_stated_encoding(stream, error))
        return stream;
    text_stream_close(stream);
    return NULL;
}

void text_stream_close(TextStream *stream) {
    if (!stream)
        return;
    unpacker_close(stream->unpacker);
    transcoder_close(&stream->transcoder);
    buffer_free(&stream->raw);
    free(stream);
}

const char *text_stream_name(const TextStream *stream) {
    const char *member = unpacker_member(stream->unpacker);
    return member ? member : stream->file->name;
}

static bool report_damage(const TextStream *stream, Error *error) {
    *error = stream->damage;
    return false;
}

// For bytes that cannot be decoded. Damage to the archive is the likelier cause, if there is any.
static bool refuse_bytes(const TextStream *stream, Error *error) {
    if (error->code != ERROR_BAD_DATASET)
        return false;
    return stream->damaged ? report_damage(stream, error)
                           : fail(error, ERROR_BAD_DATASET, "%s; save it as UTF-8, or set `encoding`", error->message);
}

static bool transcode(TextStream *stream, Buffer *text, Error *error) {
    Buffer *raw = &stream->raw;
    size_t used = transcoder_run(&stream->transcoder, raw->data, raw->length, stream->raw_ended, text);
    if (text->failed)
        return fail_memory(error);
    buffer_consume(raw, used);
    return used || fail(error, ERROR_BAD_DATASET, "the byte 0x%02X is not %s, or the file mixes encodings",
                        (unsigned char)raw->data[0], stream->encoding.name);
}

static bool decode_unstated(TextStream *stream, Buffer *text, Error *error) {
    Buffer *raw = &stream->raw, *warning = &stream->file->warning;
    size_t plain = encoding_plain_prefix(raw->data, raw->length), start = text->length;
    if (plain) {
        buffer_append(text, raw->data, plain);
        buffer_consume(raw, plain);
        return !text->failed || fail_memory(error);
    }
    if (!encoding_detect(raw->data, raw->length, &stream->encoding, error) ||
        !transcoder_open(&stream->transcoder, stream->encoding.name, ERROR_BAD_DATASET, error) ||
        !transcode(stream, text, error))
        return false;
    if (stream->encoding.guessed) {
        encoding_explain_guess(&stream->encoding, text->data + start, text->length - start, warning);
        add_notice(warning, "Set `encoding` if that is wrong.");
    }
    return !warning->failed || fail_memory(error);
}

// Turns CRLF and CR into LF, in place, and returns the new length.
static size_t unify_line_ends(TextStream *stream, char *text, size_t length) {
    if (!stream->after_carriage_return && !memchr(text, '\r', length))
        return length;
    size_t kept = 0;
    bool after_carriage_return = stream->after_carriage_return;
    for (size_t i = 0; i < length; i++) {
        char c = text[i];
        if (c != '\n' || !after_carriage_return)
            text[kept++] = c == '\r' ? '\n' : c;
        after_carriage_return = c == '\r';
    }
    stream->after_carriage_return = after_carriage_return;
    return kept;
}

bool text_stream_read(TextStream *stream, Buffer *text, bool *ended, Error *error) {
    if (stream->met_nul)
        return fail(error, ERROR_BAD_DATASET, "a NUL byte: the file is not text, or needs `encoding` to be set");
    if (!fill(stream, error))
        return false;
    if (stream->raw.length == 0)
        return (*ended = !stream->damaged) || report_damage(stream, error);
    size_t start = text->length;
    if (!(stream->encoding.name[0] ? transcode : decode_unstated)(stream, text, error))
        return refuse_bytes(stream, error);
    char *added = text->data + start;
    size_t length = strnlen(added, text->length - start);
    stream->met_nul = start + length < text->length;
    text->length = start + unify_line_ends(stream, added, length);
    text->data[text->length] = '\0';
    return true;
}
