#include "runtime/text/tokenizer/rewrite.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "runtime/text/unicode.h"

static void start(Rewrite *rewrite) {
    buffer_clear(&rewrite->text);
    buffer_clear(&rewrite->ends);
}

static void track_end(Rewrite *rewrite, size_t source) {
    buffer_append(&rewrite->ends, &(uint32_t){(uint32_t)source}, sizeof(uint32_t));
}

static void keep(Rewrite *rewrite, const TextSpan *span, size_t from, size_t to) {
    buffer_append(&rewrite->text, span->text + from, to - from);
    for (size_t at = from; rewrite->track && at < to; at++)
        track_end(rewrite, span_source(span, at + 1));
}

// Only the last new byte reaches the end of what it replaces, so that a token which stops short of it ends inside.
static void substitute(Rewrite *rewrite, const TextSpan *span, size_t from, size_t to, const char *text,
                       size_t length) {
    buffer_append(&rewrite->text, text, length);
    for (size_t i = 1; rewrite->track && i <= length; i++)
        track_end(rewrite, span_source(span, i < length && from < to ? to - 1 : to));
}

// Keeps the text from `done` on, and hands the result over.
static bool finish(Rewrite *rewrite, TextSpan *span, size_t done) {
    keep(rewrite, span, done, span->length);
    span->text = rewrite->text.data;
    span->length = rewrite->text.length;
    span->ends = rewrite->track ? (const void *)rewrite->ends.data : NULL;
    return !rewrite->text.failed && !rewrite->ends.failed;
}

bool rewrite_prepend(Rewrite *rewrite, TextSpan *span, const char *prefix) {
    start(rewrite);
    substitute(rewrite, span, 0, 0, prefix, strlen(prefix));
    return finish(rewrite, span, 0);
}

bool rewrite_replace(Rewrite *rewrite, TextSpan *span, const char *old_text, const char *new_text) {
    size_t old_length = strlen(old_text), new_length = strlen(new_text), done = 0;
    start(rewrite);
    for (const char *found; (found = memmem(span->text + done, span->length - done, old_text, old_length));) {
        size_t at = (size_t)(found - span->text);
        keep(rewrite, span, done, at);
        done = at + old_length;
        substitute(rewrite, span, at, done, new_text, new_length);
    }
    return done == 0 || finish(rewrite, span, done);
}

bool rewrite_characters(Rewrite *rewrite, TextSpan *span, CharacterMap *map) {
    size_t done = 0;
    start(rewrite);
    for (size_t at = 0; at < span->length;) {
        size_t from = at, length = 0;
        int32_t character = unicode_next(span->text, &at), mapped[MAX_MAPPED_CHARACTERS];
        size_t count = map(character, mapped);
        if (count == 1 && mapped[0] == character)
            continue;
        utf8proc_uint8_t bytes[4 * MAX_MAPPED_CHARACTERS];
        for (size_t i = 0; i < count; i++)
            length += (size_t)utf8proc_encode_char(mapped[i], bytes + length);
        keep(rewrite, span, done, from);
        substitute(rewrite, span, from, at, (const char *)bytes, length);
        done = at;
    }
    return done == 0 || finish(rewrite, span, done);
}

// No character below this one is changed by NFC or joins the one before it.
enum { FIRST_MARK = 0x300, FIRST_MARK_LEAD = 0xcc };
// None below U+00C0, whose first byte this is, is changed by NFD.
enum { FIRST_COMPOSED_LEAD = 0xc3 };
// Only this character has gained a decomposition since the library's Unicode 9.
enum { LATE_COMPOSED = 0x11938 };

static bool joins_previous(int32_t character) {
    if (character < FIRST_MARK)
        return false;
    if ((character >= 0x1161 && character <= 0x1175) || (character >= 0x11a8 && character <= 0x11c2))
        return true; // Hangul vowels and final consonants
    utf8proc_category_t category = utf8proc_category(character);
    return (category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_MC) &&
           !unicode_is_newer_than_nfc(character);
}

// A cluster is a character and those that join it. A normal form never reaches across two. Moves `*at` past one, and
// returns whether it might change.
static bool skip_cluster(const TextSpan *span, bool compose, size_t *at) {
    int32_t base = unicode_next(span->text, at);
    size_t base_end = *at;
    for (size_t next = *at; next < span->length && joins_previous(unicode_next(span->text, &next));)
        *at = next;
    bool parts_syllable = !compose && base >= 0xac00 && base <= 0xd7a3; // Hangul, which no table lists
    if (*at == base_end && !parts_syllable && utf8proc_get_property(base)->decomp_seqindex == UINT16_MAX)
        return false;
    if (!unicode_is_newer_than_nfc(base))
        return true;
    *at = base_end;
    return false;
}

static int compare_keys(const void *a, const void *b) {
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

// Sorts each run of marks by combining class, stably. utf8proc's own sort takes quadratic time on a long run.
static bool order_marks(int32_t *characters, size_t count, Buffer *scratch) {
    enum { CHARACTER_BITS = 21, CLASS_SHIFT = 56 };
    if (!buffer_reserve(scratch, count * sizeof(uint64_t)))
        return false;
    uint64_t *keys = (void *)scratch->data;
    for (size_t at = 0; at < count; at++) {
        size_t run = 0;
        for (; at + run < count; run++) {
            uint64_t rank = (uint64_t)utf8proc_get_property(characters[at + run])->combining_class;
            if (rank == 0)
                break;
            keys[run] = rank << CLASS_SHIFT | (uint64_t)run << CHARACTER_BITS | (uint64_t)characters[at + run];
        }
        if (run > 1)
            qsort(keys, run, sizeof *keys, compare_keys);
        for (size_t i = 0; i < run; i++)
            characters[at++] = (int32_t)(keys[i] & ((1U << CHARACTER_BITS) - 1));
    }
    return true;
}

static bool normalize_cluster(const char *text, size_t length, bool compose, Buffer *out, Buffer *scratch) {
    buffer_clear(out);
    for (size_t at = 0; at < length;) {
        int32_t parts[4] = {unicode_next(text, &at)}; // the longest canonical decomposition
        utf8proc_option_t option = parts[0] == LATE_COMPOSED ? 0 : UTF8PROC_DECOMPOSE;
        utf8proc_ssize_t count = utf8proc_decompose_char(parts[0], parts, COUNT_OF(parts), option, NULL);
        buffer_append(out, parts, (size_t)count * sizeof *parts);
    }
    int32_t *characters = (void *)out->data;
    size_t count = out->length / sizeof *characters;
    if (out->failed || !order_marks(characters, count, scratch))
        return false;
    utf8proc_option_t options = compose ? UTF8PROC_COMPOSE | UTF8PROC_STABLE : 0;
    // Turns the array into UTF-8 in place.
    out->length = (size_t)utf8proc_reencode(characters, (utf8proc_ssize_t)count, options);
    return true;
}

// The start of the next cluster that holds a byte from `lead` on.
static size_t skip_plain_text(const TextSpan *span, size_t from, unsigned char lead) {
    size_t at = from;
    while (at < span->length && (unsigned char)span->text[at] < lead)
        at++;
    if (at > from && at < span->length)
        unicode_previous(span->text, &at);
    return at;
}

bool rewrite_normal_form(Rewrite *rewrite, TextSpan *span, bool compose) {
    unsigned char lead = compose ? FIRST_MARK_LEAD : FIRST_COMPOSED_LEAD;
    Buffer normal = {0}, scratch = {0};
    size_t done = 0;
    bool ok = true;
    start(rewrite);
    for (size_t at = 0; ok && (at = skip_plain_text(span, at, lead)) < span->length;) {
        size_t from = at;
        if (!skip_cluster(span, compose, &at))
            continue;
        ok = normalize_cluster(span->text + from, at - from, compose, &normal, &scratch);
        if (ok && (normal.length != at - from || memcmp(normal.data, span->text + from, at - from) != 0)) {
            keep(rewrite, span, done, from);
            substitute(rewrite, span, from, at, normal.data, normal.length);
            done = at;
        }
    }
    buffer_free(&normal);
    buffer_free(&scratch);
    return ok && (done == 0 || finish(rewrite, span, done));
}

void rewrite_free(Rewrite *rewrite) {
    buffer_free(&rewrite->text);
    buffer_free(&rewrite->ends);
}
