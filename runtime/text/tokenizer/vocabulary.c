#include "runtime/text/tokenizer/vocabulary.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/hash.h"

typedef struct VocabularySlot Slot;

static void place(Slot *slots, size_t count, Slot slot) {
    size_t at = slot.hash & (count - 1);
    while (slots[at].id >= 0)
        at = (at + 1) & (count - 1);
    slots[at] = slot;
}

// Keeps the table at most half full.
static bool reserve_slot(Vocabulary *vocabulary) {
    if (2 * vocabulary->token_count < vocabulary->slot_count)
        return true;
    size_t count = vocabulary->slot_count ? 4 * vocabulary->slot_count : 512;
    Slot *slots = malloc(count * sizeof *slots);
    if (!slots)
        return false;
    memset(slots, 0xff, count * sizeof *slots);
    for (size_t i = 0; i < vocabulary->slot_count; i++)
        if (vocabulary->slots[i].id >= 0)
            place(slots, count, vocabulary->slots[i]);
    free(vocabulary->slots);
    vocabulary->slots = slots;
    vocabulary->slot_count = count;
    return true;
}

static bool reserve_entry(Vocabulary *vocabulary, int32_t id) {
    if (id >= vocabulary->capacity) {
        int32_t capacity = 2 * id + 256;
        struct VocabularyEntry *entries = realloc(vocabulary->entries, (size_t)capacity * sizeof *entries);
        if (!entries)
            return false;
        vocabulary->entries = entries;
        vocabulary->capacity = capacity;
    }
    while (vocabulary->size <= id)
        vocabulary->entries[vocabulary->size++] = (struct VocabularyEntry){0};
    return true;
}

bool vocabulary_add(Vocabulary *vocabulary, const char *text, size_t length, int64_t id, Error *error) {
    if (id < 0 || id >= VOCABULARY_LIMIT)
        return fail(error, ERROR_BAD_MODEL, "token ids must be below %d", VOCABULARY_LIMIT);
    if (vocabulary_text(vocabulary, (int32_t)id).bytes)
        return fail(error, ERROR_BAD_MODEL, "two tokens have the id %d", (int)id);
    if (vocabulary_find(vocabulary, text, length) >= 0)
        return fail(error, ERROR_BAD_MODEL, "the token \"%.*s\" appears twice", (int)min_i64(length, 100), text);

    Buffer *texts = &vocabulary->texts;
    if (texts->length == 0)
        buffer_append(texts, "", 1);
    size_t start = texts->length;
    buffer_append(texts, text, length);
    if (texts->failed || texts->length > UINT32_MAX || !reserve_slot(vocabulary) ||
        !reserve_entry(vocabulary, (int32_t)id))
        return fail_memory(error);
    vocabulary->entries[id] = (struct VocabularyEntry){(uint32_t)start, (uint32_t)texts->length};
    place(vocabulary->slots, vocabulary->slot_count, (Slot){(uint32_t)XXH3_64bits(text, length), (int32_t)id});
    vocabulary->token_count++;
    if (length > vocabulary->longest)
        vocabulary->longest = length;
    return true;
}

int32_t vocabulary_find(const Vocabulary *vocabulary, const char *text, size_t length) {
    if (!vocabulary->slots || !vocabulary->texts.data)
        return -1;
    uint32_t hash = (uint32_t)XXH3_64bits(text, length);
    size_t mask = vocabulary->slot_count - 1;
    for (size_t at = hash & mask; vocabulary->slots[at].id >= 0; at = (at + 1) & mask) {
        Slot slot = vocabulary->slots[at];
        if (slot.hash != hash)
            continue;
        struct VocabularyEntry entry = vocabulary->entries[slot.id];
        if (entry.end - entry.start == length && memcmp(vocabulary->texts.data + entry.start, text, length) == 0)
            return slot.id;
    }
    return -1;
}

TokenText vocabulary_text(const Vocabulary *vocabulary, int32_t id) {
    if (id < 0 || id >= vocabulary->size || vocabulary->entries[id].start == 0)
        return (TokenText){0};
    struct VocabularyEntry entry = vocabulary->entries[id];
    return (TokenText){vocabulary->texts.data + entry.start, entry.end - entry.start};
}

void vocabulary_free(Vocabulary *vocabulary) {
    buffer_free(&vocabulary->texts);
    free(vocabulary->entries);
    free(vocabulary->slots);
}
