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

// No character below this one is changed by NFC or joins the one before it.
enum { FIRST_MARK = 0x300, FIRST_MARK_LEAD = 0xcc };

static bool joins_previous(int32_t character) {
    if (character < FIRST_MARK)
        return false;
    if ((character >= 0x1161 && character <= 0x1175) || (character >= 0x11a8 && character <= 0x11c2))
        return true; // Hangul vowels and final consonants
    utf8proc_category_t category = utf8proc_category(character);
    return (category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_MC) &&
           !unicode_is_newer_than_nfc(character);
}

// A cluster is a character and those that join it. NFC never reaches across two. Moves `*at` past one, and returns
// whether NFC might change it.
static bool skip_cluster(const TextSpan *span, size_t *at) {
    int32_t base = unicode_next(span->text, at);
    size_t base_end = *at;
    for (size_t next = *at; next < span->length && joins_previous(unicode_next(span->text, &next));)
        *at = next;
    if (*at == base_end && utf8proc_get_property(base)->decomp_seqindex == UINT16_MAX)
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

static bool compose_cluster(const char *text, size_t length, Buffer *out, Buffer *scratch) {
    buffer_clear(out);
    for (size_t at = 0; at < length;) {
        int32_t parts[4]; // the longest canonical decomposition
        utf8proc_ssize_t count =
            utf8proc_decompose_char(unicode_next(text, &at), parts, COUNT_OF(parts), UTF8PROC_DECOMPOSE, NULL);
        buffer_append(out, parts, (size_t)count * sizeof *parts);
    }
    int32_t *characters = (void *)out->data;
    size_t count = out->length / sizeof *characters;
    if (out->failed || !order_marks(characters, count, scratch))
        return false;
    // Composes, then turns the array into UTF-8 in place.
    out->length = (size_t)utf8proc_reencode(characters, (utf8proc_ssize_t)count, UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    return true;
}

// The start of the next cluster that holds a character from FIRST_MARK on.
static size_t skip_plain_text(const TextSpan *span, size_t from) {
    size_t at = from;
    while (at < span->length && (unsigned char)span->text[at] < FIRST_MARK_LEAD)
        at++;
    if (at > from && at < span->length)
        unicode_previous(span->text, &at);
    return at;
}

bool rewrite_nfc(Rewrite *rewrite, TextSpan *span) {
    Buffer composed = {0}, scratch = {0};
    size_t done = 0;
    bool ok = true;
    start(rewrite);
    for (size_t at = 0; ok && (at = skip_plain_text(span, at)) < span->length;) {
        size_t from = at;
        if (!skip_cluster(span, &at))
            continue;
        ok = compose_cluster(span->text + from, at - from, &composed, &scratch);
        if (ok && (composed.length != at - from || memcmp(composed.data, span->text + from, at - from) != 0)) {
            keep(rewrite, span, done, from);
            substitute(rewrite, span, from, at, composed.data, composed.length);
            done = at;
        }
    }
    buffer_free(&composed);
    buffer_free(&scratch);
    return ok && (done == 0 || finish(rewrite, span, done));
}

void rewrite_free(Rewrite *rewrite) {
    buffer_free(&rewrite->text);
    buffer_free(&rewrite->ends);
}
