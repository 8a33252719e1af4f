#include "runtime/text/unicode.h"

#include <utf8proc.h>

typedef enum { UPPER, LOWER, MODIFIER, LETTER, MARK, NUMBER } Category;

typedef struct {
    int32_t first, last;
    Category category;
} Range;

// The letters, marks and numbers of Unicode 15.0, 15.1 and 16.0.
static const Range recent[] = {
    {0x897, 0x897, MARK},         {0xcf3, 0xcf3, MARK},         {0xece, 0xece, MARK},
    {0x1c89, 0x1c89, UPPER},      {0x1c8a, 0x1c8a, LOWER},      {0xa7cb, 0xa7cc, UPPER},
    {0xa7cd, 0xa7cd, LOWER},      {0xa7da, 0xa7da, UPPER},      {0xa7db, 0xa7db, LOWER},
    {0xa7dc, 0xa7dc, UPPER},      {0x105c0, 0x105f3, LETTER},   {0x10d40, 0x10d49, NUMBER},
    {0x10d4a, 0x10d4d, LETTER},   {0x10d4e, 0x10d4e, MODIFIER}, {0x10d4f, 0x10d4f, LETTER},
    {0x10d50, 0x10d65, UPPER},    {0x10d69, 0x10d6d, MARK},     {0x10d6f, 0x10d6f, MODIFIER},
    {0x10d70, 0x10d85, LOWER},    {0x10ec2, 0x10ec4, LETTER},   {0x10efc, 0x10eff, MARK},
    {0x1123f, 0x11240, LETTER},   {0x11241, 0x11241, MARK},     {0x11380, 0x11389, LETTER},
    {0x1138b, 0x1138b, LETTER},   {0x1138e, 0x1138e, LETTER},   {0x11390, 0x113b5, LETTER},
    {0x113b7, 0x113b7, LETTER},   {0x113b8, 0x113c0, MARK},     {0x113c2, 0x113c2, MARK},
    {0x113c5, 0x113c5, MARK},     {0x113c7, 0x113ca, MARK},     {0x113cc, 0x113d0, MARK},
    {0x113d1, 0x113d1, LETTER},   {0x113d2, 0x113d2, MARK},     {0x113d3, 0x113d3, LETTER},
    {0x113e1, 0x113e2, MARK},     {0x116d0, 0x116e3, NUMBER},   {0x11bc0, 0x11be0, LETTER},
    {0x11bf0, 0x11bf9, NUMBER},   {0x11f00, 0x11f01, MARK},     {0x11f02, 0x11f02, LETTER},
    {0x11f03, 0x11f03, MARK},     {0x11f04, 0x11f10, LETTER},   {0x11f12, 0x11f33, LETTER},
    {0x11f34, 0x11f3a, MARK},     {0x11f3e, 0x11f42, MARK},     {0x11f50, 0x11f59, NUMBER},
    {0x11f5a, 0x11f5a, MARK},     {0x1342f, 0x1342f, LETTER},   {0x13440, 0x13440, MARK},
    {0x13441, 0x13446, LETTER},   {0x13447, 0x13455, MARK},     {0x13460, 0x143fa, LETTER},
    {0x16100, 0x1611d, LETTER},   {0x1611e, 0x1612f, MARK},     {0x16130, 0x16139, NUMBER},
    {0x16d40, 0x16d42, MODIFIER}, {0x16d43, 0x16d6a, LETTER},   {0x16d6b, 0x16d6c, MODIFIER},
    {0x16d70, 0x16d79, NUMBER},   {0x18cff, 0x18cff, LETTER},   {0x1b132, 0x1b132, LETTER},
    {0x1b155, 0x1b155, LETTER},   {0x1ccf0, 0x1ccf9, NUMBER},   {0x1d2c0, 0x1d2d3, NUMBER},
    {0x1df25, 0x1df2a, LOWER},    {0x1e030, 0x1e06d, MODIFIER}, {0x1e08f, 0x1e08f, MARK},
    {0x1e4d0, 0x1e4ea, LETTER},   {0x1e4eb, 0x1e4eb, MODIFIER}, {0x1e4ec, 0x1e4ef, MARK},
    {0x1e4f0, 0x1e4f9, NUMBER},   {0x1e5d0, 0x1e5ed, LETTER},   {0x1e5ee, 0x1e5ef, MARK},
    {0x1e5f0, 0x1e5f0, LETTER},   {0x1e5f1, 0x1e5fa, NUMBER},   {0x2b739, 0x2b739, LETTER},
    {0x2ebf0, 0x2ee5d, LETTER},   {0x31350, 0x323af, LETTER},
};

// For each category, a character of three bytes and one of four.
static const int32_t stand_ins[][2] = {
    [UPPER] = {0x1e00, 0x10400},  [LOWER] = {0x1e01, 0x10428}, [MODIFIER] = {0x1d2c, 0x16b40},
    [LETTER] = {0x1200, 0x10000}, [MARK] = {0x1dc0, 0x101fd},  [NUMBER] = {0x0966, 0x104a0},
};

// The marks of Unicode 10 to 14 that NFC would move or compose.
static const Range late_marks[] = {
    {0x7fd, 0x7fd, MARK},     {0x898, 0x89f, MARK},     {0x8ca, 0x8d3, MARK},     {0x9fe, 0x9fe, MARK},
    {0xc3c, 0xc3c, MARK},     {0xd3b, 0xd3c, MARK},     {0xeba, 0xeba, MARK},     {0x1715, 0x1715, MARK},
    {0x1abf, 0x1ace, MARK},   {0x1df6, 0x1dfa, MARK},   {0xa82c, 0xa82c, MARK},   {0x10d24, 0x10d27, MARK},
    {0x10eab, 0x10eac, MARK}, {0x10f46, 0x10f50, MARK}, {0x10f82, 0x10f85, MARK}, {0x11070, 0x11070, MARK},
    {0x1133b, 0x1133b, MARK}, {0x1145e, 0x1145e, MARK}, {0x11839, 0x1183a, MARK}, {0x11930, 0x11930, MARK},
    {0x1193d, 0x1193e, MARK}, {0x11943, 0x11943, MARK}, {0x119e0, 0x119e0, MARK}, {0x11a34, 0x11a34, MARK},
    {0x11a47, 0x11a47, MARK}, {0x11a99, 0x11a99, MARK}, {0x11d42, 0x11d42, MARK}, {0x11d44, 0x11d45, MARK},
    {0x11d97, 0x11d97, MARK}, {0x16ff0, 0x16ff1, MARK}, {0x1e130, 0x1e136, MARK}, {0x1e2ae, 0x1e2ae, MARK},
    {0x1e2ec, 0x1e2ef, MARK},
};

static const Range *find_range(const Range *ranges, size_t count, int32_t character) {
    for (size_t low = 0, high = count; low < high;) {
        size_t middle = (low + high) / 2;
        if (character < ranges[middle].first)
            high = middle;
        else if (character > ranges[middle].last)
            low = middle + 1;
        else
            return &ranges[middle];
    }
    return NULL;
}

void unicode_append(Buffer *out, int32_t character) {
    utf8proc_uint8_t bytes[4];
    buffer_append(out, bytes, (size_t)utf8proc_encode_char(character, bytes));
}

bool unicode_is_space(int32_t character) {
    utf8proc_category_t category = utf8proc_category(character);
    return (character >= '\t' && character <= '\r') || character == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool unicode_is_word(int32_t character) {
    if (find_range(recent, COUNT_OF(recent), character))
        return true;
    // Letters, marks, digits and letter numbers are neighbours in utf8proc's list. The two others are joiners.
    utf8proc_category_t category = utf8proc_category(character);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) || category == UTF8PROC_CATEGORY_PC ||
           character == 0x200c || character == 0x200d;
}

bool unicode_is_newer_than_nfc(int32_t character) {
    return character >= late_marks[0].first &&
           (find_range(late_marks, COUNT_OF(late_marks), character) || find_range(recent, COUNT_OF(recent), character));
}

// Whether a character that starts with this byte can be in `recent`.
static bool may_be_recent(unsigned char lead) {
    return lead >= 0xe0 && (lead <= 0xe1 || lead == 0xea || lead == 0xf0);
}

const char *unicode_with_stand_ins(const char *text, size_t length, Buffer *scratch) {
    const char *result = text;
    for (size_t at = 0; at < length; at++) {
        if (!may_be_recent((unsigned char)text[at]))
            continue;
        size_t end = at;
        const Range *range = find_range(recent, COUNT_OF(recent), unicode_next(text, &end));
        if (!range)
            continue;
        if (result == text) {
            buffer_clear(scratch);
            buffer_append(scratch, text, length);
            if (scratch->failed)
                return NULL;
            result = scratch->data;
        }
        utf8proc_encode_char(stand_ins[range->category][end - at == 4], (utf8proc_uint8_t *)scratch->data + at);
    }
    return result;
}

// The bytes that do not print (0 to 32, 127 to 160, and 173) follow each other from U+0100.
int32_t byte_level_character(unsigned char byte) {
    if (byte <= 32)
        return 0x100 + byte;
    if (byte >= 127 && byte <= 160)
        return 0x121 + (byte - 127);
    return byte == 173 ? 0x143 : byte;
}

int byte_level_byte(int32_t character) {
    if (character < 0x100)
        return byte_level_character((unsigned char)character) == character ? character : -1;
    if (character <= 0x120)
        return character - 0x100;
    if (character <= 0x142)
        return 127 + (character - 0x121);
    return character == 0x143 ? 173 : -1;
}

static bool is_python_space(int32_t character) {
    return unicode_is_space(character) || (character >= 0x1c && character <= 0x1f);
}

size_t python_strip_start(const char *text, size_t length) {
    size_t start = 0;
    for (size_t at = 0; at < length && is_python_space(unicode_next(text, &at));)
        start = at;
    return start;
}

size_t python_strip_end(const char *text, size_t length) {
    for (size_t at = length; at > 0 && is_python_space(unicode_previous(text, &at));)
        length = at;
    return length;
}
