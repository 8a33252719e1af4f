// The "model" of tokenizer.json: a vocabulary, and the way in which a word becomes its tokens.
#pragma once

#include "runtime/text/tokenizer/bpe.h"
#include "runtime/text/tokenizer/wordpiece.h"

typedef enum { WORD_MODEL_BPE, WORD_MODEL_WORDPIECE } WordModelKind;

// Start from {0}.
typedef struct {
    WordModelKind kind;
    Vocabulary vocabulary;
    Bpe bpe;
    WordPiece wordpiece;
} WordModel;
