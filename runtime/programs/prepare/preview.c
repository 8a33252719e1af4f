// Shows the first example as the model will see it, since wrong masks and templates are otherwise silent.
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/utf8.h"
#include "runtime/data/token_writer.h"
#include "runtime/programs/prepare/preparation.h"

enum { MAX_TOKENS = 4096, SUMMARY_SEGMENT_BYTES = 160, SUMMARY_BYTES = 900 };

static void decode(const Tokenizer *tokenizer, const int32_t *ids, int count, Buffer *text) {
    buffer_clear(text);
    if (tokenizer)
        tokenizer_decode(tokenizer, ids, (size_t)count, text);
    else
        for (int i = 0; i < count; i++)
            buffer_printf(text, "%s%d", i ? " " : "", ids[i]);
}

static void summarize(const char *text, size_t length, bool trained, Buffer *summary) {
    if (summary->length > SUMMARY_BYTES)
        return;
    buffer_append_text(summary, trained ? "«" : "");
    if (length <= SUMMARY_SEGMENT_BYTES) {
        buffer_append(summary, text, length);
    } else { // the end matters as much as the start: it shows whether EOS is there
        size_t tail = length - SUMMARY_SEGMENT_BYTES / 2;
        while ((text[tail] & 0xc0) == 0x80)
            tail++;
        buffer_append(summary, text, utf8_valid_prefix(text, SUMMARY_SEGMENT_BYTES / 2));
        buffer_printf(summary, " … %s", text + tail);
    }
    buffer_append_text(summary, trained ? "»" : "");
    buffer_append_text(summary, summary->length > SUMMARY_BYTES ? " …" : "");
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

static bool add_segment(cJSON *segments, Buffer *piece, int tokens, bool trained, Buffer *summary) {
    if (piece->failed)
        return false;
    for (size_t i = 0; i < piece->length; i++)
        if (!piece->data[i])
            piece->data[i] = '?';
    utf8_repair(piece->data, piece->length);
    summarize(buffer_text(piece), piece->length, trained, summary);
    cJSON *segment = cJSON_CreateObject();
    return cJSON_AddItemToArray(segments, segment) && cJSON_AddStringToObject(segment, "text", buffer_text(piece)) &&
           cJSON_AddNumberToObject(segment, "tokens", tokens) && cJSON_AddBoolToObject(segment, "trained", trained);
}

// A token's text can depend on what precedes it, so each segment is the end of a decoded prefix.
static bool add_segments(cJSON *segments, const Tokenizer *tokenizer, const int32_t *ids, const int32_t *labels,
                         int count, Buffer *summary) {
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
        added = !text.failed && add_segment(segments, &piece, end - begin, trained, summary);
    }
    buffer_free(&text);
    buffer_free(&piece);
    return added;
}

static bool describe(cJSON *example, const TokenFile *tokens, bool rejected, const Tokenizer *tokenizer, int32_t *ids,
                     Buffer *summary) {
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
                        (int)min_i64(count, MAX_TOKENS), summary);
}

cJSON *preview_example(const TokenFile *tokens, bool rejected, const Tokenizer *tokenizer, Buffer *summary) {
    int32_t *ids = malloc(2 * (size_t)token_file_length(tokens, 0) * sizeof *ids);
    cJSON *example = cJSON_CreateObject();
    bool made = ids && describe(example, tokens, rejected, tokenizer, ids, summary);
    free(ids);
    if (made)
        return example;
    cJSON_Delete(example);
    return NULL;
}
