// BPE and WordPiece tokenizers from tokenizer.json, and the built-in byte tokenizer.
#pragma once

#include <stdint.h>

#include "runtime/common/base/hash.h"
#include "runtime/common/base/json.h"

// Read-only once set up, and then shared between threads.
typedef struct Tokenizer Tokenizer;
// One thread's scratch memory and cache.
typedef struct Encoder Encoder;

// Start from {0}. Encoding appends.
typedef struct {
    int32_t *ids;
    uint32_t *ends; // with ENCODE_ENDS: for each token, the byte offset in the text just past it
    size_t count, capacity;
} Tokens;

enum {
    ENCODE_SPECIAL = 1, // add the tokenizer's own special tokens, such as BOS, unless the text already has them
    ENCODE_ENDS = 2,
};

#define TOKENIZER_TEMPLATE_FILE "chat_template.jinja"
#define TOKENIZER_TOOL_TEMPLATE_FILE "additional_chat_templates/tool_use.jinja"
// A multimodal model's processor may keep the template here. It is read only if no other file has one.
#define TOKENIZER_PROCESSOR_TEMPLATE_FILE "chat_template.json"

// Reads tokenizer.json and, where they exist, tokenizer_config.json, special_tokens_map.json and the templates' files.
// If those name no tokenizer_class, it reads any config.json. Without tokenizer.json it reads vocab.txt, or vocab.json
// and merges.txt, and with them any added_tokens.json.
// A fault in the files is ERROR_BAD_MODEL, and names what is not implemented. Any other code blames the machine.
Tokenizer *tokenizer_load(const char *folder, Error *error);
// For a folder that tokenizer_save may have written to. Gives NULL if it has not.
bool tokenizer_load_any(const char *folder, Tokenizer **tokenizer, Error *error);
// Ids 0 to 255 are bytes, and 256 is EOS.
Tokenizer *tokenizer_bytes(Error *error);
void tokenizer_free(Tokenizer *tokenizer);

// Takes the dictionary of Transformers' add_special_tokens. New tokens get the ids from tokenizer_size on.
bool tokenizer_add_special_tokens(Tokenizer *tokenizer, const cJSON *special_tokens, Error *error);
// For a model that embeds no token types: inputs then have none, nor will the saved tokenizer give any.
bool tokenizer_omit_token_types(Tokenizer *tokenizer, Error *error);
// Writes files that tokenizer_load and Transformers' AutoTokenizer read back as this tokenizer.
bool tokenizer_save(const Tokenizer *tokenizer, const char *folder, Error *error);
// Saves the tokenizer of the folder `from`, if it has one, as this release would, whichever release wrote it there.
bool tokenizer_export(const char *from, const char *to, Error *error);

// One more than the largest id.
int tokenizer_size(const Tokenizer *tokenizer);
// The id of the token in a role, such as "eos_token", "pad_token" or "cls_token", or -1.
int32_t tokenizer_special_id(const Tokenizer *tokenizer, const char *role);
// For tokenizers whose files do not name the token, as GPT-2's: the model's config does.
bool tokenizer_set_special_id(Tokenizer *tokenizer, const char *role, int32_t id, Error *error);
// Changes whenever encoding could.
Digest tokenizer_digest(const Tokenizer *tokenizer);
// Appends the text, special tokens included. Bytes that form no character are kept; unknown ids give nothing.
// Where encoding prepends a space, as for Llama 2, one leading space is dropped.
void tokenizer_decode(const Tokenizer *tokenizer, const int32_t *ids, size_t count, Buffer *text);
// The same for one token of a text. `*has_begun` starts false, or true for tokens that continue another text.
void tokenizer_decode_next(const Tokenizer *tokenizer, int32_t id, bool *has_begun, Buffer *text);

Encoder *encoder_create(const Tokenizer *tokenizer, Error *error);
void encoder_free(Encoder *encoder);
// `text` must be valid UTF-8.
bool encoder_encode(Encoder *encoder, const char *text, size_t length, int flags, Tokens *tokens, Error *error);
void tokens_free(Tokens *tokens);

// What a classifier reads. An empty `pair` is none, as in Transformers.
typedef struct {
    const char *text, *pair;
    size_t text_length, pair_length;
    size_t max_length; // in tokens, the special ones included
} TextInput;

typedef struct {
    bool truncated;
    size_t second_type_start; // the first token of type 1, counted from the input's first; 0 if the model gets none
} InputLayout;

// Appends the ids of Transformers' `tokenizer(text, text_pair, truncation=True, max_length=n)`. They are none for an
// empty text, if the tokenizer adds no special tokens.
bool encoder_encode_input(Encoder *encoder, TextInput input, Tokens *tokens, InputLayout *layout, Error *error);
