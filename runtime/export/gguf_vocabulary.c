#include "runtime/export/gguf_vocabulary.h"

#include <stdio.h>
#include <stdlib.h>

#include "runtime/export/gguf_splitting.h"
#include "runtime/text/tokenizer/internal.h"

typedef enum { TOKEN_NORMAL = 1, TOKEN_CONTROL = 3, TOKEN_USER_DEFINED, TOKEN_UNUSED, TOKEN_BYTE } GgufTokenType;

// There is one for each row of the embedding, and no two may be the same.
static void put_texts(GgufKeys *keys, const Tokenizer *tokenizer, int count) {
    gguf_put_array(keys, "tokens", KEY_STRING, (size_t)count, NULL);
    for (int32_t id = 0; id < count; id++) {
        TokenText text = tokenizer_text(tokenizer, id);
        char filler[32];
        for (int try = 0; !text.bytes; try++) {
            int length = snprintf(filler, sizeof filler, try ? "[PAD%d.%d]" : "[PAD%d]", id, try);
            if (tokenizer_find(tokenizer, filler) < 0)
                text = (TokenText){filler, (size_t)length};
        }
        gguf_append_string(&keys->bytes, text.bytes, text.length);
    }
}

// llama.cpp prints an added token as it is spelled, so one that merges also make, with marks for spaces, is normal.
static GgufTokenType added_type(const Tokenizer *tokenizer, const AddedToken *token, bool by_scores) {
    TokenText text = tokenizer_text(tokenizer, token->id);
    if (token->special)
        return TOKEN_CONTROL;
    bool is_marked = by_scores && token->id < tokenizer->model.vocabulary.size && gguf_has_space_mark(text);
    return is_marked ? TOKEN_NORMAL : TOKEN_USER_DEFINED;
}

static bool put_types(GgufKeys *keys, const Tokenizer *tokenizer, int count, bool by_scores, Error *error) {
    int32_t *types = calloc((size_t)count, sizeof *types);
    if (!types)
        return fail_memory(error);
    for (int32_t id = 0; id < count; id++)
        types[id] = tokenizer_text(tokenizer, id).bytes ? TOKEN_NORMAL : TOKEN_UNUSED;
    for (size_t i = 0; i < tokenizer->added.length / sizeof(AddedToken); i++) {
        const AddedToken *token = &added_tokens(tokenizer)[i];
        if (token->id < count)
            types[token->id] = (int32_t)added_type(tokenizer, token, by_scores);
    }
    for (int byte = 0; by_scores && byte < 256; byte++)
        if (tokenizer->model.bpe.fallback_ids[byte] < count)
            types[tokenizer->model.bpe.fallback_ids[byte]] = TOKEN_BYTE;
    gguf_put_array(keys, "token_type", KEY_I32, (size_t)count, types);
    free(types);
    return true;
}

static const Merge *merges_of(const Tokenizer *tokenizer, size_t *count) {
    *count = tokenizer->model.bpe.merges.length / sizeof(Merge);
    return (const void *)tokenizer->model.bpe.merges.data;
}

// The sooner a token is merged, the higher its score.
static bool put_scores(GgufKeys *keys, const Tokenizer *tokenizer, int count, Error *error) {
    size_t ranks;
    const Merge *merges = merges_of(tokenizer, &ranks);
    float *scores = calloc((size_t)count, sizeof *scores);
    if (!scores)
        return fail_memory(error);
    for (int32_t id = 0; id < count; id++)
        scores[id] = -(float)ranks;
    for (size_t rank = ranks; rank-- > 0;)
        if (merges[rank].merged < count)
            scores[merges[rank].merged] = -(float)rank;
    gguf_put_array(keys, "scores", KEY_F32, (size_t)count, scores);
    free(scores);
    return true;
}

static void put_merges(GgufKeys *keys, const Tokenizer *tokenizer) {
    size_t count;
    const Merge *merges = merges_of(tokenizer, &count);
    gguf_put_array(keys, "merges", KEY_STRING, count, NULL);
    for (size_t rank = 0; rank < count; rank++) {
        TokenText left = tokenizer_text(tokenizer, merges[rank].left),
                  right = tokenizer_text(tokenizer, merges[rank].right);
        uint64_t length = left.length + 1 + right.length;
        buffer_append(&keys->bytes, &length, sizeof length);
        buffer_append(&keys->bytes, left.bytes, left.length);
        buffer_append_text(&keys->bytes, " ");
        buffer_append(&keys->bytes, right.bytes, right.length);
    }
}

static void put_id(GgufKeys *keys, const GgufSubject *subject, const char *key, int32_t id) {
    if (id >= 0 && id < subject->config->vocabulary)
        gguf_put_count(keys, key, id);
}

// There are keys for two besides EOS. The last are those that this job's answers end with.
static void put_stops(GgufKeys *keys, const GgufSubject *subject, int32_t eos) {
    static const char *const KEYS[] = {"eot_token_id", "eom_token_id"};
    size_t used = 0;
    for (int i = cJSON_GetArraySize(subject->stop_ids); i-- > 0 && used < COUNT_OF(KEYS);) {
        int32_t id = cJSON_GetArrayItem(subject->stop_ids, i)->valueint;
        if (id != eos)
            put_id(keys, subject, KEYS[used++], id);
    }
}

// llama.cpp would put it before conversations too, which have it only if their template writes it.
static bool wants_bos(const GgufSubject *subject, int32_t bos) {
    const char *template = json_string(subject->tokenizer->config, "chat_template", NULL);
    TokenText text = tokenizer_text(subject->tokenizer, bos);
    if (!template || strstr(template, "bos_token") || memmem(template, strlen(template), text.bytes, text.length))
        return true;
    gguf_warn(
        subject,
        "model.gguf puts no BOS token before a text, as the chat template has none; start a plain prompt with %.*s",
        (int)text.length, text.bytes);
    return false;
}

// Where BOS or EOS is left out, llama.cpp takes an ordinary token for it.
static bool put_special_ids(GgufKeys *keys, const GgufSubject *subject, Error *error) {
    const Tokenizer *tokenizer = subject->tokenizer;
    const TokenFrame *frame = &tokenizer->pipeline.framing.single;
    int32_t eos = tokenizer_special_id(tokenizer, "eos_token"), bos = tokenizer_special_id(tokenizer, "bos_token");
    if (eos < 0 || eos >= subject->config->vocabulary)
        return gguf_refuse(error, "the tokenizer has no EOS token; name one as special_tokens.eos_token");
    bool adds_bos = frame->ids[0] >= 0, adds_eos = frame->ids[frame->count - 1] == eos;
    if (frame->count != 1U + adds_bos + adds_eos)
        return gguf_refuse(error, "llama.cpp can put only one token before a text, and only EOS after it, and the "
                                  "tokenizer's post_processor adds others");
    put_id(keys, subject, "bos_token_id", adds_bos ? frame->ids[0] : (bos >= 0 ? bos : eos));
    put_id(keys, subject, "eos_token_id", eos);
    put_id(keys, subject, "unknown_token_id", tokenizer_special_id(tokenizer, "unk_token"));
    put_id(keys, subject, "padding_token_id", tokenizer_special_id(tokenizer, "pad_token"));
    put_stops(keys, subject, eos);
    gguf_put_flag(keys, "add_bos_token", adds_bos && wants_bos(subject, frame->ids[0]));
    gguf_put_flag(keys, "add_eos_token", adds_eos);
    return true;
}

// A tokenizer has one, or a list of named ones.
static void put_templates(GgufKeys *keys, const cJSON *templates) {
    static const struct {
        const char *name, *key;
    } NAMED[] = {{"default", "chat_template"}, {"tool_use", "chat_template.tool_use"}};
    keys->scope = "tokenizer";
    if (cJSON_IsString(templates))
        gguf_put_text(keys, NAMED[0].key, templates->valuestring);
    for (size_t i = 0; i < COUNT_OF(NAMED); i++) {
        const cJSON *entry = templates ? templates->child : NULL;
        while (entry && strcmp(json_string(entry, "name", ""), NAMED[i].name) != 0)
            entry = entry->next;
        if (entry)
            gguf_put_text(keys, NAMED[i].key, json_string(entry, "template", ""));
    }
}

bool gguf_put_vocabulary(GgufKeys *keys, const GgufSubject *subject, Error *error) {
    const Tokenizer *tokenizer = subject->tokenizer;
    int count = subject->config->vocabulary;
    GgufSplitting splitting;
    if (!gguf_splitting_choose(subject, &splitting, error))
        return false;
    keys->scope = "general";
    if (splitting.model_name)
        gguf_put_text(keys, "name", splitting.model_name);
    keys->scope = "tokenizer.ggml";
    gguf_put_text(keys, "model", splitting.model);
    gguf_put_text(keys, "pre", splitting.pre);
    gguf_put_flag(keys, "add_space_prefix", splitting.adds_space);
    put_texts(keys, tokenizer, count);
    put_merges(keys, tokenizer); // Ollama may go by them even where llama.cpp goes by scores
    if ((splitting.by_scores && !put_scores(keys, tokenizer, count, error)) ||
        !put_types(keys, tokenizer, count, splitting.by_scores, error) || !put_special_ids(keys, subject, error))
        return false;
    put_templates(keys, json_get(tokenizer->config, "chat_template"));
    return true;
}
