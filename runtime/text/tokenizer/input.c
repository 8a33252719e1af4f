// A classifier's input: one text or two, cut to a length and framed by the post-processor.
#include <string.h>

#include "runtime/text/tokenizer/encoder.h"
#include "runtime/text/tokenizer/internal.h"

// Tokens by their place in a Tokens, which may move as it grows.
typedef struct {
    size_t start, count;
} TokenRun;

static void cut(TokenRun *run, size_t kept, bool from_left) {
    if (run->count <= kept)
        return;
    run->start += from_left ? run->count - kept : 0;
    run->count = kept;
}

// The shorter text keeps up to half of the room. Of two that are as long, the second gets an odd token.
static void cut_longest_first(TokenRun texts[2], size_t room, bool from_left) {
    bool first_is_longer = texts[0].count > texts[1].count;
    TokenRun *shorter = &texts[first_is_longer], *longer = &texts[!first_is_longer];
    cut(shorter, room / 2, from_left);
    cut(longer, room - shorter->count, from_left);
}

// Writes the frame after the tokens that are there, and then moves it down to `start`.
static bool fill_frame(const TokenFrame *frame, const TokenRun texts[2], bool typed, size_t start, Tokens *tokens,
                       InputLayout *layout, Error *error) {
    if (!tokens_reserve(tokens, frame->count + texts[0].count + texts[1].count, false, error))
        return false;
    int32_t *framed = tokens->ids + tokens->count;
    size_t count = 0;
    for (size_t i = 0; i < frame->count; i++) {
        const TokenRun *text = frame->ids[i] < 0 ? &texts[frame->ids[i] == SECOND_TEXT] : NULL;
        size_t length = text ? text->count : 1;
        if (typed && length && frame->types[i] != (layout->second_type_start > 0)) {
            if (frame->types[i] != 1 || count == 0)
                return fail(error, ERROR_BAD_MODEL,
                            "the tokenizer's post_processor gives token types other than zeros and then ones, which is "
                            "not implemented");
            layout->second_type_start = count;
        }
        memcpy(framed + count, text ? tokens->ids + text->start : &frame->ids[i], length * sizeof *framed);
        count += length;
    }
    memmove(tokens->ids + start, framed, count * sizeof *framed);
    tokens->count = start + count;
    return true;
}

static bool encode_text(Encoder *encoder, const char *text, size_t length, Tokens *tokens, TokenRun *run,
                        Error *error) {
    run->start = tokens->count;
    bool ok = encoder_encode(encoder, text, length, 0, tokens, error);
    run->count = tokens->count - run->start;
    return ok;
}

bool encoder_encode_input(Encoder *encoder, TextInput input, Tokens *tokens, InputLayout *layout, Error *error) {
    const Tokenizer *tokenizer = encoder_tokenizer(encoder);
    const Framing *framing = &tokenizer->pipeline.framing;
    const TokenFrame *frame = input.pair_length ? &framing->pair : &framing->single;
    if (frame->count == 0)
        return fail(error, ERROR_BAD_MODEL, "the tokenizer's post_processor has no valid template for a pair of texts");
    size_t text_count = input.pair_length ? 2 : 1, special_count = frame->count - text_count;
    if (input.max_length < frame->count)
        return fail_field(error, ERROR_INVALID_SPEC, "max_length",
                          "max_length is %zu, which leaves no room for %s beside the tokenizer's %zu special tokens",
                          input.max_length, text_count == 2 ? "two texts" : "a text", special_count);

    size_t start = tokens->count, room = input.max_length - special_count;
    TokenRun texts[2];
    bool ok = encode_text(encoder, input.text, input.text_length, tokens, &texts[0], error) &&
              encode_text(encoder, input.pair, input.pair_length, tokens, &texts[1], error);
    *layout = (InputLayout){.truncated = tokens->count - start > room};
    if (ok && layout->truncated)
        cut_longest_first(texts, room, tokenizer->truncates_left);
    if (ok && fill_frame(frame, texts, tokenizer->gives_token_types, start, tokens, layout, error))
        return true;
    tokens->count = start;
    return false;
}
