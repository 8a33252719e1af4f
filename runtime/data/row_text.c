// Rows that are tokenized as they stand, with no chat template.
#include "runtime/data/row_encoder.h"
#include "runtime/data/sources/scan.h"

static bool tokenize(RowEncoder *encoder, const char *text, size_t length, int flags, EncodedRow *row, Error *error) {
    row->blank = is_blank(text, length);
    return row->blank ||
           (row_start_tokens(encoder, error) &&
            encoder_encode(encoder->encoder, text, length, ENCODE_SPECIAL | flags, &encoder->tokens, error) &&
            row_take_tokens(encoder, encoder->request->spec->append_eos, row, error));
}

bool row_encode_text(RowEncoder *encoder, EncodedRow *row, Error *error) {
    const RowValue *text = row_get_string(encoder, ROW_TEXT, false, error);
    return text && tokenize(encoder, text->text, text->length, 0, row, error);
}

// `text` holds the prompt. Both parts are tokenized as one, and a token that reaches into the answer belongs to it.
static bool encode_answer(RowEncoder *encoder, RowField field, EncodedRow *row, Error *error) {
    const RowValue *answer = row_get_string(encoder, field, true, error);
    if (!answer)
        return false;
    Buffer *text = &encoder->text;
    size_t prompt_length = text->length;
    buffer_append(text, answer->text, answer->length);
    if (text->failed)
        return fail_memory(error);
    if (!tokenize(encoder, text->data, text->length, ENCODE_ENDS, row, error))
        return false;
    if (row->blank)
        return true;
    size_t length = encoder->tokens.count + (encoder->request->spec->append_eos && row_lacks_final_eos(encoder));
    for (size_t i = 0; i < length; i++) {
        bool is_final_eos = encoder->request->spec->append_eos && i + 1 == length;
        buffer_append(&encoder->trained, &(char){is_final_eos || encoder->tokens.ends[i] > prompt_length}, 1);
    }
    if (!row_label_answers(encoder, row, error))
        return false;
    row->labels = encoder->request->completion_only_loss ? row->labels : NULL;
    return true;
}

// People often apply the template themselves, and keep the result as a string.
bool row_prompt_is_bare(const RowEncoder *encoder) {
    if (!encoder->request->chat || !encoder->text.length)
        return false;
    const char *end = chat_template_turn_end(encoder->request->chat)->text;
    return !*end || !memmem(encoder->text.data, encoder->text.length, end, strlen(end));
}

bool row_encode_text_prompt(RowEncoder *encoder, EncodedRow *row, Error *error) {
    const RowValue *prompt = row_get_string(encoder, ROW_PROMPT, true, error);
    if (!prompt)
        return false;
    buffer_append(&encoder->text, prompt->text, prompt->length);
    row->bare_prompt = row_prompt_is_bare(encoder);
    return encode_answer(encoder, ROW_COMPLETION, row, error);
}

static bool add_section(RowEncoder *encoder, const char *heading, RowField field, bool required, Error *error) {
    const RowValue *value = row_get_string(encoder, field, required, error);
    if (value && (required || value->length)) {
        buffer_append_text(&encoder->text, heading);
        buffer_append(&encoder->text, value->text, value->length);
        buffer_append_text(&encoder->text, "\n\n");
    }
    return value;
}

bool row_write_alpaca_prompt(RowEncoder *encoder, EncodedRow *row, Error *error) {
    row->plain_alpaca = true;
    if (!add_section(encoder, "", ROW_SYSTEM, false, error) ||
        !add_section(encoder, "### Instruction:\n", ROW_INSTRUCTION, true, error) ||
        !add_section(encoder, "### Input:\n", ROW_INPUT, false, error))
        return false;
    buffer_append_text(&encoder->text, "### Response:\n");
    return true;
}

bool row_encode_text_alpaca(RowEncoder *encoder, EncodedRow *row, Error *error) {
    return row_write_alpaca_prompt(encoder, row, error) && encode_answer(encoder, ROW_OUTPUT, row, error);
}

bool row_encode_labelled_text(RowEncoder *encoder, EncodedRow *row, Error *error) {
    const RowValue *text = row_get_string(encoder, ROW_TEXT, false, error);
    const RowValue *pair = text ? row_get_string(encoder, ROW_TEXT_PAIR, false, error) : NULL;
    if (!pair)
        return false;
    if (row_is_empty(encoder, ROW_TEXT) && row_is_empty(encoder, ROW_TEXT_PAIR))
        return true;
    TextInput input = {text->text, pair->text, text->length, pair->length, encoder->most_tokens};
    InputLayout layout;
    if (!row_start_tokens(encoder, error) ||
        !encoder_encode_input(encoder->encoder, input, &encoder->tokens, &layout, error) ||
        !row_take_tokens(encoder, false, row, error))
        return false;
    row->truncated = layout.truncated;
    row->second = layout.second_type_start;
    return true;
}
