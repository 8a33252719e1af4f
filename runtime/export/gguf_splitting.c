#include "runtime/export/gguf_splitting.h"

#include "runtime/text/tokenizer/internal.h"

#define SPACE_MARK "▁"

#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define SPACES "|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define WORDS CONTRACTION "|" LEAD "\\p{L}+"
#define SIGNS "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*" SPACES
#define SIGNS_AND_SLASHES "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*" SPACES
#define BYTE_LEVEL "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define EACH_DIGIT "\\p{N}"

// Each pattern cuts the pieces of the one before, and ends with a line break here.
static const struct {
    const char *patterns;
    bool ignores_merges; // a word that is a token stays whole
    const char *name;
} SPLITS[] = {
    {BYTE_LEVEL "\n", false, "gpt-2"},
    {EACH_DIGIT "\n" BYTE_LEVEL "\n", false, "smollm"},
    {WORDS "|\\p{N}{1,3}" SIGNS "\n", true, "llama-bpe"},
    {WORDS "|\\p{N}{1,3}" SIGNS "\n", false, "dbrx"},
    {WORDS "|\\p{N}" SIGNS "\n", false, "qwen2"},
    {CONTRACTION "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*" SPACES "\n", false, "qwen35"},
    {LEAD UPPER "*" LOWER "+|" LEAD UPPER "+" LOWER "*|\\p{N}" SIGNS_AND_SLASHES "\n", true, "tekken"},
    {LEAD UPPER "*" LOWER "+" CONTRACTION "?|" LEAD UPPER "+" LOWER "*" CONTRACTION "?|\\p{N}{1,3}" SIGNS_AND_SLASHES
                "\n",
     false, "gpt-4o"},
};

static bool is(const char *text, const char *other) {
    return strcmp(text, other) == 0;
}

bool gguf_has_space_mark(TokenText text) {
    return memmem(text.bytes, text.length, SPACE_MARK, strlen(SPACE_MARK));
}

// Appends a pre-tokenizer's patterns, or the type of one that is more than a pattern. All in SPLITS leave no gaps that
// a split could drop, but for that of digits.
static void list_patterns(const cJSON *part, Buffer *patterns) {
    const char *type = json_string(part, "type", ""), *behavior = json_string(part, "behavior", "");
    const char *pattern = json_string(json_get(part, "pattern"), "Regex", NULL);
    const cJSON *inner, *sequence = json_get(part, "pretokenizers");
    cJSON_ArrayForEach(inner, sequence) {
        list_patterns(inner, patterns);
    }
    bool drops_gaps = is(behavior, "Removed") && json_bool(part, "invert", false);
    if (is(type, "ByteLevel"))
        buffer_append_text(patterns, json_bool(part, "use_regex", true) ? BYTE_LEVEL "\n" : "");
    else if (is(type, "Digits") && json_bool(part, "individual_digits", false))
        buffer_append_text(patterns, EACH_DIGIT "\n");
    else if (pattern && (is(behavior, "Isolated") || (drops_gaps && !is(pattern, EACH_DIGIT))))
        buffer_printf(patterns, "%s\n", pattern);
    else if (!sequence)
        buffer_printf(patterns, "%s %s\n", type, behavior);
}

static bool choose_for_bytes(const GgufSubject *subject, GgufSplitting *splitting, Error *error) {
    const Tokenizer *tokenizer = subject->tokenizer;
    const TextPipeline *pipeline = &tokenizer->pipeline;
    const Bpe *bpe = &tokenizer->model.bpe;
    for (const TextStep *step = pipeline->steps; step < pipeline->steps + pipeline->step_count; step++)
        if (step->kind == STEP_PREPEND || step->kind == STEP_REPLACE)
            return gguf_refuse(error, "llama.cpp lacks a byte-level tokenizer's add_prefix_space, Prepend and Replace");
    Buffer patterns = {0};
    list_patterns(json_get(tokenizer->document, "pre_tokenizer"), &patterns);
    // With no merges, any way of cutting the text gives its bytes.
    size_t found = bpe->merges.length || bpe->ignore_merges ? COUNT_OF(SPLITS) : 0;
    for (size_t i = 0; i < COUNT_OF(SPLITS); i++)
        if (is(SPLITS[i].patterns, buffer_text(&patterns)) &&
            (found == COUNT_OF(SPLITS) || SPLITS[i].ignores_merges == bpe->ignore_merges))
            found = i;
    if (found == COUNT_OF(SPLITS)) {
        for (char *at = patterns.data; at && (at = strchr(at, '\n'));)
            *at = ' ';
        if (patterns.failed)
            fail_memory(error);
        else
            gguf_refuse(error, "llama.cpp has no pre-tokenizer that splits text as this one: %.600s",
                        buffer_text(&patterns));
    }
    buffer_free(&patterns);
    if (found == COUNT_OF(SPLITS))
        return false;
    if (SPLITS[found].ignores_merges != bpe->ignore_merges)
        gguf_warn(subject,
                  "llama.cpp lacks this tokenizer's setting of ignore_merges, so some words may get other tokens");
    if (strstr(SPLITS[found].patterns, UPPER))
        gguf_warn(subject, "llama.cpp only approximates this tokenizer's split: words with combining marks, as in "
                           "Hindi or Thai, or with mixed case outside ASCII, get other tokens");
    *splitting = (GgufSplitting){.model = "gpt2", .pre = SPLITS[found].name};
    return true;
}

// A split at spaces has nothing left to match once they are replaced.
static bool splits_words(const Tokenizer *tokenizer) {
    const cJSON *part = json_get(tokenizer->document, "pre_tokenizer");
    return !is(json_string(json_get(part, "pattern"), "String", ""), " ");
}

static bool choose_for_pieces(const GgufSubject *subject, GgufSplitting *splitting, Error *error) {
    const Tokenizer *tokenizer = subject->tokenizer;
    const TextPipeline *pipeline = &tokenizer->pipeline;
    const TextStep *prefix = NULL;
    bool marks_spaces = false;
    for (const TextStep *step = pipeline->steps; step < pipeline->steps + pipeline->step_count; step++) {
        bool marks = (step->kind == STEP_REPLACE || step->kind == STEP_PREPEND) && is(step->new_text, SPACE_MARK);
        if (step->kind == STEP_PREPEND && marks && !prefix)
            prefix = step;
        else if (step->kind == STEP_REPLACE && marks && is(step->old_text, " "))
            marks_spaces = true;
        else if (step->kind == STEP_PREPEND || step->kind == STEP_REPLACE ||
                 (step->kind == STEP_SPLIT && (!marks_spaces || splits_words(tokenizer))))
            return gguf_refuse(error, "llama.cpp lacks a SentencePiece-style tokenizer's Split, Digits and Metaspace "
                                      "with split, and any Replace or Prepend but that of spaces");
    }
    bool has_bytes = !tokenizer->model.bpe.ignore_merges && marks_spaces;
    for (int byte = 0; byte < 256; byte++)
        has_bytes &= tokenizer->model.bpe.fallback_ids[byte] >= 0;
    if (!has_bytes)
        return gguf_refuse(
            error, "llama.cpp needs a BPE tokenizer that is byte-level, or else one that writes spaces as " SPACE_MARK
                   ", has byte_fallback, and lacks ignore_merges");
    // A conversation starts with a special token, and so has no such prefix anywhere.
    bool is_for_chats = prefix && prefix->only_first && json_get(tokenizer->config, "chat_template");
    if (prefix && prefix->unless_present)
        gguf_warn(subject, is_for_chats ? "model.gguf puts no space before a text, which is right for conversations; "
                                          "start a plain prompt with one"
                                        : "llama.cpp puts a space before a text and after each special token, also "
                                          "where this tokenizer does not");
    *splitting = (GgufSplitting){"llama", "default", .by_scores = true, .adds_space = prefix && !is_for_chats};
    return true;
}

// llama.cpp lets added tokens take the white space after them in a file of this name, all but these, which must exist.
static const char STRIPPING_NAME[] = "phi3";
static const char *const NEVER_STRIPPING[] = {"<unk>", "<s>", "<|endoftext|>"};

static bool strips_as_named(const Tokenizer *tokenizer) {
    size_t others = 0, count = tokenizer->added.length / sizeof(AddedToken);
    for (const AddedToken *token = added_tokens(tokenizer); token < added_tokens(tokenizer) + count; token++)
        others += !token->rstrip;
    for (size_t i = 0; i < COUNT_OF(NEVER_STRIPPING); i++) {
        const AddedToken *token = tokenizer_find_added(tokenizer, NEVER_STRIPPING[i]);
        if (!token || token->rstrip)
            return false;
    }
    return others == COUNT_OF(NEVER_STRIPPING) && tokenizer_find_added(tokenizer, "</s>");
}

// By scores, marks for spaces are joined into any token that spells them, though it is an added one that no merge
// makes.
static bool meets_spaces_otherwise(const Tokenizer *tokenizer, const GgufSplitting *splitting,
                                   const AddedToken *token) {
    TokenText text = tokenizer_text(tokenizer, token->id);
    bool is_marked = splitting->by_scores && token->id >= tokenizer->model.vocabulary.size && gguf_has_space_mark(text);
    bool takes_prefix = splitting->adds_space && token->normalized && json_get(tokenizer->document, "normalizer");
    return token->lstrip || (token->rstrip && !splitting->model_name) || is_marked || takes_prefix;
}

static bool check_added_tokens(const GgufSubject *subject, GgufSplitting *splitting, Error *error) {
    const Tokenizer *tokenizer = subject->tokenizer;
    splitting->model_name = strips_as_named(tokenizer) ? STRIPPING_NAME : NULL;
    TokenText spaced = {0};
    for (size_t i = 0; i < tokenizer->added.length / sizeof(AddedToken); i++) {
        const AddedToken *token = &added_tokens(tokenizer)[i];
        TokenText text = tokenizer_text(tokenizer, token->id);
        if (token->single_word)
            return gguf_refuse(error, "llama.cpp lacks single_word, which the added token \"%.*s\" has",
                               (int)text.length, text.bytes);
        if (!spaced.bytes && meets_spaces_otherwise(tokenizer, splitting, token))
            spaced = text;
    }
    if (spaced.bytes)
        gguf_warn(subject, "llama.cpp gives other tokens for white space beside some added tokens, such as \"%.*s\"",
                  (int)spaced.length, spaced.bytes);
    return true;
}

// NFC is let pass: llama.cpp normalizes for no model, and most text is in that form already.
bool gguf_splitting_choose(const GgufSubject *subject, GgufSplitting *splitting, Error *error) {
    const TextPipeline *pipeline = &subject->tokenizer->pipeline;
    bool is_bpe = subject->tokenizer->model.kind == WORD_MODEL_BPE;
    for (const TextStep *step = pipeline->steps; step < pipeline->steps + pipeline->step_count; step++)
        is_bpe &= step->kind != STEP_CHARACTERS && step->kind != STEP_NFD && step->kind != STEP_BERT_WORDS;
    if (!is_bpe)
        return gguf_refuse(error, "a tokenizer with WordPiece, BertNormalizer or BertPreTokenizer is not implemented");
    return (pipeline->byte_level ? choose_for_bytes : choose_for_pieces)(subject, splitting, error) &&
           check_added_tokens(subject, splitting, error);
}
