#include "runtime/data/row.h"

#include <math.h>
#include <stdlib.h>

#include "runtime/data/conversation.h"
#include "runtime/data/sources/scan.h"
#include "runtime/data/token_writer.h"

enum { LONG_ROW_TOKENS = 1 << 18 }; // beyond which the tokenizer's output is freed to make room for the labels

struct RowEncoder {
    const DatasetRequest *request;
    int32_t eos;
    size_t most_tokens;     // that are kept of a row
    const RowValue *values; // of the row at hand

    Encoder *encoder; // made on first use
    Tokens tokens;
    Conversation conversation;
    Buffer text, trained; // `trained` has a byte a token
    Buffer ids, labels;   // of int32_t
};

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
    Buffer *buffers[] = {&encoder->text, &encoder->trained, &encoder->ids, &encoder->labels};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        buffer_free(buffers[i]);
}

void row_encoder_free(RowEncoder *encoder) {
    if (!encoder)
        return;
    encoder_free(encoder->encoder);
    row_encoder_trim(encoder);
    free(encoder);
}

// Field values

static bool is_empty(RowValue value) {
    if (value.text)
        return is_blank(value.text, strlen(value.text));
    return value.kind == JSON_NULL || (value.kind == JSON_LIST && !json_view_first(value.json).start);
}

// NULL after an error. A missing value gives `fallback`, which may be NULL to require one.
static const char *get_string(const RowEncoder *encoder, RowField field, const char *fallback, Error *error) {
    RowValue value = encoder->values[field];
    const char *text_field = encoder->request->spec->text_field;
    const char *text = value.kind == JSON_NULL ? fallback : value.text;
    if (!text)
        error_set(error, ERROR_BAD_DATASET, "`%.100s` is %s, and must be a string",
                  text_field ? text_field : row_field_name(field), json_kind_name(value.kind));
    return text;
}

// Tables, and some exports, hold a list as a string of JSON. Null or a blank string gives a missing list.
static bool get_list(const RowEncoder *encoder, RowField field, JsonView *list, Error *error) {
    RowValue value = encoder->values[field];
    *list = (JsonView){0};
    if (value.kind != JSON_LIST && is_empty(value))
        return true;
    if (!value.text)
        *list = value.json;
    else if (!json_view(value.text, strlen(value.text), (JsonRules){.max_depth = JSON_MAX_DEPTH}, list, error))
        return error->code == ERROR_INVALID_JSON &&
               fail(error, ERROR_BAD_DATASET, "`%s` is a string, and must be a list or the JSON of one",
                    row_field_name(field));
    return json_view_kind(*list) == JSON_LIST || fail(error, ERROR_BAD_DATASET, "`%s` is %s, and must be a list",
                                                      row_field_name(field), json_kind_name(json_view_kind(*list)));
}

// Rows of token ids

static bool read_id(const RowEncoder *encoder, RowField field, size_t index, JsonView value, int32_t *id,
                    Error *error) {
    double number = json_view_number(value);
    if (number != trunc(number) || fabs(number) > JSON_MAX_INTEGER)
        return fail(error, ERROR_BAD_DATASET, "%s[%zu] is not a whole number", row_field_name(field), index);
    int vocabulary = encoder->request->vocabulary;
    if ((number < 0 || number >= vocabulary) && !(field == ROW_LABELS && number == LABEL_IGNORED))
        return fail(error, ERROR_BAD_DATASET, "%s[%zu] is %.0f, outside the model's vocabulary of %d tokens",
                    row_field_name(field), index, number, vocabulary);
    *id = (int32_t)number;
    return true;
}

static size_t count_items(JsonView list) {
    size_t count = 0;
    for (JsonItems items = json_items(list); json_items_next(&items);)
        count++;
    return count;
}

// For a list that runs beside `input_ids`. It has no items if the row lacks it.
static bool get_beside_ids(const RowEncoder *encoder, RowField field, size_t count, JsonItems *items, Error *error) {
    JsonView list;
    if (!get_list(encoder, field, &list, error))
        return false;
    *items = json_items(list);
    return !list.start || count_items(list) == count ||
           fail(error, ERROR_BAD_DATASET, "`%s` has %zu items and `input_ids` has %zu", row_field_name(field),
                count_items(list), count);
}

static bool encode_ids(RowEncoder *encoder, EncodedRow *row, Error *error) {
    JsonView list;
    JsonItems labels, masks;
    if (!get_list(encoder, ROW_INPUT_IDS, &list, error))
        return false;
    size_t count = count_items(list), index = 0;
    if (!get_beside_ids(encoder, ROW_LABELS, count, &labels, error) ||
        !get_beside_ids(encoder, ROW_ATTENTION_MASK, count, &masks, error))
        return false;
    for (JsonItems ids = json_items(list); json_items_next(&ids); index++) {
        bool labelled = json_items_next(&labels);
        double mask = json_items_next(&masks) ? json_view_number(masks.value) : 1;
        if (mask == 0) // padding
            continue;
        if (mask != 1)
            return fail(error, ERROR_BAD_DATASET, "attention_mask[%zu] is neither 0 nor 1", index);
        int32_t id, label;
        if (!read_id(encoder, ROW_INPUT_IDS, index, ids.value, &id, error) ||
            (labelled && !read_id(encoder, ROW_LABELS, index, labels.value, &label, error)))
            return false;
        if ((row->truncated = row->length == encoder->most_tokens))
            continue;
        buffer_append(&encoder->ids, &id, sizeof id);
        if (labelled)
            buffer_append(&encoder->labels, &label, sizeof label);
        row->length++;
    }
    row->blank = count == 0;
    row->ids = (const int32_t *)encoder->ids.data;
    row->labels = encoder->labels.length ? (const int32_t *)encoder->labels.data : NULL;
    return !(encoder->ids.failed || encoder->labels.failed) || fail_memory(error);
}

// Rows of text

static bool lacks(const char *what, const Error *why, Error *error) {
    return fail(error, ERROR_BAD_DATASET, "this row needs %s%s%s", what, why ? ": " : "", why ? why->message : "");
}

static bool start_tokens(RowEncoder *encoder, Error *error) {
    const DatasetRequest *request = encoder->request;
    if (!request->tokenizer)
        return lacks("a tokenizer", request->no_tokenizer, error);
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

static bool lacks_final_eos(const RowEncoder *encoder) {
    const Tokens *tokens = &encoder->tokens;
    return tokens->count == 0 || tokens->ids[tokens->count - 1] != encoder->eos;
}

static bool take_tokens(RowEncoder *encoder, bool with_eos, EncodedRow *row, Error *error) {
    const Tokens *tokens = &encoder->tokens;
    if (with_eos && encoder->eos < 0)
        return fail(error, ERROR_BAD_DATASET,
                    "the tokenizer has no EOS token to end this row with; name one in "
                    "`special_tokens`, or set `append_eos` to false");
    size_t length = tokens->count + (with_eos && lacks_final_eos(encoder));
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

// Labels the row's tokens by their place in `trained`, which is not cut.
static bool label_answers(RowEncoder *encoder, EncodedRow *row, Error *error) {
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
    row->labels = encoder->request->assistant_only_loss ? labels : NULL;
    return true;
}

static bool encode_text(RowEncoder *encoder, const char *text, size_t length, int flags, EncodedRow *row,
                        Error *error) {
    row->blank = is_blank(text, length);
    return row->blank ||
           (start_tokens(encoder, error) &&
            encoder_encode(encoder->encoder, text, length, ENCODE_SPECIAL | flags, &encoder->tokens, error) &&
            take_tokens(encoder, encoder->request->spec->append_eos, row, error));
}

static bool encode_plain(RowEncoder *encoder, EncodedRow *row, Error *error) {
    const char *text = get_string(encoder, ROW_TEXT, "", error);
    return text && encode_text(encoder, text, strlen(text), 0, row, error);
}

// `text` holds the prompt. Both parts are tokenized as one, and a token that reaches into the answer belongs to it.
static bool encode_answer(RowEncoder *encoder, const char *answer, EncodedRow *row, Error *error) {
    Buffer *text = &encoder->text;
    size_t prompt_length = text->length;
    buffer_append_text(text, answer);
    if (text->failed)
        return fail_memory(error);
    if (!encode_text(encoder, text->data, text->length, ENCODE_ENDS, row, error))
        return false;
    if (row->blank)
        return true;
    size_t length = encoder->tokens.count + (encoder->request->spec->append_eos && lacks_final_eos(encoder));
    for (size_t i = 0; i < length; i++) {
        bool is_final_eos = encoder->request->spec->append_eos && i + 1 == length;
        buffer_append(&encoder->trained, &(char){is_final_eos || encoder->tokens.ends[i] > prompt_length}, 1);
    }
    return label_answers(encoder, row, error);
}

// Rows that are conversations

static bool refuse_unless_empty(RowEncoder *encoder, RowField field, Error *error) {
    const char *text = encoder->values[field].text;
    return is_empty(encoder->values[field]) || (text && strcmp(text, "[]") == 0) ||
           fail(error, ERROR_BAD_DATASET, "`%s` is not implemented; write what it holds into `messages`",
                row_field_name(field));
}

static bool start_conversation(RowEncoder *encoder, Error *error) {
    const DatasetRequest *request = encoder->request;
    const char *system = get_string(encoder, ROW_SYSTEM, "", error);
    if (!system || !refuse_unless_empty(encoder, ROW_TOOLS, error) || !start_tokens(encoder, error))
        return false;
    if (!request->chat)
        return lacks("a chat template", request->no_chat, error);
    conversation_start(&encoder->conversation, request->chat,
                       (ChatContext){.system = system, .system_length = strlen(system)});
    return true;
}

static bool encode_conversation(RowEncoder *encoder, EncodedRow *row, Error *error) {
    row->chat = true;
    return conversation_encode(&encoder->conversation, encoder->encoder, &encoder->tokens, &encoder->trained, error) &&
           take_tokens(encoder, false, row, error) && label_answers(encoder, row, error);
}

static bool encode_messages(RowEncoder *encoder, EncodedRow *row, Error *error) {
    JsonView list;
    if (!get_list(encoder, ROW_MESSAGES, &list, error))
        return false;
    row->blank = !json_view_first(list).start;
    return row->blank || (start_conversation(encoder, error) &&
                          conversation_add_list(&encoder->conversation, "messages", list, true, error) &&
                          encode_conversation(encoder, row, error));
}

static bool add_turns(RowEncoder *encoder, RowField field, Error *error) {
    RowValue value = encoder->values[field];
    bool is_answer = field == ROW_COMPLETION;
    if (value.kind == JSON_LIST)
        return conversation_add_list(&encoder->conversation, row_field_name(field), value.json, is_answer, error);
    const char *text = get_string(encoder, field, NULL, error);
    if (text)
        conversation_add(&encoder->conversation, is_answer ? "assistant" : "user", text, strlen(text), is_answer);
    return text;
}

static bool encode_prompt(RowEncoder *encoder, EncodedRow *row, Error *error) {
    if ((row->blank = is_empty(encoder->values[ROW_PROMPT]) && is_empty(encoder->values[ROW_COMPLETION])))
        return true;
    if (encoder->values[ROW_PROMPT].kind == JSON_LIST || encoder->values[ROW_COMPLETION].kind == JSON_LIST)
        return start_conversation(encoder, error) && add_turns(encoder, ROW_PROMPT, error) &&
               add_turns(encoder, ROW_COMPLETION, error) && encode_conversation(encoder, row, error);
    const char *prompt = get_string(encoder, ROW_PROMPT, NULL, error);
    const char *completion = prompt ? get_string(encoder, ROW_COMPLETION, NULL, error) : NULL;
    if (!completion)
        return false;
    buffer_append_text(&encoder->text, prompt);
    return encode_answer(encoder, completion, row, error);
}

static bool encode_alpaca(RowEncoder *encoder, EncodedRow *row, Error *error) {
    if ((row->blank = is_empty(encoder->values[ROW_INSTRUCTION]) && is_empty(encoder->values[ROW_OUTPUT])))
        return true;
    const char *instruction = get_string(encoder, ROW_INSTRUCTION, NULL, error);
    const char *output = get_string(encoder, ROW_OUTPUT, NULL, error);
    const char *input = get_string(encoder, ROW_INPUT, "", error), *system = get_string(encoder, ROW_SYSTEM, "", error);
    if (!instruction || !output || !input || !system || !refuse_unless_empty(encoder, ROW_HISTORY, error))
        return false;
    if (!encoder->request->chat) {
        row->plain_alpaca = true;
        buffer_printf(&encoder->text, "%s%s### Instruction:\n%s\n\n", system, *system ? "\n\n" : "", instruction);
        if (*input)
            buffer_printf(&encoder->text, "### Input:\n%s\n\n", input);
        buffer_append_text(&encoder->text, "### Response:\n");
        return encode_answer(encoder, output, row, error);
    }
    Buffer *question = &encoder->text;
    buffer_printf(question, "%s%s%s", instruction, *instruction && *input ? "\n\n" : "", input);
    if (!start_conversation(encoder, error))
        return false;
    conversation_add(&encoder->conversation, "user", question->data, question->length, false);
    conversation_add(&encoder->conversation, "assistant", output, strlen(output), true);
    return (!question->failed || fail_memory(error)) && encode_conversation(encoder, row, error);
}

static void count_row(const RowEncoder *encoder, EncodedRow *row, RowCounts *counts) {
    if (row->blank) {
        counts->blank++;
        row->length = 0;
        return;
    }
    counts->truncated += row->truncated;
    counts->answers_cut += row->answer_end > row->length;
    counts->chat_rows += row->chat;
    counts->plain_alpaca_rows += row->plain_alpaca;
    // Once rows are joined, a row's first token is predicted from the row before.
    bool first_is_target =
        encoder->request->spec->concatenate && row->length > 0 && (!row->labels || row->labels[0] != LABEL_IGNORED);
    if (!first_is_target && count_targets(row->labels, (int)row->length) == 0)
        row->length = 0;
    ++*(row->length ? &counts->used : &counts->without_targets);
}

bool row_encode(RowEncoder *encoder, const RowFields *fields, EncodedRow *row, RowCounts *counts, Error *error) {
    static bool (*const ENCODE[SHAPE_NONE])(RowEncoder *, EncodedRow *, Error *) = {
        [SHAPE_TOKENS] = encode_ids,    [SHAPE_MESSAGES] = encode_messages, [SHAPE_PROMPT] = encode_prompt,
        [SHAPE_ALPACA] = encode_alpaca, [SHAPE_TEXT] = encode_plain,
    };
    *row = (EncodedRow){0};
    encoder->values = fields->values;
    buffer_clear(&encoder->text);
    buffer_clear(&encoder->ids);
    buffer_clear(&encoder->labels);
    if (!ENCODE[fields->shape](encoder, row, error))
        return false;
    count_row(encoder, row, counts);
    return true;
}
