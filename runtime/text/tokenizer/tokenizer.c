// Looking tokens up. build.c builds a tokenizer, and special.c adds to it.
#include "runtime/text/tokenizer/tokenizer.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/text/tokenizer/internal.h"

void tokenizer_free(Tokenizer *tokenizer) {
    if (!tokenizer)
        return;
    added_finder_free(&tokenizer->raw_finder);
    added_finder_free(&tokenizer->normalized_finder);
    vocabulary_free(&tokenizer->added_texts);
    vocabulary_free(&tokenizer->beyond_model);
    buffer_free(&tokenizer->added);
    pipeline_free(&tokenizer->pipeline);
    bpe_free(&tokenizer->model.bpe);
    vocabulary_free(&tokenizer->model.vocabulary);
    cJSON_Delete(tokenizer->config);
    cJSON_Delete(tokenizer->document);
    free(tokenizer);
}

int tokenizer_size(const Tokenizer *tokenizer) {
    return tokenizer->beyond_model.size ? tokenizer->beyond_model.size : tokenizer->model.vocabulary.size;
}

TokenText tokenizer_text(const Tokenizer *tokenizer, int32_t id) {
    const Vocabulary *model = &tokenizer->model.vocabulary;
    return vocabulary_text(id < model->size ? model : &tokenizer->beyond_model, id);
}

const AddedToken *tokenizer_find_added(const Tokenizer *tokenizer, const char *text) {
    int32_t index = vocabulary_find(&tokenizer->added_texts, text, strlen(text));
    return index < 0 ? NULL : &added_tokens(tokenizer)[index];
}

int32_t tokenizer_find(const Tokenizer *tokenizer, const char *text) {
    const AddedToken *added = tokenizer_find_added(tokenizer, text);
    return added ? added->id : vocabulary_find(&tokenizer->model.vocabulary, text, strlen(text));
}

int32_t tokenizer_special_id(const Tokenizer *tokenizer, const char *role) {
    const char *text = json_string(tokenizer->config, role, "");
    return *text ? tokenizer_find(tokenizer, text) : -1;
}

static void hash_text(Hasher *hasher, const char *text) {
    hasher_add(hasher, text ? text : "", text ? strlen(text) + 1 : 1);
}

// Unlike printing, this needs no memory and so cannot fail.
static void hash_value(Hasher *hasher, const cJSON *value) {
    double shape[] = {value->type & 0xff, cJSON_GetArraySize(value), cJSON_IsNumber(value) ? value->valuedouble : 0};
    hasher_add(hasher, shape, sizeof shape);
    hash_text(hasher, value->string);
    hash_text(hasher, value->valuestring);
    for (const cJSON *child = value->child; child; child = child->next)
        hash_value(hasher, child);
}

Digest tokenizer_digest(const Tokenizer *tokenizer) {
    Hasher hasher;
    hasher_start(&hasher);
    hash_text(&hasher, "tokenizer 1"); // raise this with any change to the code that changes ids
    hash_value(&hasher, tokenizer->document);
    int32_t ids[] = {tokenizer_special_id(tokenizer, "bos_token"), tokenizer_special_id(tokenizer, "eos_token")};
    hasher_add(&hasher, ids, sizeof ids);
    bool settings[] = {tokenizer->truncates_left, tokenizer->gives_token_types};
    hasher_add(&hasher, settings, sizeof settings);
    return hasher_digest(&hasher);
}
