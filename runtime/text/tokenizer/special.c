// Added and special tokens, by the rules of Transformers.
#include <stdlib.h>
#include <string.h>

#include "runtime/text/tokenizer/internal.h"
#include "runtime/text/tokenizer/tokenizer.h"

// In the order in which Transformers gives them ids.
static const char *const roles[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                    "pad_token", "cls_token", "mask_token"};
// Transformers 4 and 5 both read a list by the first name; only 5 does by the second.
#define EXTRAS "additional_special_tokens"
#define NEW_EXTRAS "extra_special_tokens"

static bool is_role(const char *name) {
    for (size_t i = 0; i < COUNT_OF(roles); i++)
        if (strcmp(name, roles[i]) == 0)
            return true;
    return false;
}

// A token is a string, or an object with "content" and flags. NULL for anything else.
static const char *content_of(const cJSON *token) {
    const char *content = token && cJSON_IsString(token) ? token->valuestring : json_string(token, "content", "");
    return *content ? content : NULL;
}

// Adds a token, or gives it new flags. Like the library, this numbers tokens in order, whatever ids the files claim.
static bool put_token(Tokenizer *tokenizer, const cJSON *token, bool special, Error *error) {
    const char *content = content_of(token);
    if (!content)
        return true;
    special = special || json_bool(token, "special", false);
    AddedToken added = {.id = tokenizer_find(tokenizer, content),
                        .single_word = json_bool(token, "single_word", false),
                        .lstrip = json_bool(token, "lstrip", false),
                        .rstrip = json_bool(token, "rstrip", false),
                        .normalized = json_bool(token, "normalized", !special),
                        .special = special};
    size_t length = strlen(content);
    int32_t index = vocabulary_find(&tokenizer->added_texts, content, length);
    if (index >= 0) {
        added_tokens(tokenizer)[index] = added;
        return true;
    }
    if (added.id < 0) {
        // The library would start at the number of tokens, and so can give one id to two.
        const Vocabulary *model = &tokenizer->model.vocabulary;
        if (model->token_count < (size_t)model->size)
            return fail(error, ERROR_BAD_MODEL,
                        "the token \"%.100s\" cannot be added, because model.vocab skips some ids; put it there",
                        content);
        added.id = tokenizer_size(tokenizer);
        if (!vocabulary_add(&tokenizer->beyond_model, content, length, added.id, error))
            return false;
    }
    buffer_append(&tokenizer->added, &added, sizeof added);
    if (tokenizer->added.failed)
        return fail_memory(error);
    return vocabulary_add(&tokenizer->added_texts, content, length, tokenizer->added_texts.size, error);
}

static bool put_if_new(Tokenizer *tokenizer, const cJSON *token, Error *error) {
    const char *content = content_of(token);
    return !content || tokenizer_find_added(tokenizer, content) || put_token(tokenizer, token, true, error);
}

static bool index_token(Tokenizer *tokenizer, TokenText text, AddedToken token, Rewrite *rewrites) {
    TextSpan span = {.text = text.bytes, .length = text.length, .first = true};
    if (!token.normalized)
        return added_finder_put(&tokenizer->raw_finder, span.text, span.length, token);
    for (size_t i = 1; tokenizer->pipeline.steps[i].kind != STEP_NORMALIZED_TOKENS; i++)
        if (!step_rewrite(&tokenizer->pipeline.steps[i], &rewrites[i], &span))
            return false;
    return added_finder_put(&tokenizer->normalized_finder, span.text, span.length, token);
}

static bool list_token(cJSON *list, TokenText text, AddedToken token) {
    cJSON *entry = cJSON_CreateObject();
    char *content = strndup(text.bytes, text.length);
    bool ok = cJSON_AddItemToArray(list, entry) && content && cJSON_AddNumberToObject(entry, "id", token.id) &&
              cJSON_AddStringToObject(entry, "content", content) &&
              cJSON_AddBoolToObject(entry, "single_word", token.single_word) &&
              cJSON_AddBoolToObject(entry, "lstrip", token.lstrip) &&
              cJSON_AddBoolToObject(entry, "rstrip", token.rstrip) &&
              cJSON_AddBoolToObject(entry, "normalized", token.normalized) &&
              cJSON_AddBoolToObject(entry, "special", token.special);
    free(content);
    return ok;
}

// Brings the finders and the document's list up to date.
static bool publish_tokens(Tokenizer *tokenizer, Error *error) {
    added_finder_free(&tokenizer->raw_finder);
    added_finder_free(&tokenizer->normalized_finder);
    Rewrite rewrites[MAX_STEPS] = {0};
    cJSON *list = cJSON_CreateArray();
    bool ok = json_set(tokenizer->document, "added_tokens", list);
    for (int32_t i = 0; ok && i < tokenizer->added_texts.size; i++) {
        TokenText text = vocabulary_text(&tokenizer->added_texts, i);
        AddedToken token = added_tokens(tokenizer)[i];
        ok = index_token(tokenizer, text, token, rewrites) && list_token(list, text, token);
    }
    for (size_t i = 0; i < MAX_STEPS; i++)
        rewrite_free(&rewrites[i]);
    return ok || fail_memory(error);
}

static bool set_role(Tokenizer *tokenizer, const char *role, const cJSON *token, Error *error) {
    return json_set(tokenizer->config, role, cJSON_CreateString(content_of(token))) || fail_memory(error);
}

static bool set_extras(Tokenizer *tokenizer, const cJSON *tokens, Error *error) {
    cJSON *list = cJSON_CreateArray();
    bool ok = list != NULL;
    for (const cJSON *token = tokens->child; ok && token; token = token->next)
        ok = !content_of(token) || cJSON_AddItemToArray(list, cJSON_CreateString(content_of(token)));
    if (!json_set(tokenizer->config, EXTRAS, list) || !ok)
        return fail_memory(error);
    // Anything by the second name hides the list from Transformers 5. Only named tokens are worth that: 4 needs them.
    const cJSON *other = json_get(tokenizer->config, NEW_EXTRAS);
    if (!other || !cJSON_IsObject(other) || !other->child)
        cJSON_DeleteItemFromObjectCaseSensitive(tokenizer->config, NEW_EXTRAS);
    return true;
}

static int compare_id_keys(const void *a, const void *b) {
    long left = strtol((*(const cJSON *const *)a)->string, NULL, 10);
    long right = strtol((*(const cJSON *const *)b)->string, NULL, 10);
    return (left > right) - (left < right);
}

// The config's own list of added tokens, an object with ids for keys, can be ahead of tokenizer.json.
static bool read_config_tokens(Tokenizer *tokenizer, const cJSON *tokens, Error *error) {
    if (!tokens || !cJSON_IsObject(tokens) || !tokens->child)
        return true;
    size_t count = 0;
    const cJSON **sorted = malloc((size_t)cJSON_GetArraySize(tokens) * sizeof(const cJSON *));
    if (!sorted)
        return fail_memory(error);
    for (const cJSON *token = tokens->child; token; token = token->next)
        sorted[count++] = token;
    qsort(sorted, count, sizeof(const cJSON *), compare_id_keys);
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = put_token(tokenizer, sorted[i], false, error);
    free(sorted);
    return ok;
}

static bool put_each_if_new(Tokenizer *tokenizer, const cJSON *tokens, Error *error) {
    for (const cJSON *token = tokens ? tokens->child : NULL; token; token = token->next)
        if (!put_if_new(tokenizer, token, error))
            return false;
    return true;
}

static bool read_roles(Tokenizer *tokenizer, Error *error) {
    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        const cJSON *token = json_get(tokenizer->config, roles[i]);
        if (content_of(token) && !(put_if_new(tokenizer, token, error) && set_role(tokenizer, roles[i], token, error)))
            return false;
    }
    return true;
}

// A model's own roles, such as image_token, stand beside the usual ones, or in an object that prevails.
static bool read_own_roles(Tokenizer *tokenizer, Error *error) {
    const cJSON *extras = json_get(tokenizer->config, NEW_EXTRAS), *token;
    const cJSON *named = cJSON_IsObject(extras) ? extras : NULL;
    cJSON_ArrayForEach(token, named) {
        if (names_token(token->string) && !is_role(token->string) && content_of(token) &&
            !set_role(tokenizer, token->string, token, error))
            return false;
    }
    cJSON_ArrayForEach(token, tokenizer->config) {
        if (names_token(token->string) && !put_if_new(tokenizer, token, error))
            return false;
    }
    return put_each_if_new(tokenizer, named, error);
}

static bool read_extras(Tokenizer *tokenizer, Error *error) {
    const cJSON *extras = json_get(tokenizer->config, NEW_EXTRAS);
    if (!cJSON_IsArray(extras))
        extras = json_get(tokenizer->config, EXTRAS);
    if (!extras || !cJSON_IsArray(extras))
        return true;
    return put_each_if_new(tokenizer, extras, error) && set_extras(tokenizer, extras, error);
}

bool tokenizer_read_added_tokens(Tokenizer *tokenizer, Error *error) {
    const cJSON *listed = json_get(tokenizer->document, "added_tokens"), *token;
    cJSON_ArrayForEach(token, listed) {
        if (!put_token(tokenizer, token, false, error))
            return false;
    }
    return read_config_tokens(tokenizer, json_get(tokenizer->config, "added_tokens_decoder"), error) &&
           read_roles(tokenizer, error) && read_own_roles(tokenizer, error) && read_extras(tokenizer, error) &&
           publish_tokens(tokenizer, error);
}

static bool check_request(const cJSON *member, Error *error) {
    const char *key = member->string;
    if (is_role(key))
        return content_of(member) || fail_field(error, ERROR_INVALID_SPEC, "special_tokens",
                                                "special_tokens.%s must be a string that is not empty", key);
    if (strcmp(key, EXTRAS) != 0 && strcmp(key, NEW_EXTRAS) != 0)
        return fail_field(error, ERROR_INVALID_SPEC, "special_tokens",
                          "special_tokens.%s is unknown; use bos_token, eos_token, unk_token, sep_token, pad_token, "
                          "cls_token, mask_token or " EXTRAS,
                          key);
    bool valid = cJSON_IsArray(member);
    for (const cJSON *token = member->child; valid && token; token = token->next)
        valid = content_of(token) != NULL;
    return valid || fail_field(error, ERROR_INVALID_SPEC, "special_tokens",
                               "special_tokens.%s must be a list of strings that are not empty", key);
}

bool tokenizer_add_special_tokens(Tokenizer *tokenizer, const cJSON *special_tokens, Error *error) {
    if (!special_tokens)
        return true;
    if (!cJSON_IsObject(special_tokens))
        return fail_field(error, ERROR_INVALID_SPEC, "special_tokens", "special_tokens must be an object");
    for (const cJSON *member = special_tokens->child; member; member = member->next)
        if (!check_request(member, error))
            return false;
    for (const cJSON *member = special_tokens->child; member; member = member->next)
        if (is_role(member->string) &&
            !(put_token(tokenizer, member, true, error) && set_role(tokenizer, member->string, member, error)))
            return false;
    // The list comes after the named tokens, wherever it stands.
    const cJSON *extras = json_get(special_tokens, json_get(special_tokens, NEW_EXTRAS) ? NEW_EXTRAS : EXTRAS), *token;
    cJSON_ArrayForEach(token, extras) {
        if (!put_token(tokenizer, token, true, error))
            return false;
    }
    return (!extras || set_extras(tokenizer, extras, error)) && publish_tokens(tokenizer, error);
}

bool tokenizer_set_special_id(Tokenizer *tokenizer, const char *role, int32_t id, Error *error) {
    TokenText text = tokenizer_text(tokenizer, id);
    if (!text.bytes || text.length == 0 || memchr(text.bytes, '\0', text.length))
        return fail(error, ERROR_BAD_MODEL, "the id %d for %s is not one of the tokenizer's tokens", id, role);
    char *content = strndup(text.bytes, text.length);
    cJSON *token = content ? cJSON_CreateString(content) : NULL;
    free(content);
    if (!json_set(tokenizer->config, role, token))
        return fail_memory(error);
    return put_if_new(tokenizer, token, error) && publish_tokens(tokenizer, error);
}
