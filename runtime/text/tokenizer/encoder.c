// Runs text through the pipeline's steps, depth first, so that no list of pieces is ever held.
#include "runtime/text/tokenizer/encoder.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/pulse.h"
#include "runtime/text/tokenizer/bert_characters.h"
#include "runtime/text/tokenizer/internal.h"
#include "runtime/text/unicode.h"

enum { CACHE_ENTRIES = 1 << 14, CACHED_BYTES = 25, CACHED_TOKENS = 9, PIECES_PER_PULSE = 1 << 16 };
// The scratch memory of a longer text is given back, so that one huge row does not stay with every thread.
enum { KEPT_SCRATCH_TEXT_BYTES = 1 << 16 };

// The tokens of a short word, in one cache line. A newer word with the same hash takes its place.
typedef struct {
    char text[CACHED_BYTES];
    uint8_t length, count;
    bool whole;                     // ignore_merges applied, as it does not to the pieces of a longer word
    uint32_t tokens[CACHED_TOKENS]; // id << 8 | end
} CacheEntry;
_Static_assert(sizeof(CacheEntry) == 64 && VOCABULARY_LIMIT <= 1 << 24, "a cache entry must fill one line");

struct Encoder {
    const Tokenizer *tokenizer;
    CacheEntry *cache;
    Rewrite rewrites[MAX_STEPS]; // each step's own, since later steps run while its output is in use
    Matcher matcher;
    BpeScratch scratch;
    size_t pieces;

    // Of the call in progress.
    Tokens *tokens;
    bool with_ends;
    Error *error;
};

bool tokens_reserve(Tokens *tokens, size_t extra, bool with_ends, Error *error) {
    if (tokens->count + extra <= tokens->capacity && (tokens->ends || !with_ends))
        return true;
    size_t capacity = tokens->count + extra > tokens->capacity ? 2 * tokens->count + extra + 64 : tokens->capacity;
    int32_t *ids = realloc(tokens->ids, capacity * sizeof *ids);
    if (!ids)
        return fail_memory(error);
    tokens->ids = ids;
    if (tokens->ends || with_ends) {
        uint32_t *ends = realloc(tokens->ends, capacity * sizeof *ends);
        if (!ends)
            return fail_memory(error);
        tokens->ends = ends;
    }
    tokens->capacity = capacity;
    return true;
}

static inline bool reserve_tokens(Encoder *encoder, size_t extra) {
    return tokens_reserve(encoder->tokens, extra, encoder->with_ends, encoder->error);
}

static bool add_token(Encoder *encoder, int32_t id, size_t end) {
    if (!reserve_tokens(encoder, 1))
        return false;
    Tokens *tokens = encoder->tokens;
    if (encoder->with_ends)
        tokens->ends[tokens->count] = (uint32_t)end;
    tokens->ids[tokens->count++] = id;
    return true;
}

// Like bpe_merge_word, for either model. With `whole`, which needs `ends`, BPE tries the vocabulary first.
static int64_t tokenize(Encoder *encoder, const char *text, size_t length, bool whole, int32_t *ids, uint32_t *ends) {
    const WordModel *model = &encoder->tokenizer->model;
    if (model->kind == WORD_MODEL_WORDPIECE)
        return wordpiece_cut_word(&model->wordpiece, &encoder->scratch.spelling, text, length, ids, ends);
    if (!whole || (ids[0] = bpe_find_word(&model->bpe, &encoder->scratch, text, length)) < 0)
        return bpe_merge_word(&model->bpe, &encoder->scratch, text, length, ids, ends);
    ends[0] = (uint32_t)length;
    return 1;
}

static int64_t tokenize_through_cache(Encoder *encoder, const char *text, size_t length, bool whole, int32_t *ids,
                                      uint32_t *ends) {
    CacheEntry *entry = &encoder->cache[XXH3_64bits(text, length) % CACHE_ENTRIES];
    if (entry->length == length && entry->whole == whole && memcmp(entry->text, text, length) == 0) {
        for (size_t i = 0; i < entry->count; i++) {
            ids[i] = (int32_t)(entry->tokens[i] >> 8);
            ends[i] = entry->tokens[i] & 0xff;
        }
        return entry->count;
    }
    int64_t count = tokenize(encoder, text, length, whole, ids, ends);
    if (count >= 0 && count <= CACHED_TOKENS && !encoder->scratch.spelling.failed) {
        *entry = (CacheEntry){.length = (uint8_t)length, .count = (uint8_t)count, .whole = whole};
        memcpy(entry->text, text, length);
        for (int64_t i = 0; i < count; i++)
            entry->tokens[i] = (uint32_t)ids[i] << 8 | ends[i];
    }
    return count;
}

static bool encode_piece(Encoder *encoder, const TextSpan *word, size_t from, size_t to, bool whole) {
    size_t length = to - from;
    if (length > UINT32_MAX)
        return fail(encoder->error, ERROR_BAD_DATASET, "a word of %zu bytes is too long to tokenize", length);
    if (!reserve_tokens(encoder, length))
        return false;
    Tokens *tokens = encoder->tokens;
    int32_t *ids = tokens->ids + tokens->count;
    uint32_t *ends = encoder->with_ends ? tokens->ends + tokens->count : NULL, unwanted_ends[CACHED_BYTES];
    int64_t count = length <= CACHED_BYTES ? tokenize_through_cache(encoder, word->text + from, length, whole, ids,
                                                                    ends ? ends : unwanted_ends)
                                           : tokenize(encoder, word->text + from, length, false, ids, ends);
    if (count < 0 || encoder->scratch.spelling.failed)
        return fail_memory(encoder->error);
    for (int64_t i = 0; ends && i < count; i++)
        ends[i] = (uint32_t)span_source(word, from + ends[i]);
    tokens->count += (size_t)count;
    if (++encoder->pieces % PIECES_PER_PULSE == 0)
        pulse_advance();
    return true;
}

static bool encode_word(Encoder *encoder, const TextSpan *word) {
    const Bpe *bpe = &encoder->tokenizer->model.bpe;
    if (word->length <= CACHED_BYTES || encoder->tokenizer->model.kind != WORD_MODEL_BPE)
        return encode_piece(encoder, word, 0, word->length, bpe->ignore_merges);
    int32_t whole = bpe->ignore_merges ? bpe_find_word(bpe, &encoder->scratch, word->text, word->length) : -1;
    if (encoder->scratch.spelling.failed)
        return fail_memory(encoder->error);
    if (whole >= 0)
        return add_token(encoder, whole, span_source(word, word->length));

    const unsigned char *bytes = (const unsigned char *)word->text;
    size_t from = 0;
    for (size_t at = 1; bpe->merges.length && at < word->length; at++) {
        if (bpe->joinable[bytes[at - 1]][bytes[at]])
            continue;
        if (!encode_piece(encoder, word, from, at, false))
            return false;
        from = at;
    }
    return encode_piece(encoder, word, from, word->length, false);
}

static bool run_step(Encoder *encoder, size_t index, TextSpan *span);

// Hands a part of the span to the step after `index`.
static inline bool pass_on(Encoder *encoder, size_t index, const TextSpan *span, size_t from, size_t to) {
    if (from == to)
        return true;
    TextSpan part = span_slice(span, from, to);
    return index + 1 == encoder->tokenizer->pipeline.step_count ? encode_word(encoder, &part)
                                                                : run_step(encoder, index + 1, &part);
}

static bool cut_out_tokens(Encoder *encoder, size_t index, const TextSpan *span, const AddedFinder *finder) {
    size_t done = 0;
    for (AddedMatch match; added_finder_next(finder, span->text, span->length, done, &match); done = match.end)
        if (!pass_on(encoder, index, span, done, match.start) ||
            !add_token(encoder, match.id, span_source(span, match.end)))
            return false;
    return pass_on(encoder, index, span, done, span->length);
}

static bool split(Encoder *encoder, size_t index, const TextSpan *span) {
    const TextStep *step = &encoder->tokenizer->pipeline.steps[index];
    const char *subject = unicode_with_stand_ins(span->text, span->length, &encoder->rewrites[index].text);
    if (!subject)
        return fail_memory(encoder->error);
    for (size_t done = 0, match[2]; done < span->length; done = match[1]) {
        if (!pattern_find(&step->pattern, &encoder->matcher, subject, span->length, done, match, encoder->error))
            return false;
        size_t cut = step->match_ends_gap ? done : match[0];
        if ((!step->drop_gaps && !pass_on(encoder, index, span, done, cut)) ||
            (!step->drop_matches && !pass_on(encoder, index, span, cut, match[1])))
            return false;
    }
    return true;
}

// White space parts words and is dropped. Each punctuation mark is a word.
static bool split_bert_words(Encoder *encoder, size_t index, const TextSpan *span) {
    size_t done = 0;
    for (size_t at = 0; at < span->length;) {
        size_t from = at;
        int32_t character = unicode_next(span->text, &at);
        bool is_word = bert_is_punctuation(character);
        if (!is_word && !unicode_is_space(character))
            continue;
        if (!pass_on(encoder, index, span, done, from) || (is_word && !pass_on(encoder, index, span, from, at)))
            return false;
        done = at;
    }
    return pass_on(encoder, index, span, done, span->length);
}

static bool run_step(Encoder *encoder, size_t index, TextSpan *span) {
    const Tokenizer *tokenizer = encoder->tokenizer;
    const TextStep *step = &tokenizer->pipeline.steps[index];
    switch (step->kind) {
    case STEP_ADDED_TOKENS:
        return cut_out_tokens(encoder, index, span, &tokenizer->raw_finder);
    case STEP_NORMALIZED_TOKENS:
        return cut_out_tokens(encoder, index, span, &tokenizer->normalized_finder);
    case STEP_SPLIT:
        return split(encoder, index, span);
    case STEP_BERT_WORDS:
        return split_bert_words(encoder, index, span);
    default:
        encoder->rewrites[index].track = encoder->with_ends;
        if (!step_rewrite(step, &encoder->rewrites[index], span))
            return fail_memory(encoder->error);
        return pass_on(encoder, index, span, 0, span->length);
    }
}

static bool has_ids(const Tokens *tokens, size_t at, const int32_t *wanted, size_t count) {
    return count == 0 || memcmp(tokens->ids + at, wanted, count * sizeof *wanted) == 0;
}

// Puts the post-processor's tokens around those from `start` on, on each side where the text did not spell them out.
static bool add_frame_tokens(Encoder *encoder, size_t start, size_t length) {
    const TokenFrame *frame = &encoder->tokenizer->pipeline.framing.single;
    Tokens *tokens = encoder->tokens;
    size_t count = tokens->count - start, before = 0;
    while (frame->ids[before] != FIRST_TEXT)
        before++;
    size_t after = frame->count - before - 1;
    const int32_t *closing = frame->ids + before + 1;
    bool has_after = count >= after && has_ids(tokens, tokens->count - after, closing, after);
    if (count < before || !has_ids(tokens, start, frame->ids, before)) {
        if (!reserve_tokens(encoder, before))
            return false;
        memmove(tokens->ids + start + before, tokens->ids + start, count * sizeof *tokens->ids);
        memcpy(tokens->ids + start, frame->ids, before * sizeof *tokens->ids);
        if (encoder->with_ends) {
            memmove(tokens->ends + start + before, tokens->ends + start, count * sizeof *tokens->ends);
            memset(tokens->ends + start, 0, before * sizeof *tokens->ends);
        }
        tokens->count += before;
    }
    for (size_t i = 0; !has_after && i < after; i++)
        if (!add_token(encoder, closing[i], length))
            return false;
    return true;
}

static void release_scratch(Encoder *encoder) {
    bpe_scratch_free(&encoder->scratch);
    for (size_t i = 0; i < MAX_STEPS; i++)
        rewrite_free(&encoder->rewrites[i]);
}

bool encoder_encode(Encoder *encoder, const char *text, size_t length, int flags, Tokens *tokens, Error *error) {
    if (length > UINT32_MAX)
        return fail(error, ERROR_BAD_DATASET, "a text of %zu bytes is too long to tokenize", length);
    encoder->tokens = tokens;
    encoder->with_ends = flags & ENCODE_ENDS;
    encoder->error = error;
    matcher_expect(&encoder->matcher, length);
    size_t start = tokens->count;
    bool ok = (length == 0 || run_step(encoder, 0, &(TextSpan){.text = text, .length = length, .first = true})) &&
              (!(flags & ENCODE_SPECIAL) || add_frame_tokens(encoder, start, length));
    if (!ok)
        tokens->count = start;
    if (!ok || length > KEPT_SCRATCH_TEXT_BYTES)
        release_scratch(encoder);
    return ok;
}

Encoder *encoder_create(const Tokenizer *tokenizer, Error *error) {
    Encoder *encoder = calloc(1, sizeof *encoder);
    if (!encoder) {
        fail_memory(error);
        return NULL;
    }
    encoder->tokenizer = tokenizer;
    encoder->cache = aligned_alloc(sizeof(CacheEntry), CACHE_ENTRIES * sizeof(CacheEntry));
    if (encoder->cache ? matcher_create(&encoder->matcher, error) : fail_memory(error)) {
        memset(encoder->cache, 0, CACHE_ENTRIES * sizeof(CacheEntry));
        return encoder;
    }
    encoder_free(encoder);
    return NULL;
}

const Tokenizer *encoder_tokenizer(const Encoder *encoder) {
    return encoder->tokenizer;
}

void encoder_free(Encoder *encoder) {
    if (!encoder)
        return;
    release_scratch(encoder);
    matcher_free(&encoder->matcher);
    free(encoder->cache);
    free(encoder);
}

void tokens_free(Tokens *tokens) {
    free(tokens->ids);
    free(tokens->ends);
    *tokens = (Tokens){0};
}
