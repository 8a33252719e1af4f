// Shows the first example as the model will see it, since wrong masks and templates are otherwise silent.
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/utf8.h"
#include "runtime/data/token_writer.h"
#include "runtime/programs/prepare/preparation.h"

enum { MAX_TOKENS = 4096, EXCERPT_BYTES = 48 };

static void decode(const Tokenizer *tokenizer, const int32_t *ids, int count, Buffer *text) {
    buffer_clear(text);
    if (tokenizer)
        tokenizer_decode(tokenizer, ids, (size_t)count, text);
    else
        for (int i = 0; i < count; i++)
            buffer_printf(text, "%s%d", i ? " " : "", ids[i]);
}

// The length without the first bytes of a character that later tokens complete.
static size_t whole_characters(const Buffer *text, size_t from) {
    size_t start = text->length;
    while (start > from && text->length - start < 3 && (text->data[start - 1] & 0xc0) == 0x80)
        start--;
    if (start == from || (text->data[--start] & 0xc0) != 0xc0)
        return text->length;
    return utf8_valid_prefix(text->data + start, text->length - start) ? text->length : start;
}

static bool add_segment(cJSON *segments, Buffer *piece, int tokens, bool trained) {
    if (piece->failed)
        return false;
    for (size_t i = 0; i < piece->length; i++)
        if (!piece->data[i])
            piece->data[i] = '?';
    utf8_repair(piece->data, piece->length);
    cJSON *segment = cJSON_CreateObject();
    return cJSON_AddItemToArray(segments, segment) && cJSON_AddStringToObject(segment, "text", buffer_text(piece)) &&
           cJSON_AddNumberToObject(segment, "tokens", tokens) && cJSON_AddBoolToObject(segment, "trained", trained);
}

// A token's text can depend on what precedes it, so each segment is the end of a decoded prefix.
static bool add_segments(cJSON *segments, const Tokenizer *tokenizer, const int32_t *ids, const int32_t *labels,
                         int count) {
    Buffer text = {0}, piece = {0};
    bool added = segments;
    size_t shown = 0;
    for (int begin = 0, end; added && begin < count; begin = end) {
        bool trained = labels[begin] != LABEL_IGNORED;
        for (end = begin + 1; end < count && (labels[end] != LABEL_IGNORED) == trained;)
            end++;
        decode(tokenizer, ids, end, &text);
        shown = shown < text.length ? shown : text.length;
        size_t ready = end < count ? whole_characters(&text, shown) : text.length;
        buffer_clear(&piece);
        buffer_append(&piece, buffer_text(&text) + shown, ready - shown);
        shown = ready;
        added = !text.failed && add_segment(segments, &piece, end - begin, trained);
    }
    buffer_free(&text);
    buffer_free(&piece);
    return added;
}

static bool describe(cJSON *example, const TokenFile *tokens, bool rejected, const Tokenizer *tokenizer, int32_t *ids) {
    int length = token_file_length(tokens, 0), second = token_file_second(tokens, 0);
    bool has_class = token_file_class(tokens, 0) != NO_CLASS;
    int32_t *labels = ids + length;
    token_file_read(tokens, 0, ids, labels);
    for (int i = 0; i < (has_class ? length : 1); i++) // nothing predicts the first token
        labels[i] = LABEL_IGNORED;
    int begin = rejected ? second : 0, count = (second && !rejected && !has_class ? second : length) - begin;
    return cJSON_AddNumberToObject(example, "tokens", count) &&
           cJSON_AddNumberToObject(example, "targets", has_class ? 1 : count_targets(labels + begin, count)) &&
           add_segments(cJSON_AddArrayToObject(example, "segments"), tokenizer, ids + begin, labels + begin,
                        (int)min_i64(count, MAX_TOKENS));
}

cJSON *preview_example(const TokenFile *tokens, bool rejected, const Tokenizer *tokenizer) {
    int32_t *ids = malloc(2 * (size_t)token_file_length(tokens, 0) * sizeof *ids);
    cJSON *example = cJSON_CreateObject();
    bool made = ids && describe(example, tokens, rejected, tokenizer, ids);
    free(ids);
    if (made)
        return example;
    cJSON_Delete(example);
    return NULL;
}

// On one line, with each run of white space as one space.
static void append_flat(const char *text, size_t length, Buffer *line) {
    for (size_t i = 0; i < length; i++)
        if (!isspace((unsigned char)text[i]))
            buffer_append(line, &text[i], 1);
        else if (i == 0 || !isspace((unsigned char)text[i - 1]))
            buffer_append_text(line, " ");
}

// The end matters most: it shows how an answer is asked for, and whether EOS is there.
static void append_excerpt(const cJSON *segment, bool keeps_start, Buffer *line) {
    const char *text = json_string(segment, "text", "");
    size_t length = strlen(text), tail = 0;
    if (length > EXCERPT_BYTES) {
        size_t head = keeps_start ? EXCERPT_BYTES / 2 : 0;
        for (tail = length - (EXCERPT_BYTES - head); (text[tail] & 0xc0) == 0x80;)
            tail++;
        append_flat(text, utf8_valid_prefix(text, head), line);
        buffer_append_text(line, "…");
    }
    append_flat(text + tail, length - tail, line);
}

void preview_summarize(const cJSON *example, Buffer *line) {
    const cJSON *segments = json_get(example, "segments"), *segment, *answer = NULL;
    cJSON_ArrayForEach(segment, segments) {
        if (json_bool(segment, "trained", false))
            answer = segment;
    }
    if (answer != cJSON_GetArrayItem(segments, 0))
        append_excerpt(answer ? answer->prev : segments->child, !answer, line);
    if (!answer)
        return;
    buffer_append_text(line, "«");
    append_excerpt(answer, true, line);
    buffer_append_text(line, "»");
}
