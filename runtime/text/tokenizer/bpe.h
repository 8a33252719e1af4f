// The BPE model: ranked rules that merge two neighbouring tokens of a vocabulary into one.
#pragma once

#include "runtime/common/base/json.h"
#include "runtime/text/tokenizer/vocabulary.h"

#define NO_MERGE UINT32_MAX

typedef struct {
    int32_t left, right, merged;
} Merge;

// Start from {0}, set the vocabulary, add the merges, then call bpe_finish.
typedef struct {
    const Vocabulary *vocabulary;
    Buffer merges; // of Merge, by rank
    struct MergeSlot {
        int32_t left, right;
        uint32_t rank; // NO_MERGE in a free slot
    } * slots;
    int slot_bits;

    bool byte_level;           // words start as bytes, not as characters
    bool ignore_merges;        // a word that is in the vocabulary stays whole
    bool fuse_unknown;         // unknown characters in a row give one token
    int32_t unknown;           // -1 drops unknown characters
    int32_t byte_ids[256];     // with byte_level; -1 where there is no token
    int32_t fallback_ids[256]; // <0x00> to <0xFF>; -1 where there is no token

    // joinable[a][b] is false only if no merge can reach across a byte `a` followed by a byte `b`. The two sides of
    // such a place merge as they would apart, which cuts long words and unsplit text into short, cacheable pieces.
    bool joinable[256][256];
} Bpe;

// One thread's memory for merging. Start from {0}.
typedef struct {
    Buffer ranks, tree, spelling;
} BpeScratch;

// Adds the rule of the next rank. `text` is the two tokens' texts, joined.
bool bpe_add_merge(Bpe *bpe, const char *text, size_t left_length, size_t length, Error *error);
// `options` is the "model" object of tokenizer.json.
bool bpe_finish(Bpe *bpe, const cJSON *options, bool byte_level, Error *error);
void bpe_free(Bpe *bpe);

// Where the rank of a pair is, or the free slot where it would be.
static inline struct MergeSlot *bpe_slot(const Bpe *bpe, int32_t left, int32_t right) {
    size_t mask = ((size_t)1 << bpe->slot_bits) - 1;
    size_t at = ((uint64_t)left << 32 | (uint32_t)right) * 0x9e3779b97f4a7c15U >> (64 - bpe->slot_bits);
    while (bpe->slots[at].rank != NO_MERGE && (bpe->slots[at].left != left || bpe->slots[at].right != right))
        at = (at + 1) & mask;
    return &bpe->slots[at];
}

// Writes the tokens of a word, at most one for each byte, and where in it each ends, unless `ends` is NULL. Returns
// how many, or -1 for lack of memory. The time is O(length log length).
int64_t bpe_merge_word(const Bpe *bpe, BpeScratch *scratch, const char *text, size_t length, int32_t *ids,
                       uint32_t *ends);
// The token that is the whole word, or -1. A lack of memory sets `scratch->spelling.failed`.
int32_t bpe_find_word(const Bpe *bpe, BpeScratch *scratch, const char *text, size_t length);
void bpe_scratch_free(BpeScratch *scratch);
