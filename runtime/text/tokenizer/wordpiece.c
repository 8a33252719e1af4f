#include "runtime/text/tokenizer/wordpiece.h"

#include <string.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/text/unicode.h"

bool wordpiece_read(WordPiece *model, const Vocabulary *vocabulary, const cJSON *options, Error *error) {
    const char *unknown = json_string(options, "unk_token", "[UNK]");
    *model = (WordPiece){.vocabulary = vocabulary,
                         .prefix = json_string(options, "continuing_subword_prefix", "##"),
                         .max_characters = json_integer(options, "max_input_chars_per_word", 100),
                         .unknown = vocabulary_find(vocabulary, unknown, strlen(unknown))};
    return model->unknown >= 0 ||
           fail(error, ERROR_BAD_MODEL, "the model's unk_token, %.80s, is not in the vocabulary", unknown);
}

static bool is_too_long(const WordPiece *model, const char *text, size_t length) {
    int64_t characters = 0;
    for (size_t at = 0; at < length && characters <= model->max_characters; at++)
        characters += !is_continuation_byte(text[at]);
    return characters > model->max_characters;
}

// The longest token at `*at`, which moves past it, or -1.
static int32_t take_token(const WordPiece *model, Buffer *spelling, const char *text, size_t length, size_t *at) {
    buffer_clear(spelling);
    buffer_append_text(spelling, *at ? model->prefix : "");
    size_t prefix_length = spelling->length, taken = (size_t)min_i64(length - *at, model->vocabulary->longest);
    buffer_append(spelling, text + *at, taken);
    for (; taken && !spelling->failed; taken--) {
        if (*at + taken < length && is_continuation_byte(text[*at + taken]))
            continue;
        int32_t id = vocabulary_find(model->vocabulary, spelling->data, prefix_length + taken);
        if (id >= 0) {
            *at += taken;
            return id;
        }
    }
    return -1;
}

int64_t wordpiece_cut_word(const WordPiece *model, Buffer *scratch, const char *text, size_t length, int32_t *ids,
                           uint32_t *ends) {
    bool known = !is_too_long(model, text, length);
    int64_t count = 0;
    for (size_t at = 0; known && at < length; count++) {
        ids[count] = take_token(model, scratch, text, length, &at);
        known = ids[count] >= 0;
        if (ends)
            ends[count] = (uint32_t)at;
    }
    if (known)
        return count;
    ids[0] = model->unknown;
    if (ends)
        ends[0] = (uint32_t)length;
    return scratch->failed ? -1 : 1;
}
