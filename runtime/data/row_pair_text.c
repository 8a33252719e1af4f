// Preference pairs that are tokenized as they stand, with no chat template.
#include "runtime/data/row_encoder.h"
#include "runtime/data/sources/scan.h"

// TRL's rule: up to the first character that differs, less a space before it. Each answer keeps at least a character.
static size_t find_shared_prompt(const RowValue *chosen, const RowValue *rejected) {
    size_t shorter = chosen->length < rejected->length ? chosen->length : rejected->length, length = 0;
    while (length < shorter && chosen->text[length] == rejected->text[length])
        length++;
    bool differ = length < shorter;
    length -= length && !differ;
    while (length && (chosen->text[length] & 0xc0) == 0x80)
        length--;
    return length - (differ && length && chosen->text[length - 1] == ' ');
}

// Puts the prompt in `text`. `shared` is how much of each answer that takes up.
static bool write_prompt(RowEncoder *encoder, RowField prompt, const RowValue *const answers[2], size_t *shared,
                         EncodedRow *row, Error *error) {
    *shared = 0;
    if (prompt == ROW_INSTRUCTION)
        return row_write_alpaca_prompt(encoder, row, error);
    const RowValue *value = row_get_string(encoder, prompt, true, error);
    if (!value)
        return false;
    if (prompt == ROW_CHOSEN)
        *shared = find_shared_prompt(answers[PAIR_CHOSEN], answers[PAIR_REJECTED]);
    buffer_append(&encoder->text, value->text, prompt == ROW_CHOSEN ? *shared : value->length);
    row->bare_prompt = prompt == ROW_PROMPT && row_prompt_is_bare(encoder);
    if (*shared || prompt != ROW_CHOSEN || !answers[PAIR_CHOSEN]->length || !answers[PAIR_REJECTED]->length)
        return true;
    return fail(error, ERROR_BAD_DATASET,
                "`%.100s` and `%.100s` do not begin alike, and the row has no `prompt`. Name its column in `columns`, "
                "or if there is none, give the row an empty one",
                answers[PAIR_CHOSEN]->name, answers[PAIR_REJECTED]->name);
}

static bool encode_sequence(RowEncoder *encoder, PairPart part, EncodedRow *row, Error *error) {
    const Buffer *text = &encoder->text;
    return (!text->failed || fail_memory(error)) && row_start_tokens(encoder, error) &&
           encoder_encode(encoder->encoder, buffer_text(text), text->length, ENCODE_SPECIAL, &encoder->tokens, error) &&
           row_keep_sequence(encoder, part, part != PAIR_PROMPT && encoder->request->spec->append_eos, row, error);
}

bool row_encode_text_pair(RowEncoder *encoder, RowField prompt, EncodedRow *row, Error *error) {
    const RowValue *answers[2];
    for (PairPart part = 0; part < PAIR_PROMPT; part++)
        if (!(answers[part] = row_get_string(encoder, row_answer_field(part), true, error)))
            return false;
    size_t shared;
    if (!write_prompt(encoder, prompt, answers, &shared, row, error) ||
        !encode_sequence(encoder, PAIR_PROMPT, row, error))
        return false;
    size_t prompt_length = encoder->text.length;
    for (PairPart part = 0; part < PAIR_PROMPT; part++) {
        encoder->text.length = prompt_length;
        buffer_append(&encoder->text, answers[part]->text + shared, answers[part]->length - shared);
        row->empty_answer |= is_blank(answers[part]->text, answers[part]->length);
        if (!encode_sequence(encoder, part, row, error))
            return false;
    }
    return row_join_sequences(encoder, row, error);
}
