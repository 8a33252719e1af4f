#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/text/tokenizer/internal.h"
#include "runtime/text/tokenizer/tokenizer.h"
#include "runtime/text/unicode.h"

// Appends nothing, and returns false, unless every character spells a byte.
static bool append_byte_level(TokenText token, Buffer *text) {
    for (size_t at = 0; at < token.length;)
        if (byte_level_byte(unicode_next(token.bytes, &at)) < 0)
            return false;
    for (size_t at = 0; at < token.length;)
        buffer_append(text, &(char){(char)byte_level_byte(unicode_next(token.bytes, &at))}, 1);
    return true;
}

// The same for a token such as <0x0A>.
static bool append_fallback_byte(TokenText token, Buffer *text) {
    if (token.length != 6 || memcmp(token.bytes, "<0x", 3) != 0 || !isxdigit((unsigned char)token.bytes[3]) ||
        !isxdigit((unsigned char)token.bytes[4]) || token.bytes[5] != '>')
        return false;
    buffer_append(text, &(char){(char)strtol(token.bytes + 3, NULL, 16)}, 1);
    return true;
}

static void append_replaced(const Decoder *decoder, TokenText token, Buffer *text) {
    const char *at = token.bytes, *end = at + token.length;
    size_t old_length = decoder->old_text ? strlen(decoder->old_text) : 0;
    for (const char *found; old_length && (found = memmem(at, (size_t)(end - at), decoder->old_text, old_length));) {
        buffer_append(text, at, (size_t)(found - at));
        buffer_append_text(text, decoder->new_text);
        at = found + old_length;
    }
    buffer_append(text, at, (size_t)(end - at));
}

static bool starts_with(TokenText token, const char *text) {
    return token.length >= strlen(text) && memcmp(token.bytes, text, strlen(text)) == 0;
}

// Appends any space that comes between two tokens, and takes the mark of a word's later piece off the second.
static void join(const Decoder *decoder, TokenText *token, Buffer *text) {
    static const char *const clinging[] = {".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"};
    if (decoder->joining_prefix && starts_with(*token, decoder->joining_prefix)) {
        size_t length = strlen(decoder->joining_prefix);
        *token = (TokenText){token->bytes + length, token->length - length};
        return;
    }
    for (size_t i = 0; decoder->join_punctuation && i < COUNT_OF(clinging); i++)
        if (starts_with(*token, clinging[i]))
            return;
    buffer_append_text(text, " ");
}

void tokenizer_decode_next(const Tokenizer *tokenizer, int32_t id, bool *has_begun, Buffer *text) {
    const Decoder *decoder = &tokenizer->pipeline.decoder;
    size_t start = text->length;
    TokenText token = tokenizer_text(tokenizer, id);
    if (!token.bytes)
        return;
    if (decoder->join_with_spaces && *has_begun)
        join(decoder, &token, text);
    // Tokens beyond the model's vocabulary are plain text, even if they look like spelled bytes.
    bool spelled = decoder->byte_level && id < tokenizer->model.vocabulary.size;
    if (!(spelled && append_byte_level(token, text)) && !(decoder->byte_fallback && append_fallback_byte(token, text)))
        append_replaced(decoder, token, text);
    if (*has_begun || text->length == start)
        return;
    *has_begun = true;
    if (decoder->strip_space && text->data[start] == ' ')
        memmove(text->data + start, text->data + start + 1, text->length-- - start);
}

void tokenizer_decode(const Tokenizer *tokenizer, const int32_t *ids, size_t count, Buffer *text) {
    bool has_begun = false;
    for (size_t i = 0; i < count; i++)
        tokenizer_decode_next(tokenizer, ids[i], &has_begun, text);
}
