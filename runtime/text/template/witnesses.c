#include "runtime/text/template/witnesses.h"

#include <string.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/text/template/jinja/jinja.h"
#include "runtime/text/unicode.h"

enum { WITNESS_BYTES = 39 };

typedef struct {
    const char *name;
    size_t message;
    uint8_t length;
    char text[WITNESS_BYTES];
} Witness;

static bool is_in_word(unsigned char byte) {
    return byte >= 0x80 || (byte >= '0' && byte <= '9') || ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z');
}

// The longest run, or the first that is long enough.
static TextRange find_words(const char *text, size_t length) {
    TextRange longest = {0};
    for (size_t at = 0, start = 0; at < length && longest.end - longest.start < WITNESS_BYTES; at++) {
        if (!is_in_word((unsigned char)text[at]))
            start = text[at] == ' ' && at > start ? start : at + 1;
        else if (at + 1 - start > longest.end - longest.start)
            longest = (TextRange){start, at + 1};
    }
    return longest;
}

void witnesses_add(Buffer *witnesses, size_t message, const char *name, const char *text, size_t length) {
    size_t end = python_strip_end(text, length), start = python_strip_start(text, end);
    TextRange words = find_words(text + start, end - start);
    Witness witness = {name, message, .length = (uint8_t)min_i64((int64_t)(words.end - words.start), WITNESS_BYTES)};
    memcpy(witness.text, text + start + words.start, witness.length);
    if (witness.length)
        buffer_append(witnesses, &witness, sizeof witness);
}

// A name is given once, so a long conversation is searched to its end only a few times.
void witnesses_name_missing(const Buffer *witnesses, ChatRun *run, Buffer *names) {
    enum { MOST_NAMES = 16 };
    const char *missing[MOST_NAMES];
    size_t count = 0;
    const Witness *witness = (const Witness *)witnesses->data;
    for (size_t left = witnesses->length / sizeof *witness; left && count < MOST_NAMES; left--, witness++) {
        size_t known = 0;
        while (known < count && missing[known] != witness->name)
            known++;
        if (known < count || chat_run_has_written(run, witness->message, witness->text, witness->length))
            continue;
        missing[count++] = witness->name;
        buffer_append(names, witness->name, strlen(witness->name) + 1);
    }
}
