// The inside of a Tokenizer, for the files of runtime/text, and for runtime/export, which translates all of it.
#pragma once

#include <string.h>

#include "runtime/text/tokenizer/added.h"
#include "runtime/text/tokenizer/classes.h"
#include "runtime/text/tokenizer/pipeline.h"

// The two documents are kept as they will be exported, and say all that the tables do.
typedef struct Tokenizer {
    cJSON *document; // tokenizer.json
    cJSON *config;   // tokenizer_config.json, with special tokens as plain strings, and the chat template
    WordModel model;
    TextPipeline pipeline;
    bool truncates_left, gives_token_types;

    Vocabulary added_texts;  // the ids here are indexes into `added`
    Buffer added;            // of AddedToken
    Vocabulary beyond_model; // the added tokens that the model's vocabulary lacks
    AddedFinder raw_finder, normalized_finder;
} Tokenizer;

static inline AddedToken *added_tokens(const Tokenizer *tokenizer) {
    return (void *)tokenizer->added.data;
}

// Whether a key of the config is a role, as bos_token and image_token are.
static inline bool names_token(const char *key) {
    const char *ending = strrchr(key, '_');
    return ending && strcmp(ending, "_token") == 0;
}

// Takes over `config`, which may be NULL, even on failure. A `class` overrules the text, if their models agree.
Tokenizer *tokenizer_parse(const char *text, size_t length, cJSON *config, const TokenizerClass *class, Error *error);
// Gathers the added tokens of both documents.
bool tokenizer_read_added_tokens(Tokenizer *tokenizer, Error *error);

// -1 if there is no such token.
int32_t tokenizer_find(const Tokenizer *tokenizer, const char *text);
// NULL if `text` is not an added token.
const AddedToken *tokenizer_find_added(const Tokenizer *tokenizer, const char *text);
TokenText tokenizer_text(const Tokenizer *tokenizer, int32_t id);
