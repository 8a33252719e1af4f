// Merges one word: always the pair of lowest rank, and the leftmost of equals.
#include "runtime/common/base/pulse.h"
#include "runtime/text/tokenizer/bpe.h"
#include "runtime/text/unicode.h"

enum { ABSORBED = -1, BLOCK = 16, MERGES_PER_PULSE = 1 << 16 };

// A merged token keeps the place of its left part. The best pair of each BLOCK places is a leaf of a tournament tree,
// so a short word is a plain scan, and a long one needs little more memory than its ranks.
typedef struct {
    int32_t *ids;    // [count], or ABSORBED
    uint32_t *ends;  // [count], or NULL
    uint32_t *ranks; // [count]: of the pair that starts here
    uint64_t *tree;  // [2 * blocks]: rank << 32 | place; the root is at 1
    size_t count, blocks;
} Word;

static void add_symbol(Word *word, int32_t id, size_t end) {
    if (word->ends)
        word->ends[word->count] = (uint32_t)end;
    word->ids[word->count++] = id;
}

static bool add_fallback(const Bpe *bpe, Word *word, const unsigned char *bytes, size_t from, size_t to) {
    for (size_t at = from; at < to; at++)
        if (bpe->fallback_ids[bytes[at]] < 0)
            return false;
    for (size_t at = from; at < to; at++)
        add_symbol(word, bpe->fallback_ids[bytes[at]], at + 1);
    return true;
}

static void spell(const Bpe *bpe, Word *word, const char *text, size_t length) {
    const unsigned char *bytes = (const unsigned char *)text;
    bool unknown_waits = false; // for more unknown characters to fuse with
    for (size_t from = 0, to = 0; from < length; from = to) {
        int32_t id;
        if (bpe->byte_level) {
            id = bpe->byte_ids[bytes[to++]];
        } else {
            unicode_next(text, &to);
            id = vocabulary_find(bpe->vocabulary, text + from, to - from);
            if (id < 0 && add_fallback(bpe, word, bytes, from, to))
                continue;
        }
        if (unknown_waits && (id >= 0 || !bpe->fuse_unknown))
            add_symbol(word, bpe->unknown, from);
        unknown_waits = id < 0 && bpe->unknown >= 0;
        if (id >= 0)
            add_symbol(word, id, to);
    }
    if (unknown_waits)
        add_symbol(word, bpe->unknown, length);
}

static uint64_t best_in_block(const Word *word, size_t block) {
    uint64_t best = UINT64_MAX;
    size_t end = (block + 1) * BLOCK < word->count ? (block + 1) * BLOCK : word->count;
    for (size_t at = block * BLOCK; at < end; at++) {
        uint64_t pair = (uint64_t)word->ranks[at] << 32 | at;
        best = pair < best ? pair : best;
    }
    return best;
}

static uint64_t best_child(const Word *word, size_t node) {
    return word->tree[2 * node] < word->tree[2 * node + 1] ? word->tree[2 * node] : word->tree[2 * node + 1];
}

static void refresh_block(Word *word, size_t block) {
    size_t node = word->blocks + block;
    word->tree[node] = best_in_block(word, block);
    while (node /= 2)
        word->tree[node] = best_child(word, node);
}

static void rank_pairs(const Bpe *bpe, Word *word) {
    for (size_t at = 0; at < word->count; at++)
        word->ranks[at] = at + 1 < word->count ? bpe_slot(bpe, word->ids[at], word->ids[at + 1])->rank : NO_MERGE;
    for (size_t node = 2 * word->blocks - 1; node > 0; node--)
        word->tree[node] = node >= word->blocks ? best_in_block(word, node - word->blocks) : best_child(word, node);
}

// The next token's place, or `count`.
static size_t next_place(const Word *word, size_t at) {
    while (++at < word->count && word->ids[at] == ABSORBED)
        continue;
    return at;
}

static void merge_at(const Bpe *bpe, Word *word, size_t at) {
    size_t right = next_place(word, at), after = next_place(word, right), before = at;
    int32_t merged = ((const Merge *)(const void *)bpe->merges.data)[word->ranks[at]].merged;
    word->ids[at] = merged;
    word->ids[right] = ABSORBED;
    word->ranks[right] = NO_MERGE;
    word->ranks[at] = after < word->count ? bpe_slot(bpe, merged, word->ids[after])->rank : NO_MERGE;
    if (at > 0) {
        while (word->ids[--before] == ABSORBED)
            continue;
        word->ranks[before] = bpe_slot(bpe, word->ids[before], merged)->rank;
    }
    refresh_block(word, at / BLOCK);
    if (before / BLOCK != at / BLOCK)
        refresh_block(word, before / BLOCK);
    if (right / BLOCK != at / BLOCK)
        refresh_block(word, right / BLOCK);
}

static size_t close_gaps(Word *word) {
    size_t kept = 0;
    for (size_t at = 0, next; at < word->count; at = next, kept++) {
        next = next_place(word, at);
        word->ids[kept] = word->ids[at];
        if (word->ends)
            word->ends[kept] = word->ends[next - 1];
    }
    return kept;
}

int64_t bpe_merge_word(const Bpe *bpe, BpeScratch *scratch, const char *text, size_t length, int32_t *ids,
                       uint32_t *ends) {
    Word word = {.ids = ids, .ends = ends};
    spell(bpe, &word, text, length);
    if (word.count < 2 || bpe->merges.length == 0)
        return (int64_t)word.count;
    word.blocks = (word.count + BLOCK - 1) / BLOCK;
    if (!buffer_reserve(&scratch->ranks, word.count * sizeof *word.ranks) ||
        !buffer_reserve(&scratch->tree, 2 * word.blocks * sizeof *word.tree))
        return -1;
    word.ranks = (void *)scratch->ranks.data;
    word.tree = (void *)scratch->tree.data;
    rank_pairs(bpe, &word);
    for (size_t done = 1; word.tree[1] >> 32 != NO_MERGE; done++) {
        merge_at(bpe, &word, (uint32_t)word.tree[1]);
        if (done % MERGES_PER_PULSE == 0)
            pulse_advance();
    }
    return (int64_t)close_gaps(&word);
}

int32_t bpe_find_word(const Bpe *bpe, BpeScratch *scratch, const char *text, size_t length) {
    if (length > bpe->vocabulary->longest)
        return -1;
    if (!bpe->byte_level)
        return vocabulary_find(bpe->vocabulary, text, length);
    buffer_clear(&scratch->spelling);
    for (size_t at = 0; at < length; at++)
        unicode_append(&scratch->spelling, byte_level_character((unsigned char)text[at]));
    return vocabulary_find(bpe->vocabulary, buffer_text(&scratch->spelling), scratch->spelling.length);
}

void bpe_scratch_free(BpeScratch *scratch) {
    buffer_free(&scratch->ranks);
    buffer_free(&scratch->tree);
    buffer_free(&scratch->spelling);
}
