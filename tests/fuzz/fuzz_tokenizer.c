// The input is tokenizer.json, then a form feed and text to encode.
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/utf8.h"
#include "runtime/text/tokenizer/internal.h"
#include "runtime/text/tokenizer/tokenizer.h"
#include "tests/fuzz/fuzz.h"

static void check_encoding(const Tokenizer *tokenizer, Encoder *encoder, const char *text, size_t length) {
    Tokens plain = {0}, tracked = {0};
    Buffer decoded = {0};
    Error error;
    // The second pass finds its words in the cache.
    if (encoder_encode(encoder, text, length, ENCODE_SPECIAL, &plain, &error)) {
        if (!encoder_encode(encoder, text, length, ENCODE_SPECIAL | ENCODE_ENDS, &tracked, &error) ||
            tracked.count != plain.count)
            abort();
        for (size_t i = 0; i < plain.count; i++)
            if (plain.ids[i] != tracked.ids[i] || plain.ids[i] < 0 || plain.ids[i] >= tokenizer_size(tokenizer) ||
                tracked.ends[i] > length || (i > 0 && tracked.ends[i] < tracked.ends[i - 1]))
                abort();
        tokenizer_decode(tokenizer, plain.ids, plain.count, &decoded);
    }
    TextInput input = {text, text, length, length, .max_length = 9};
    InputLayout layout;
    plain.count = 0;
    if (encoder_encode_input(encoder, input, &plain, &layout, &error) &&
        (plain.count > input.max_length || (layout.second_type_start && layout.second_type_start >= plain.count)))
        abort();
    buffer_free(&decoded);
    tokens_free(&plain);
    tokens_free(&tracked);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *document = (const char *)data, *feed = memchr(document, '\f', size);
    size_t length = feed ? (size_t)(feed - document) : size;
    const char *text = feed ? feed + 1 : document;
    Error error;
    Tokenizer *tokenizer = tokenizer_parse(document, length, NULL, NULL, &error);
    Encoder *encoder = tokenizer ? encoder_create(tokenizer, &error) : NULL;
    if (encoder)
        check_encoding(tokenizer, encoder, text, utf8_valid_prefix(text, size - (size_t)(text - document)));
    encoder_free(encoder);
    tokenizer_free(tokenizer);
    return 0;
}
