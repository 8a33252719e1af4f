#include "runtime/data/row.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/utf8.h"
#include "runtime/data/row_encoder.h"
#include "runtime/data/token_writer.h"

RowEncoder *row_encoder_create(const DatasetRequest *request, Error *error) {
    RowEncoder *encoder = malloc(sizeof *encoder);
    if (!encoder) {
        fail_memory(error);
        return NULL;
    }
    *encoder = (RowEncoder){
        .request = request,
        .eos = request->tokenizer ? tokenizer_special_id(request->tokenizer, "eos_token") : -1,
        .most_tokens = request->spec->concatenate ? SIZE_MAX : (size_t)request->max_length,
    };
    return encoder;
}

void row_encoder_trim(RowEncoder *encoder) {
    tokens_free(&encoder->tokens);
    conversation_free(&encoder->conversation);
    Buffer *buffers[] = {&encoder->text, &encoder->trained, &encoder->ids, &encoder->labels, &encoder->unrendered};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        buffer_free(buffers[i]);
    for (PairPart part = 0; part < PAIR_PARTS; part++)
        buffer_free(&encoder->sequences[part]);
}

void row_encoder_free(RowEncoder *encoder) {
    if (!encoder)
        return;
    encoder_free(encoder->encoder);
    row_encoder_trim(encoder);
    free(encoder);
}

static bool encode_prompt(RowEncoder *encoder, EncodedRow *row, Error *error) {
    return (row->blank = row_is_empty(encoder, ROW_PROMPT) && row_is_empty(encoder, ROW_COMPLETION)) ||
           (row_prompt_is_chat(encoder) ? row_encode_chat_prompt : row_encode_text_prompt)(encoder, row, error);
}

static bool encode_alpaca(RowEncoder *encoder, EncodedRow *row, Error *error) {
    return (row->blank = row_is_empty(encoder, ROW_INSTRUCTION) && row_is_empty(encoder, ROW_OUTPUT)) ||
           (row_alpaca_is_chat(encoder) ? row_encode_chat_alpaca : row_encode_text_alpaca)(encoder, row, error);
}

static void count_bare_prompt(const RowValue *values, RowShape shape, RowCounts *counts) {
    if (counts->bare_prompts++)
        return;
    Buffer columns = {0};
    row_values_print_wrapped(values, values[ROW_PROMPT].name, shape == SHAPE_PAIR ? NULL : values[ROW_COMPLETION].name,
                             &columns);
    snprintf(counts->wrapping_columns, sizeof counts->wrapping_columns, "%s", buffer_text(&columns));
    utf8_repair(counts->wrapping_columns, strlen(counts->wrapping_columns));
    buffer_free(&columns);
}

static void count_row(const RowEncoder *encoder, RowShape shape, EncodedRow *row, RowCounts *counts) {
    if (row->blank) {
        counts->blank++;
        counts->labels_without_text += row->label != NULL;
        row->length = 0;
        return;
    }
    counts->truncated += row->truncated;
    counts->answers_cut += row->answer_end > row->length;
    counts->chat_rows += row->chat;
    counts->split_answers += row->split_answer;
    counts->null_arguments += row->null_arguments;
    counts->equal_answers += row->equal_answers;
    counts->empty_answers += row->empty_answer && row->length;
    counts->empty_prompts += row->empty_prompt && row->length;
    counts->plain_alpaca_rows += row->plain_alpaca;
    if (row->bare_prompt)
        count_bare_prompt(encoder->values, shape, counts);
    // Once rows are joined, a row's first token is predicted from the row before.
    bool first_is_target =
        encoder->request->spec->concatenate && row->length > 0 && (!row->labels || row->labels[0] != LABEL_IGNORED);
    if (!row->label && !first_is_target && count_targets(row->labels, (int)row->length) == 0)
        row->length = 0;
    ++*(row->length ? &counts->used : &counts->without_targets);
}

bool row_encode(RowEncoder *encoder, const RowFields *fields, EncodedRow *row, RowCounts *counts, Error *error) {
    static RowRule *const RULES[SHAPE_NONE] = {
        [SHAPE_TOKENS] = row_encode_ids,
        [SHAPE_MESSAGES] = row_encode_messages,
        [SHAPE_PROMPT] = encode_prompt,
        [SHAPE_ALPACA] = encode_alpaca,
        [SHAPE_TEXT] = row_encode_text,
        [SHAPE_PAIR_TOKENS] = row_encode_pair_ids,
        [SHAPE_PAIR] = row_encode_pair,
        [SHAPE_LABELLED_TOKENS] = row_encode_labelled_ids,
        [SHAPE_LABELLED_TEXT] = row_encode_labelled_text,
    };
    *row = (EncodedRow){0};
    encoder->values = fields->values;
    encoder->read = 0;
    buffer_clear(&encoder->text);
    buffer_clear(&encoder->ids);
    buffer_clear(&encoder->labels);
    buffer_clear(&encoder->unrendered);
    for (PairPart part = 0; part < PAIR_PARTS; part++)
        buffer_clear(&encoder->sequences[part]);
    if (!row_check_omissions(encoder, fields, error) || !RULES[fields->shape](encoder, row, error) ||
        (encoder->request->task == TASK_CLASSIFICATION && !row_take_label(encoder, row, error)))
        return false;
    counts->fields_found |= fields->present;
    row_note_unread(encoder, fields, row, counts);
    count_row(encoder, fields->shape, row, counts);
    if (row->length > LONG_ROW_TOKENS)
        conversation_free(&encoder->conversation);
    return true;
}
