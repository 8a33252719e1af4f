// Transformers' tokenizer classes, where they know what a folder's files do not say, or overrule those files.
#pragma once

#include "runtime/text/tokenizer/model.h"

typedef struct {
    const char *name;           // with Fast or without
    const char *model_types[3]; // whose tokenizer it is by default
    WordModelKind model;
    const char *defaults; // of tokenizer_config.json, as JSON
    // Of an encoder's class, which builds all but the vocabulary from tokenizer_config.json. NULL for a decoder's,
    // which is consulted only where there is no tokenizer.json.
    const char *post_processor;
    bool nfc;
    const char *split; // a pattern, or NULL to leave it to ByteLevel
} TokenizerClass;

// Goes by `config`, or else by the model's config.json, which may be NULL. Gives NULL for any other class, and `name`
// gets what the files call it, if they do.
const TokenizerClass *tokenizer_class_find(const cJSON *config, const cJSON *model_config, const char **name);

// These fail only for lack of memory.
// Gives `config` the defaults that it lacks. A member that is null stays so.
bool tokenizer_class_complete_config(const TokenizerClass *class, cJSON *config);
// Replaces the document's normalizer, pre-tokenizer and decoder, and the options of a WordPiece model.
bool tokenizer_class_set_steps(const TokenizerClass *class, const cJSON *config, cJSON *document);
// Replaces the document's post-processor with one that adds the config's cls_token and sep_token, which have these ids.
bool tokenizer_class_set_framing(const TokenizerClass *class, const cJSON *config, int32_t cls, int32_t sep,
                                 cJSON *document);
