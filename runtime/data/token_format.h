// The layout of a token file: a header, one record for each example, then one index entry for each.
// A record is a LabelForm byte, the ids at `id_bytes` each, and whatever that form adds. Nothing is aligned.
#pragma once

#include <stddef.h>
#include <stdint.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "token files are little-endian");

#define TOKEN_FILE_MAGIC "LSTOKENS"
enum { TOKEN_FILE_VERSION = 2 };

typedef enum {
    LABELS_ARE_IDS,  // adds nothing
    LABELS_MASKED,   // adds a bit a token, lowest first: 1 where the label is the id, 0 where it is ignored
    LABELS_EXPLICIT, // adds an int32 a token
} LabelForm;

typedef struct {
    char magic[8];
    uint32_t version, id_bytes;
    int64_t examples, tokens, targets, longest, longest_example;
    uint64_t index_offset;
} TokenFileHeader;

typedef struct {
    uint64_t offset; // of the record, from the start of the file
    int32_t length, targets;
    int32_t second, class_index; // version 1 ends before these
} TokenIndexEntry;
