// Builds the tables of a BPE model.
#include "runtime/text/tokenizer/bpe.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/text/unicode.h"

bool bpe_add_merge(Bpe *bpe, const char *text, size_t left_length, size_t length, Error *error) {
    Merge merge = {.left = vocabulary_find(bpe->vocabulary, text, left_length),
                   .right = vocabulary_find(bpe->vocabulary, text + left_length, length - left_length),
                   .merged = vocabulary_find(bpe->vocabulary, text, length)};
    if (merge.left < 0 || merge.right < 0 || merge.merged < 0 || left_length == 0 || left_length == length)
        return fail(error, ERROR_BAD_MODEL,
                    "the merge of \"%.*s\" and \"%.*s\" needs a token that is not in the vocabulary",
                    (int)min_i64(left_length, 100), text, (int)min_i64(length - left_length, 100), text + left_length);
    buffer_append(&bpe->merges, &merge, sizeof merge);
    return !bpe->merges.failed || fail_memory(error);
}

static bool read_options(Bpe *bpe, const cJSON *options, Error *error) {
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < COUNT_OF(affixes); i++)
        if (*json_string(options, affixes[i], ""))
            return fail(error, ERROR_BAD_MODEL, "BPE with %s is not implemented", affixes[i]);
    if (json_number(options, "dropout", 0) != 0)
        return fail(error, ERROR_BAD_MODEL, "BPE with dropout is not implemented");
    bpe->ignore_merges = json_bool(options, "ignore_merges", false);
    bpe->fuse_unknown = json_bool(options, "fuse_unk", false);
    const char *unknown = json_string(options, "unk_token", NULL);
    bpe->unknown = unknown ? vocabulary_find(bpe->vocabulary, unknown, strlen(unknown)) : -1;
    return true;
}

static bool find_byte_tokens(Bpe *bpe, const cJSON *options, Error *error) {
    bool fallback = json_bool(options, "byte_fallback", false), complete = true;
    Buffer text = {0};
    for (int byte = 0; byte < 256; byte++) {
        char name[8];
        snprintf(name, sizeof name, "<0x%02X>", byte);
        bpe->fallback_ids[byte] = fallback ? vocabulary_find(bpe->vocabulary, name, strlen(name)) : -1;
        size_t start = text.length;
        unicode_append(&text, byte_level_character((unsigned char)byte));
        bpe->byte_ids[byte] = vocabulary_find(bpe->vocabulary, buffer_text(&text) + start, text.length - start);
        complete &= (bpe->byte_level ? bpe->byte_ids : bpe->fallback_ids)[byte] >= 0;
    }
    bool failed = text.failed;
    buffer_free(&text);
    if (failed)
        return fail_memory(error);
    if (!complete && bpe->byte_level && fallback)
        return fail(error, ERROR_BAD_MODEL, "byte_fallback in a ByteLevel tokenizer is not implemented");
    if (!complete && bpe->unknown < 0 && json_get(options, "unk_token"))
        return fail(error, ERROR_BAD_MODEL, "the model's unk_token is not in the vocabulary");
    return true;
}

static bool index_merges(Bpe *bpe, const Merge *merges, size_t count, Error *error) {
    bpe->slot_bits = 4;
    while ((size_t)1 << bpe->slot_bits < 2 * count)
        bpe->slot_bits++;
    size_t size = sizeof *bpe->slots << bpe->slot_bits;
    bpe->slots = malloc(size);
    if (!bpe->slots)
        return fail_memory(error);
    memset(bpe->slots, 0xff, size);
    // Of two rules for one pair, the later holds, as in the library.
    for (size_t rank = 0; rank < count; rank++)
        *bpe_slot(bpe, merges[rank].left, merges[rank].right) =
            (struct MergeSlot){merges[rank].left, merges[rank].right, (uint32_t)rank};
    return true;
}

// The last byte of text that a token stands for, or its first. -1 if no text gives this token.
static int edge_byte(const Bpe *bpe, int32_t id, bool last) {
    TokenText text = vocabulary_text(bpe->vocabulary, id);
    if (!bpe->byte_level)
        return (unsigned char)text.bytes[last ? text.length - 1 : 0];
    size_t at = last ? text.length : 0;
    return byte_level_byte(last ? unicode_previous(text.bytes, &at) : unicode_next(text.bytes, &at));
}

// Whether the token stands for other text than its own, as <unk> and <0x0A> do.
static bool is_substitute(const Bpe *bpe, int32_t id) {
    TokenText text = vocabulary_text(bpe->vocabulary, id);
    return id == bpe->unknown || (text.length == 6 && memcmp(text.bytes, "<0x", 3) == 0);
}

static void find_joinable_bytes(Bpe *bpe, const Merge *merges, size_t count) {
    bool never_cut = false;
    for (size_t i = 0; i < count; i++) {
        int before = edge_byte(bpe, merges[i].left, true), after = edge_byte(bpe, merges[i].right, false);
        if (before >= 0 && after >= 0)
            bpe->joinable[before][after] = true;
        never_cut |= is_substitute(bpe, merges[i].left) || is_substitute(bpe, merges[i].right);
    }
    // Where characters can be dropped or fused, the bytes beside a place do not tell which tokens meet there.
    for (int byte = 0; byte < 256; byte++)
        never_cut |= !bpe->byte_level && bpe->fallback_ids[byte] < 0;
    for (int before = 0; before < 256; before++)
        for (int after = 0; after < 256; after++)
            bpe->joinable[before][after] |=
                never_cut || (bpe->byte_level ? bpe->byte_ids[before] < 0 || bpe->byte_ids[after] < 0
                                              : is_continuation_byte((char)after));
}

bool bpe_finish(Bpe *bpe, const cJSON *options, bool byte_level, Error *error) {
    const Merge *merges = (const void *)bpe->merges.data;
    size_t count = bpe->merges.length / sizeof *merges;
    bpe->byte_level = byte_level;
    if (!read_options(bpe, options, error) || !find_byte_tokens(bpe, options, error) ||
        !index_merges(bpe, merges, count, error))
        return false;
    find_joinable_bytes(bpe, merges, count);
    return true;
}

void bpe_free(Bpe *bpe) {
    buffer_free(&bpe->merges);
    free(bpe->slots);
}
