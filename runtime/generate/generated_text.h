// The text of tokens that come one at a time, and how much of it no later token can change.
#pragma once

#include "runtime/text/tokenizer/tokenizer.h"

typedef struct {
    const Tokenizer *tokenizer;
    // The text stands alone, as a chat's answer does, and so loses the space that SentencePiece puts before a text.
    // Otherwise it continues the prompt's.
    bool stands_alone;
    const char *const *stops; // valid UTF-8; an empty one is ignored
    int stop_count;
} TextSettings;

typedef struct {
    const Tokenizer *tokenizer;
    bool has_begun;
    Buffer stops;   // each with its NUL
    Buffer pending; // bytes that may yet become a character
    Buffer text;    // valid UTF-8: U+FFFD stands for a NUL, and for bytes that form no character
    size_t settled; // what follows in `text` may begin a stop string
    bool is_stopped;
} GeneratedText;

// All three fail only for lack of memory. Free on failure too.
bool generated_text_start(GeneratedText *self, TextSettings settings, Error *error);
bool generated_text_add(GeneratedText *self, int32_t id, Error *error);
// Settles what was held back.
bool generated_text_end(GeneratedText *self, Error *error);
void generated_text_free(GeneratedText *self);
