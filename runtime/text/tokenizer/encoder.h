// What input.c needs of encoder.c, beyond tokenizer.h.
#pragma once

#include "runtime/text/tokenizer/tokenizer.h"

const Tokenizer *encoder_tokenizer(const Encoder *encoder);
// Makes room for `extra` more tokens.
bool tokens_reserve(Tokens *tokens, size_t extra, bool with_ends, Error *error);
