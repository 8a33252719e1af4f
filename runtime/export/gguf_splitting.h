// Which of llama.cpp's tokenizers cuts text as a tokenizer.json does. It has them by name, and reads no pipeline.
#pragma once

#include "runtime/export/gguf_subject.h"
#include "runtime/text/tokenizer/vocabulary.h"

typedef struct {
    const char *model, *pre;
    bool by_scores;         // it joins whichever neighbours make the token with the highest score, and needs no merges
    bool adds_space;        // at the start of the text, and after each added token
    const char *model_name; // of a file whose added tokens are to take the white space after them, or NULL
} GgufSplitting;

bool gguf_splitting_choose(const GgufSubject *subject, GgufSplitting *splitting, Error *error);
// Whether it has what a SentencePiece-style vocabulary writes for a space.
bool gguf_has_space_mark(TokenText text);
