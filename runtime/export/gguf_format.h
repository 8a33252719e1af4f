// The container, in version 3: typed keys, a table of tensors, and then their values.
#pragma once

#include <stdint.h>

#include "runtime/common/base/buffer.h"

enum { GGUF_ALIGNMENT = 32, GGUF_BLOCK = 32 };

typedef enum { KEY_U32 = 4, KEY_I32 = 5, KEY_F32 = 6, KEY_BOOL = 7, KEY_STRING = 8, KEY_ARRAY = 9 } GgufKeyType;
typedef enum { GGML_F32 = 0, GGML_F16 = 1, GGML_Q8_0 = 8, GGML_BF16 = 30 } GgmlType;

// Start from {0}. Lack of memory shows in `bytes`.
typedef struct {
    Buffer bytes;
    uint64_t count;
    const char *scope; // goes before each key that is added, with a dot
} GgufKeys;

void gguf_put_count(GgufKeys *keys, const char *key, int value);
void gguf_put_number(GgufKeys *keys, const char *key, float value);
void gguf_put_flag(GgufKeys *keys, const char *key, bool value);
void gguf_put_text(GgufKeys *keys, const char *key, const char *text);
// Without `items`, the caller appends them to `bytes`: strings by gguf_append_string, and numbers as they are.
void gguf_put_array(GgufKeys *keys, const char *key, GgufKeyType type, size_t count, const void *items);
void gguf_append_string(Buffer *out, const char *text, size_t length);

typedef struct {
    char name[64];
    GgmlType type;
    bool is_matrix;
    int rows, columns; // a vector is one row
} GgufEntry;

// Each tensor's values follow in turn, and each is padded to the alignment, as the header is.
void gguf_print_header(Buffer *out, const GgufKeys *keys, size_t tensor_count);
// Moves `offset` on to the next tensor's.
void gguf_print_entry(Buffer *out, const GgufEntry *entry, uint64_t *offset);

size_t gguf_row_bytes(const GgufEntry *entry);
// Fails on a value that the type cannot hold.
bool gguf_encode_row(const GgufEntry *entry, const float *values, void *out, Error *error);
