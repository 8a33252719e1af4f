#include "runtime/data/token_file.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/files.h"
#include "runtime/common/base/pulse.h"
#include "runtime/data/token_format.h"

struct TokenFile {
    MappedFile map;
    TokenFileHeader header;
};

static size_t entry_bytes(const TokenFileHeader *header) {
    return header->version < 2 ? offsetof(TokenIndexEntry, second) : sizeof(TokenIndexEntry);
}

static bool read_header(TokenFile *file, const char *path, Error *error) {
    TokenFileHeader *header = &file->header;
    size_t size = file->map.size;
    if (size < sizeof *header || memcmp(file->map.data, TOKEN_FILE_MAGIC, sizeof header->magic) != 0)
        return fail(error, ERROR_BAD_DATASET, "%s is not a token file", path);
    memcpy(header, file->map.data, sizeof *header);
    if (header->version > TOKEN_FILE_VERSION)
        return fail(error, ERROR_BAD_DATASET, "%s has format version %u, and this Lockstep reads up to version %d",
                    path, header->version, TOKEN_FILE_VERSION);
    uint64_t index_bytes = size - header->index_offset;
    if ((header->id_bytes != 2 && header->id_bytes != 4) || header->index_offset > size ||
        index_bytes % entry_bytes(header) || index_bytes / entry_bytes(header) != (uint64_t)header->examples)
        return fail(error, ERROR_BAD_DATASET, "the token file %s is damaged or cut short", path);
    return true;
}

TokenFile *token_file_open(const char *path, Error *error) {
    TokenFile *file = calloc(1, sizeof *file);
    if (!file) {
        fail_memory(error);
        return NULL;
    }
    if (file_map(path, ERROR_BAD_DATASET, &file->map, error) && read_header(file, path, error))
        return file;
    token_file_close(file);
    return NULL;
}

void token_file_close(TokenFile *file) {
    if (file)
        file_unmap(&file->map);
    free(file);
}

TokenTotals token_file_totals(const TokenFile *file) {
    const TokenFileHeader *header = &file->header;
    return (TokenTotals){header->examples, header->tokens, header->targets, (int)header->longest,
                         header->longest_example};
}

static TokenIndexEntry index_entry(const TokenFile *file, int64_t example) {
    TokenIndexEntry entry = {.class_index = NO_CLASS};
    size_t size = entry_bytes(&file->header);
    memcpy(&entry, file->map.data + file->header.index_offset + (size_t)example * size, size);
    return entry;
}

int token_file_length(const TokenFile *file, int64_t example) {
    return index_entry(file, example).length;
}

int token_file_targets(const TokenFile *file, int64_t example) {
    return index_entry(file, example).targets;
}

int token_file_second(const TokenFile *file, int64_t example) {
    return index_entry(file, example).second;
}

int token_file_class(const TokenFile *file, int64_t example) {
    return index_entry(file, example).class_index;
}

static int32_t id_at(size_t id_bytes, const uint8_t *stored_ids, size_t index) {
    if (id_bytes == 2)
        return stored_ids[2 * index] | stored_ids[2 * index + 1] << 8;
    int32_t id;
    memcpy(&id, stored_ids + 4 * index, sizeof id);
    return id;
}

static const uint8_t *stored_id(const TokenFile *file, TokenIndexEntry entry, int64_t position) {
    return (const uint8_t *)file->map.data + entry.offset + 1 + position * file->header.id_bytes;
}

void token_file_read(const TokenFile *file, int64_t example, int32_t *ids, int32_t *labels) {
    TokenIndexEntry entry = index_entry(file, example);
    size_t length = (size_t)entry.length, id_bytes = file->header.id_bytes;
    const uint8_t *record = (const uint8_t *)file->map.data + entry.offset;
    const uint8_t *stored_ids = stored_id(file, entry, 0), *stored_labels = stored_id(file, entry, entry.length);
    for (size_t i = 0; i < length; i++)
        ids[i] = id_at(id_bytes, stored_ids, i);
    if (record[0] == LABELS_ARE_IDS)
        memcpy(labels, ids, length * sizeof *labels);
    else if (record[0] == LABELS_EXPLICIT)
        memcpy(labels, stored_labels, length * sizeof *labels);
    else
        for (size_t i = 0; i < length; i++)
            labels[i] = stored_labels[i / 8] >> i % 8 & 1 ? ids[i] : LABEL_IGNORED;
}

TokenComparison token_file_compare(const TokenFile *file, ExampleSpan a, ExampleSpan b) {
    enum { STRIDE = 32 };
    const uint8_t *x = stored_id(file, index_entry(file, a.example), a.first);
    const uint8_t *y = stored_id(file, index_entry(file, b.example), b.first);
    int64_t id_bytes = file->header.id_bytes, at = 0, end = min_i64(a.end - a.first, b.end - b.first) * id_bytes;
    while (at + STRIDE <= end && memcmp(x + at, y + at, STRIDE) == 0)
        at += STRIDE;
    while (at < end && x[at] == y[at])
        at++;
    pulse_advance(); // the tokens may have come from a slow disk
    int alike = (int)(at / id_bytes);
    return (TokenComparison){alike,
                             {a.first + alike < a.end ? id_at(id_bytes, x, alike) : END_OF_SPAN,
                              b.first + alike < b.end ? id_at(id_bytes, y, alike) : END_OF_SPAN}};
}

bool token_file_visit(const TokenFile *file, int64_t passes, const char *unit, ExampleVisitor *visit, void *context,
                      Error *error) {
    TokenTotals totals = token_file_totals(file);
    int32_t *ids = malloc(2 * (size_t)totals.longest * sizeof *ids);
    if (!ids)
        return fail_memory(error);
    int32_t *labels = ids + totals.longest;
    bool visited = true;
    for (int64_t done = 0; visited && done < passes * totals.examples; done++) {
        if (done % 4096 == 0)
            pulse_set_progress(done, passes * totals.examples, unit);
        int64_t example = done % totals.examples;
        token_file_read(file, example, ids, labels);
        TokenIndexEntry entry = index_entry(file, example);
        visited =
            visit(context, example, &(TokenExample){ids, labels, entry.length, entry.second, entry.class_index}, error);
    }
    free(ids);
    return visited;
}
