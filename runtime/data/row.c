#include "runtime/data/row.h"

#include <stdlib.h>

#include "runtime/data/conversation.h"
#include "runtime/data/json_rows.h"
#include "runtime/data/token_file.h"

struct RowEncoder {
    const DatasetRequest *request;
    const RecordLayout *layout;
    const char *text_field;
    bool append_eos;
    int32_t eos;

    const cJSON *values[FIELD_COUNT + 1]; // of the row at hand; NULL where missing or null
    cJSON *parsed[FIELD_COUNT];           // lists that the row held as strings

    Encoder *encoder; // made on first use
    Tokens tokens;
    Conversation conversation;
    Buffer text, trained; // `trained` has a byte a token
    Buffer ids, labels;   // of int32_t
};

RowEncoder *row_encoder_create(const DatasetRequest *request, const RecordLayout *layout, Error *error) {
    RowEncoder *encoder = malloc(sizeof *encoder);
    if (!encoder) {
        fail_memory(error);
        return NULL;
    }
    *encoder = (RowEncoder){
        .request = request,
        .layout = layout,
        .text_field = json_string(request->options, "text_field", NULL),
        .append_eos = json_bool(request->options, "append_eos", true),
        .eos = request->tokenizer ? tokenizer_special_id(request->tokenizer, "eos_token") : -1,
    };
    return encoder;
}

void row_encoder_free(RowEncoder *encoder) {
    if (!encoder)
        return;
    if (encoder->encoder)
        encoder_free(encoder->encoder);
    tokens_free(&encoder->tokens);
    conversation_free(&encoder->conversation);
    Buffer *buffers[] = {&encoder->text, &encoder->trained, &encoder->ids, &encoder->labels};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        buffer_free(buffers[i]);
    free(encoder);
}

// Field values

static const char *type_name(const cJSON *value) {
    return !value || cJSON_IsNull(value) ? "null"
           : cJSON_IsString(value)       ? "a string"
           : cJSON_IsNumber(value)       ? "a number"
           : cJSON_IsArray(value)        ? "a list"
           : cJSON_IsObject(value)       ? "an object"
                                         : "a boolean";
}

static bool is_empty(const cJSON *value) {
    if (value && cJSON_IsString(value))
        return is_blank(value->valuestring, strlen(value->valuestring));
    return !value || (cJSON_IsArray(value) && !value->child);
}

// NULL after an error. A missing value gives `fallback`, which may be NULL to require one.
static const char *get_string(const RowEncoder *encoder, Field field, const char *fallback, Error *error) {
    const cJSON *value = encoder->values[field];
    const char *text = value ? cJSON_GetStringValue(value) : fallback;
    if (!text)
        error_set(error, ERROR_BAD_DATASET, "`%.100s` is %s, and must be a string",
                  encoder->text_field ? encoder->text_field : field_name(field), type_name(value));
    return text;
}

// Tables, and some exports, hold a list as a string of JSON. An empty value gives NULL.
static bool get_list(RowEncoder *encoder, Field field, const cJSON **list, Error *error) {
    *list = is_empty(encoder->values[field]) ? NULL : encoder->values[field];
    const char *text = cJSON_GetStringValue(*list);
    if (text && !(*list = encoder->parsed[field] = json_parse(text, strlen(text), JSON_MAX_DEPTH, error)))
        return fail(error, ERROR_BAD_DATASET, "`%s` is a string, and must be a list or the JSON of one",
                    field_name(field));
    if (*list && !cJSON_IsArray(*list))
        return fail(error, ERROR_BAD_DATASET, "`%s` is %s, and must be a list", field_name(field), type_name(*list));
    return true;
}

// Rows of token ids

static bool read_id(const RowEncoder *encoder, Field field, size_t index, const cJSON *value, int32_t *id,
                    Error *error) {
    if (!json_is_integer(value))
        return fail(error, ERROR_BAD_DATASET, "%s[%zu] is not a whole number", field_name(field), index);
    double number = value->valuedouble;
    int vocabulary = encoder->request->vocabulary;
    if ((number < 0 || number >= vocabulary) && !(field == FIELD_LABELS && number == LABEL_IGNORED))
        return fail(error, ERROR_BAD_DATASET, "%s[%zu] is %.0f, outside the model's vocabulary of %d tokens",
                    field_name(field), index, number, vocabulary);
    *id = (int32_t)number;
    return true;
}

// Gives the first item of a list that runs beside `input_ids`, or NULL if the row has no such list.
static bool get_beside_ids(RowEncoder *encoder, Field field, int count, const cJSON **first, Error *error) {
    const cJSON *list;
    if (!get_list(encoder, field, &list, error))
        return false;
    if ((list || cJSON_IsArray(encoder->values[field])) && cJSON_GetArraySize(list) != count)
        return fail(error, ERROR_BAD_DATASET, "`%s` has %d items and `input_ids` has %d", field_name(field),
                    cJSON_GetArraySize(list), count);
    *first = list ? list->child : NULL;
    return true;
}

static bool encode_ids(RowEncoder *encoder, EncodedRow *row, Error *error) {
    const cJSON *list, *label, *mask;
    if (!get_list(encoder, FIELD_INPUT_IDS, &list, error))
        return false;
    int count = cJSON_GetArraySize(list);
    if (!get_beside_ids(encoder, FIELD_LABELS, count, &label, error) ||
        !get_beside_ids(encoder, FIELD_ATTENTION_MASK, count, &mask, error))
        return false;
    if (!buffer_reserve(&encoder->ids, count * sizeof(int32_t)) ||
        !buffer_reserve(&encoder->labels, count * sizeof(int32_t)))
        return fail_memory(error);
    int32_t *ids = (int32_t *)encoder->ids.data, *labels = (int32_t *)encoder->labels.data;
    *row = (EncodedRow){.ids = ids, .labels = label ? labels : NULL, .blank = count == 0};
    size_t index = 0;
    for (const cJSON *id = list ? list->child : NULL; id; id = id->next, index++) {
        if (mask && !(cJSON_IsNumber(mask) && (mask->valuedouble == 0 || mask->valuedouble == 1)))
            return fail(error, ERROR_BAD_DATASET, "attention_mask[%zu] is neither 0 nor 1", index);
        if (!mask || mask->valuedouble == 1) { // the rest is padding
            if (!read_id(encoder, FIELD_INPUT_IDS, index, id, &ids[row->length], error) ||
                (label && !read_id(encoder, FIELD_LABELS, index, label, &labels[row->length], error)))
                return false;
            row->length++;
        }
        label = label ? label->next : NULL;
        mask = mask ? mask->next : NULL;
    }
    return true;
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

static bool take_tokens(RowEncoder *encoder, bool with_eos, EncodedRow *row, Error *error) {
    const Tokens *tokens = &encoder->tokens;
    if (with_eos && encoder->eos < 0)
        return fail(error, ERROR_BAD_DATASET,
                    "the tokenizer has no EOS token to end this row with; name one in "
                    "`special_tokens`, or set `append_eos` to false");
    buffer_append(&encoder->ids, tokens->ids, tokens->count * sizeof *tokens->ids);
    if (with_eos && (tokens->count == 0 || tokens->ids[tokens->count - 1] != encoder->eos))
        buffer_append(&encoder->ids, &encoder->eos, sizeof encoder->eos);
    if (encoder->ids.failed)
        return fail_memory(error);
    row->ids = (const int32_t *)encoder->ids.data;
    row->length = encoder->ids.length / sizeof *row->ids;
    for (size_t i = 0; i < row->length; i++)
        if (row->ids[i] >= encoder->request->vocabulary)
            return fail(error, ERROR_BAD_DATASET,
                        "the tokenizer gives the id %d, outside the model's vocabulary of %d tokens", row->ids[i],
                        encoder->request->vocabulary);
    return true;
}

// Labels the row's tokens by their place in `trained`.
static bool label_answers(RowEncoder *encoder, EncodedRow *row, Error *error) {
    if (encoder->trained.failed || !buffer_reserve(&encoder->labels, row->length * sizeof(int32_t)))
        return fail_memory(error);
    int32_t *labels = (int32_t *)encoder->labels.data;
    for (size_t i = 0; i < row->length; i++) {
        labels[i] = encoder->trained.data[i] ? row->ids[i] : LABEL_IGNORED;
        if (encoder->trained.data[i])
            row->answer_end = i + 1;
    }
    row->labels = encoder->request->assistant_only_loss ? labels : NULL;
    return true;
}

static bool encode_text(RowEncoder *encoder, const char *text, size_t length, int flags, EncodedRow *row,
                        Error *error) {
    row->blank = is_blank(text, length);
    return row->blank ||
           (start_tokens(encoder, error) &&
            encoder_encode(encoder->encoder, text, length, ENCODE_SPECIAL | flags, &encoder->tokens, error) &&
            take_tokens(encoder, encoder->append_eos, row, error));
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
    for (size_t i = 0; i < row->length; i++) {
        bool is_final_eos = encoder->append_eos && i + 1 == row->length;
        buffer_append(&encoder->trained, &(char){is_final_eos || encoder->tokens.ends[i] > prompt_length}, 1);
    }
    return row->blank || label_answers(encoder, row, error);
}

// Rows that are conversations

static bool refuse_unless_empty(RowEncoder *encoder, Field field, Error *error) {
    const char *text = cJSON_GetStringValue(encoder->values[field]);
    return is_empty(encoder->values[field]) || (text && strcmp(text, "[]") == 0) ||
           fail(error, ERROR_BAD_DATASET, "`%s` is not implemented; write what it holds into `messages`",
                field_name(field));
}

static bool encode_conversation(RowEncoder *encoder, EncodedRow *row, Error *error) {
    const DatasetRequest *request = encoder->request;
    size_t count;
    const ChatMessage *messages = conversation_messages(&encoder->conversation, &count);
    if (!messages)
        return fail_memory(error);
    row->blank = count == 0;
    row->chat = count > 0;
    return row->blank || (refuse_unless_empty(encoder, FIELD_TOOLS, error) && start_tokens(encoder, error) &&
                          (request->chat || lacks("a chat template", request->no_chat, error)) &&
                          chat_encode(request->chat, encoder->encoder, messages, count, false, &encoder->tokens,
                                      &encoder->trained, error) &&
                          take_tokens(encoder, false, row, error) && label_answers(encoder, row, error));
}

static bool encode_messages(RowEncoder *encoder, EncodedRow *row, Error *error) {
    const cJSON *list;
    const char *system = get_string(encoder, FIELD_SYSTEM, "", error);
    if (!system || !get_list(encoder, FIELD_MESSAGES, &list, error))
        return false;
    const cJSON *first = list ? list->child : NULL;
    const char *first_role = json_string(first, "role", json_string(first, "from", ""));
    if (first && *system && strcasecmp(first_role, "system") != 0)
        conversation_add(&encoder->conversation, "system", system, false);
    return (!list || conversation_add_list(&encoder->conversation, "messages", list, true, error)) &&
           encode_conversation(encoder, row, error);
}

static bool add_turns(RowEncoder *encoder, Field field, Error *error) {
    const cJSON *value = encoder->values[field];
    bool is_answer = field == FIELD_COMPLETION;
    if (cJSON_IsArray(value))
        return conversation_add_list(&encoder->conversation, field_name(field), value, is_answer, error);
    const char *text = get_string(encoder, field, NULL, error);
    if (text)
        conversation_add(&encoder->conversation, is_answer ? "assistant" : "user", text, is_answer);
    return text;
}

static bool encode_prompt(RowEncoder *encoder, EncodedRow *row, Error *error) {
    if ((row->blank = is_empty(encoder->values[FIELD_PROMPT]) && is_empty(encoder->values[FIELD_COMPLETION])))
        return true;
    if (cJSON_IsArray(encoder->values[FIELD_PROMPT]) || cJSON_IsArray(encoder->values[FIELD_COMPLETION]))
        return add_turns(encoder, FIELD_PROMPT, error) && add_turns(encoder, FIELD_COMPLETION, error) &&
               encode_conversation(encoder, row, error);
    const char *prompt = get_string(encoder, FIELD_PROMPT, NULL, error);
    const char *completion = prompt ? get_string(encoder, FIELD_COMPLETION, NULL, error) : NULL;
    if (!completion)
        return false;
    buffer_append_text(&encoder->text, prompt);
    return encode_answer(encoder, completion, row, error);
}

static bool encode_alpaca(RowEncoder *encoder, EncodedRow *row, Error *error) {
    if ((row->blank = is_empty(encoder->values[FIELD_INSTRUCTION]) && is_empty(encoder->values[FIELD_OUTPUT])))
        return true;
    const char *instruction = get_string(encoder, FIELD_INSTRUCTION, NULL, error);
    const char *output = get_string(encoder, FIELD_OUTPUT, NULL, error);
    const char *input = get_string(encoder, FIELD_INPUT, "", error),
               *system = get_string(encoder, FIELD_SYSTEM, "", error);
    if (!instruction || !output || !input || !system || !refuse_unless_empty(encoder, FIELD_HISTORY, error))
        return false;
    if (!encoder->request->chat) {
        row->plain_alpaca = true;
        buffer_printf(&encoder->text, "%s%s### Instruction:\n%s\n\n", system, *system ? "\n\n" : "", instruction);
        if (*input)
            buffer_printf(&encoder->text, "### Input:\n%s\n\n", input);
        buffer_append_text(&encoder->text, "### Response:\n");
        return encode_answer(encoder, output, row, error);
    }
    Conversation *conversation = &encoder->conversation;
    if (*system)
        conversation_add(conversation, "system", system, false);
    conversation_add(conversation, "user", instruction, false);
    conversation_extend(conversation, *instruction && *input ? "\n\n" : "");
    conversation_extend(conversation, input);
    conversation_add(conversation, "assistant", output, true);
    return encode_conversation(encoder, row, error);
}

// From records to fields

static bool encode_fields(RowEncoder *encoder, Shape shape, EncodedRow *row, Error *error) {
    if (shape == SHAPE_TEXT) {
        const char *text = get_string(encoder, FIELD_TEXT, "", error);
        return text && encode_text(encoder, text, strlen(text), 0, row, error);
    }
    bool encoded = shape == SHAPE_TOKENS     ? encode_ids(encoder, row, error)
                   : shape == SHAPE_MESSAGES ? encode_messages(encoder, row, error)
                   : shape == SHAPE_PROMPT   ? encode_prompt(encoder, row, error)
                                             : encode_alpaca(encoder, row, error);
    for (Field field = 0; field < FIELD_COUNT; field++) {
        cJSON_Delete(encoder->parsed[field]);
        encoder->parsed[field] = NULL;
    }
    return encoded;
}

static bool encode_cells(RowEncoder *encoder, const char *cell, EncodedRow *row, Error *error) {
    const Table *table = &encoder->layout->table;
    cJSON strings[FIELD_COUNT];
    for (size_t i = 0; i < table->used_count; i++, cell += strlen(cell) + 1) {
        strings[i] = (cJSON){.type = cJSON_String, .valuestring = (char *)cell};
        encoder->values[table->used[i].field] = &strings[i];
    }
    return encode_fields(encoder, table->shape, row, error);
}

static bool refuse_object(const RowEncoder *encoder, const cJSON *object, Error *error) {
    Buffer names = {0};
    const cJSON *rows = NULL;
    for (const cJSON *member = object->child; member; member = member->next) {
        fields_list(&names, member->string);
        if (cJSON_IsArray(member) && cJSON_IsObject(member->child))
            rows = member;
    }
    fields_refuse("key", &names, encoder->text_field, error);
    buffer_free(&names);
    if (rows)
        error_set(error, error->code, "%s. If \"%.60s\" holds the rows, save that list as a file of its own",
                  error->message, rows->string);
    return false;
}

static bool encode_object(RowEncoder *encoder, const cJSON *object, EncodedRow *row, Error *error) {
    FieldSet set = {0};
    for (const cJSON *member = object->child; member; member = member->next)
        encoder->values[fields_claim(&set, member->string, encoder->text_field)] = cJSON_IsNull(member) ? NULL : member;
    // Exports of mixed rows give each row every key, with null in those that it does not use.
    unsigned filled = 0;
    for (Field field = 0; field < FIELD_COUNT; field++)
        filled |= encoder->values[field] ? 1U << field : 0;
    Shape shape = fields_shape(filled);
    if (shape == SHAPE_NONE && (shape = fields_shape(set.present)) == SHAPE_NONE)
        return refuse_object(encoder, object, error);
    return fields_check_unique(&set, shape, encoder->text_field, error) && encode_fields(encoder, shape, row, error);
}

static bool encode_json(RowEncoder *encoder, const Record *record, int64_t *line, EncodedRow *row, Error *error) {
    cJSON *value = json_parse_row(record, line, error);
    if (!value)
        return false;
    bool encoded = cJSON_IsObject(value) ? encode_object(encoder, value, row, error)
                   : cJSON_IsString(value)
                       ? encode_text(encoder, value->valuestring, strlen(value->valuestring), 0, row, error)
                       : fail(error, ERROR_BAD_DATASET, "the row is %s, and must be an object", type_name(value));
    cJSON_Delete(value);
    return encoded;
}

bool row_encode(RowEncoder *encoder, const Record *record, EncodedRow *row, Error *error) {
    *row = (EncodedRow){0};
    memset(encoder->values, 0, sizeof encoder->values);
    conversation_clear(&encoder->conversation);
    buffer_clear(&encoder->text);
    buffer_clear(&encoder->ids);
    int64_t line = record->line;
    bool encoded = encoder->layout->kind == RECORDS_TEXT
                       ? encode_text(encoder, record->text, record->length, 0, row, error)
                   : encoder->layout->kind == RECORDS_JSON ? encode_json(encoder, record, &line, row, error)
                                                           : encode_cells(encoder, record->text, row, error);
    return encoded || fail_on_line(encoder->request, line, error);
}
