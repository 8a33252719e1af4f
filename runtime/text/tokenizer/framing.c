#include "runtime/text/tokenizer/framing.h"

#include <string.h>

#include "runtime/text/tokenizer/vocabulary.h"

Framing framing_plain(void) {
    return (Framing){.single = {{FIRST_TEXT}, {0}, 1}, .pair = {{FIRST_TEXT, SECOND_TEXT}, {0, 1}, 2}};
}

static bool read_id(const cJSON *value, int32_t *id) {
    if (!json_is_integer(value) || value->valuedouble < 0 || value->valuedouble >= VOCABULARY_LIMIT)
        return false;
    *id = value->valueint;
    return true;
}

static bool add_item(TokenFrame *frame, int32_t id, const cJSON *item, Error *error) {
    if (frame->count == MAX_FRAME_ITEMS)
        return fail(error, ERROR_BAD_MODEL, "TemplateProcessing adds more than %d tokens", MAX_FRAME_ITEMS - 1);
    frame->types[frame->count] = json_integer(item, "type_id", 0);
    frame->ids[frame->count++] = id;
    return true;
}

static bool add_special_token(TokenFrame *frame, const cJSON *token, const cJSON *definitions, Error *error) {
    const cJSON *ids = json_get(json_get(definitions, json_string(token, "id", "")), "ids");
    if (!ids || !cJSON_IsArray(ids))
        return fail(error, ERROR_BAD_MODEL, "TemplateProcessing uses a token that it does not define");
    for (const cJSON *value = ids->child; value; value = value->next) {
        int32_t id;
        if (!read_id(value, &id))
            return fail(error, ERROR_BAD_MODEL, "TemplateProcessing has an invalid token id");
        if (!add_item(frame, id, token, error))
            return false;
    }
    return true;
}

static bool read_frame(TokenFrame *frame, const cJSON *part, bool is_pair, Error *error) {
    int uses[2] = {0};
    const cJSON *items = json_get(part, is_pair ? "pair" : "single"), *item;
    frame->count = 0;
    cJSON_ArrayForEach(item, items) {
        const cJSON *text = json_get(item, "Sequence");
        bool second = is_pair && strcmp(json_string(text, "id", ""), "B") == 0;
        uses[second] += text != NULL;
        if (text ? !add_item(frame, second ? SECOND_TEXT : FIRST_TEXT, text, error)
                 : !add_special_token(frame, json_get(item, "SpecialToken"), json_get(part, "special_tokens"), error))
            return false;
    }
    return (uses[0] == 1 && uses[1] == is_pair) ||
           fail(error, ERROR_BAD_MODEL, "TemplateProcessing must use the text once");
}

bool framing_read(Framing *framing, const cJSON *part, Error *error) {
    const char *type = json_string(part, "type", "");
    if (framing->single.count > 1)
        return fail(error, ERROR_BAD_MODEL, "a second %s is not implemented", type);
    if (strcmp(type, "TemplateProcessing") == 0) {
        if (!read_frame(&framing->pair, part, true, &(Error){0}))
            framing->pair.count = 0;
        return read_frame(&framing->single, part, false, error);
    }
    int32_t cls, sep;
    if (!read_id(cJSON_GetArrayItem(json_get(part, "cls"), 1), &cls) ||
        !read_id(cJSON_GetArrayItem(json_get(part, "sep"), 1), &sep))
        return fail(error, ERROR_BAD_MODEL, "%s needs cls and sep, each a token and its id", type);
    framing->single = (TokenFrame){{cls, FIRST_TEXT, sep}, {0}, 3};
    framing->pair = strcmp(type, "BertProcessing") == 0
                        ? (TokenFrame){{cls, FIRST_TEXT, sep, SECOND_TEXT, sep}, {0, 0, 0, 1, 1}, 5}
                        : (TokenFrame){{cls, FIRST_TEXT, sep, sep, SECOND_TEXT, sep}, {0}, 6};
    return true;
}
