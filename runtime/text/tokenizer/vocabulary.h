// Tokens' texts by id, and ids by text. Texts may hold NUL bytes. Start from {0}.
#pragma once

#include <stdint.h>

#include "runtime/common/base/buffer.h"

enum { VOCABULARY_LIMIT = 1 << 22 };

typedef struct {
    const char *bytes; // NULL for an id that has no token
    size_t length;
} TokenText;

typedef struct {
    Buffer texts;
    struct VocabularyEntry {
        uint32_t start, end; // in `texts`, whose first byte is unused: a start of 0 marks a gap
    } * entries;
    int32_t size, capacity; // of `entries`; the size is one more than the largest id
    struct VocabularySlot {
        uint32_t hash;
        int32_t id; // -1 in a free slot
    } * slots;
    size_t slot_count, token_count;
    size_t longest; // in bytes
} Vocabulary;

// Refuses a text or an id that is there already.
bool vocabulary_add(Vocabulary *vocabulary, const char *text, size_t length, int64_t id, Error *error);
// -1 if there is no such token.
int32_t vocabulary_find(const Vocabulary *vocabulary, const char *text, size_t length);
// Valid until the next token is added.
TokenText vocabulary_text(const Vocabulary *vocabulary, int32_t id);
void vocabulary_free(Vocabulary *vocabulary);
