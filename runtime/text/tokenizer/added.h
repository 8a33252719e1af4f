// Added tokens: texts that are cut out whole before the model sees anything.
#pragma once

#include <stdint.h>

#include "runtime/common/base/buffer.h"

typedef struct {
    int32_t id;
    bool single_word;    // not found next to a letter, digit or underscore
    bool lstrip, rstrip; // takes the white space on that side with it
    bool normalized;     // found after normalizing, not before
    bool special;
} AddedToken;

// Finds tokens in text, leftmost and then longest. Start from {0}.
typedef struct {
    Buffer nodes;        // a trie; node 0 is unused, so that 0 means none
    uint32_t first[256]; // the node for each first byte
} AddedFinder;

typedef struct {
    size_t start, end;
    int32_t id;
} AddedMatch;

// Fails only for lack of memory.
bool added_finder_put(AddedFinder *finder, const char *text, size_t length, AddedToken token);
// The first token at or after `from`, with the white space that it takes.
bool added_finder_next(const AddedFinder *finder, const char *text, size_t length, size_t from, AddedMatch *match);
void added_finder_free(AddedFinder *finder);
