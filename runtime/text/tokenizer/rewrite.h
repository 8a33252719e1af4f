// The steps that change text, and the bookkeeping that leads from their output back to the caller's text.
#pragma once

#include <stdint.h>

#include "runtime/common/base/buffer.h"

// A run of valid UTF-8 on its way to becoming tokens.
typedef struct {
    const char *text;
    size_t length;
    size_t start;         // its offset in the caller's text
    const uint32_t *ends; // for each byte, the offset just past its source; NULL while bytes map one to one
    bool first;           // nothing comes before it
} TextSpan;

// The offset in the caller's text that matches `offset` in the span.
static inline size_t span_source(const TextSpan *span, size_t offset) {
    return span->ends && offset ? span->ends[offset - 1] : span->start + offset;
}

static inline TextSpan span_slice(const TextSpan *span, size_t from, size_t to) {
    return (TextSpan){.text = span->text + from,
                      .length = to - from,
                      .start = span_source(span, from),
                      .ends = span->ends ? span->ends + from : NULL,
                      .first = span->first && from == 0};
}

// The memory behind a rewritten span. Start from {0}.
typedef struct {
    Buffer text, ends;
    bool track; // keep `ends`; without it, a rewritten span's offsets mean nothing
} Rewrite;

enum { MAX_MAPPED_CHARACTERS = 3 };
// Writes the characters that take the place of one, and returns how many.
typedef size_t CharacterMap(int32_t character, int32_t out[MAX_MAPPED_CHARACTERS]);

// Each points `span` at the result, which lasts until `rewrite` is used again. They fail only for lack of memory.
bool rewrite_prepend(Rewrite *rewrite, TextSpan *span, const char *prefix);
bool rewrite_replace(Rewrite *rewrite, TextSpan *span, const char *old_text, const char *new_text);
bool rewrite_characters(Rewrite *rewrite, TextSpan *span, CharacterMap *map);
// To NFC, or without `compose` to NFD.
bool rewrite_normal_form(Rewrite *rewrite, TextSpan *span, bool compose);
void rewrite_free(Rewrite *rewrite);
