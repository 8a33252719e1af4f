// The WordPiece model: a word is cut greedily, from its start, into the longest tokens of the vocabulary.
#pragma once

#include "runtime/common/base/json.h"
#include "runtime/text/tokenizer/vocabulary.h"

typedef struct {
    const Vocabulary *vocabulary;
    const char *prefix;     // of each token but a word's first; it points into the document
    int64_t max_characters; // a longer word is unknown
    int32_t unknown;        // stands for a whole word, if any part of it has no token
} WordPiece;

// `options` is the "model" object of tokenizer.json. Both it and `vocabulary` must outlive the model.
bool wordpiece_read(WordPiece *model, const Vocabulary *vocabulary, const cJSON *options, Error *error);
// Writes the tokens of a word, at most one for each byte, and where in it each ends, unless `ends` is NULL. Returns
// how many, or -1 for lack of memory. No more than the longest token is tried at a place, so the time is linear.
int64_t wordpiece_cut_word(const WordPiece *model, Buffer *scratch, const char *text, size_t length, int32_t *ids,
                           uint32_t *ends);
