// Characters as the `tokenizers` library sees them. Its patterns know Unicode 16 and its NFC knows Unicode 9, whatever
// the versions of PCRE2 and utf8proc here. All text is valid UTF-8.
#pragma once

#include <stdint.h>

#include "runtime/common/base/buffer.h"

static inline bool is_continuation_byte(char byte) {
    return (byte & 0xc0) == 0x80;
}

// Reads the character at `*at` and moves past it.
static inline int32_t unicode_next(const char *text, size_t *at) {
    unsigned char lead = (unsigned char)text[(*at)++];
    if (lead < 0x80)
        return lead;
    int following = lead < 0xe0 ? 1 : lead < 0xf0 ? 2 : 3;
    int32_t character = lead & 0x3f >> following;
    while (following--)
        character = character << 6 | (text[(*at)++] & 0x3f);
    return character;
}

// Reads the character before `*at` and moves to its start.
static inline int32_t unicode_previous(const char *text, size_t *at) {
    while (is_continuation_byte(text[--*at]))
        continue;
    size_t start = *at;
    return unicode_next(text, &start);
}

void unicode_append(Buffer *out, int32_t character);

bool unicode_is_space(int32_t character);
bool unicode_is_word(int32_t character);
// Whether NFC in the library leaves the character alone only because it is too new.
bool unicode_is_newer_than_nfc(int32_t character);

// Text in which every letter, mark and number added after Unicode 14 has given way to an old one of the same category
// and length. That is `text` itself if it has none, else a copy in `scratch`, or NULL for lack of memory.
const char *unicode_with_stand_ins(const char *text, size_t length, Buffer *scratch);

// Byte-level vocabularies spell each byte as one printable character.
int32_t byte_level_character(unsigned char byte);
// -1 for a character that spells no byte.
int byte_level_byte(int32_t character);

// Where text starts and ends after Python's str.strip, which also takes U+001C to U+001F for white space.
size_t python_strip_start(const char *text, size_t length);
size_t python_strip_end(const char *text, size_t length);
