// From the tokenizer's output to a row's ids and labels.
#include "runtime/common/base/arithmetic.h"
#include "runtime/data/row_encoder.h"
#include "runtime/data/token_writer.h"

bool row_needs(const char *what, const Error *why, Error *error) {
    return fail(error, ERROR_BAD_DATASET, "this row needs %s%s%s", what, why ? ": " : "", why ? why->message : "");
}

bool row_start_tokens(RowEncoder *encoder, Error *error) {
    const DatasetRequest *request = encoder->request;
    if (!request->tokenizer)
        return row_needs("a tokenizer", request->no_tokenizer, error);
    encoder->tokens.count = 0;
    buffer_clear(&encoder->trained);
    return encoder->encoder || (encoder->encoder = encoder_create(request->tokenizer, error));
}

static bool check_id(const RowEncoder *encoder, int32_t id, Error *error) {
    int vocabulary = encoder->request->vocabulary;
    return id < vocabulary ||
           fail(error, ERROR_BAD_DATASET, "the tokenizer gives the id %d, outside the model's vocabulary of %d tokens",
                id, vocabulary);
}

bool row_lacks_final_eos(const RowEncoder *encoder) {
    const Tokens *tokens = &encoder->tokens;
    return tokens->count == 0 || tokens->ids[tokens->count - 1] != encoder->eos;
}

bool row_take_tokens(RowEncoder *encoder, bool with_eos, EncodedRow *row, Error *error) {
    const Tokens *tokens = &encoder->tokens;
    if (with_eos && encoder->eos < 0)
        return fail(error, ERROR_BAD_DATASET,
                    "the tokenizer has no EOS token to end this row with; name one in "
                    "`special_tokens`, or set `append_eos` to false");
    size_t length = tokens->count + (with_eos && row_lacks_final_eos(encoder));
    row->truncated = length > encoder->most_tokens;
    row->length = row->truncated ? encoder->most_tokens : length;
    if (!buffer_reserve(&encoder->ids, row->length * sizeof(int32_t)))
        return fail_memory(error);
    int32_t *ids = (int32_t *)encoder->ids.data;
    for (size_t i = 0; i < length; i++) {
        int32_t id = i < tokens->count ? tokens->ids[i] : encoder->eos;
        if (!check_id(encoder, id, error))
            return false;
        if (i < row->length)
            ids[i] = id;
    }
    row->ids = ids;
    return true;
}

bool row_label_answers(RowEncoder *encoder, EncodedRow *row, Error *error) {
    const Buffer *trained = &encoder->trained;
    if (row->length > LONG_ROW_TOKENS)
        tokens_free(&encoder->tokens);
    if (trained->failed || !buffer_reserve(&encoder->labels, row->length * sizeof(int32_t)))
        return fail_memory(error);
    int32_t *labels = (int32_t *)encoder->labels.data;
    for (size_t i = 0; i < row->length; i++)
        labels[i] = trained->data[i] ? row->ids[i] : LABEL_IGNORED;
    for (row->answer_end = trained->length; row->answer_end && !trained->data[row->answer_end - 1];)
        row->answer_end--;
    row->labels = labels;
    return true;
}

bool row_keep_sequence(RowEncoder *encoder, PairPart part, bool with_eos, EncodedRow *row, Error *error) {
    EncodedRow taken;
    if (!row_take_tokens(encoder, with_eos, &taken, error))
        return false;
    row->truncated |= taken.truncated;
    buffer_append(&encoder->sequences[part], taken.ids, taken.length * sizeof *taken.ids);
    return true;
}

static size_t count_ids(const Buffer *ids) {
    return ids->length / sizeof(int32_t);
}

static size_t count_shared_ids(const Buffer *a, const Buffer *b) {
    size_t bytes = 0;
    while (bytes < a->length && bytes < b->length && a->data[bytes] == b->data[bytes])
        bytes++;
    return bytes / sizeof(int32_t);
}

// As in TRL, both answers start where either sequence first departs from the prompt's own tokens.
bool row_join_sequences(RowEncoder *encoder, EncodedRow *row, Error *error) {
    const Buffer *chosen = &encoder->sequences[PAIR_CHOSEN], *rejected = &encoder->sequences[PAIR_REJECTED];
    const Buffer *prompt = &encoder->sequences[PAIR_PROMPT];
    if (chosen->failed || rejected->failed || prompt->failed)
        return fail_memory(error);
    int64_t shared = min_i64((int64_t)count_shared_ids(prompt, chosen), (int64_t)count_shared_ids(prompt, rejected));
    size_t first_target = (size_t)max_i64(shared, 1), second = count_ids(chosen), length = second + count_ids(rejected);
    if (second <= first_target || length - second <= first_target)
        return true;
    buffer_append(&encoder->ids, chosen->data, chosen->length);
    buffer_append(&encoder->ids, rejected->data, rejected->length);
    buffer_append(&encoder->labels, encoder->ids.data, encoder->ids.length);
    if (encoder->ids.failed || encoder->labels.failed)
        return fail_memory(error);
    int32_t *labels = (int32_t *)encoder->labels.data;
    for (size_t i = 0; i < first_target; i++)
        labels[i] = labels[second + i] = LABEL_IGNORED;
    row->ids = (const int32_t *)encoder->ids.data;
    row->labels = labels;
    row->length = length;
    row->second = second;
    row->answer_end = length + row->truncated;
    row->equal_answers = 2 * second == length && count_shared_ids(chosen, rejected) == second;
    return true;
}
