#include "runtime/export/gguf_format.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "runtime/model/weights/final_values.h"

enum { GGUF_VERSION = 3 };

// Values that share a scale.
typedef struct {
    uint16_t scale; // in fp16
    int8_t steps[GGUF_BLOCK];
} Q8Block;

static void append_u32(Buffer *out, uint32_t value) {
    buffer_append(out, &value, sizeof value);
}

static void append_u64(Buffer *out, uint64_t value) {
    buffer_append(out, &value, sizeof value);
}

void gguf_append_string(Buffer *out, const char *text, size_t length) {
    append_u64(out, length);
    buffer_append(out, text, length);
}

static void start_key(GgufKeys *keys, const char *key, GgufKeyType type) {
    append_u64(&keys->bytes, strlen(keys->scope) + 1 + strlen(key));
    buffer_printf(&keys->bytes, "%s.%s", keys->scope, key);
    append_u32(&keys->bytes, type);
    keys->count++;
}

void gguf_put_count(GgufKeys *keys, const char *key, int value) {
    start_key(keys, key, KEY_U32);
    append_u32(&keys->bytes, (uint32_t)value);
}

void gguf_put_number(GgufKeys *keys, const char *key, float value) {
    start_key(keys, key, KEY_F32);
    buffer_append(&keys->bytes, &value, sizeof value);
}

void gguf_put_flag(GgufKeys *keys, const char *key, bool value) {
    start_key(keys, key, KEY_BOOL);
    buffer_append(&keys->bytes, &value, sizeof value);
}

void gguf_put_text(GgufKeys *keys, const char *key, const char *text) {
    start_key(keys, key, KEY_STRING);
    gguf_append_string(&keys->bytes, text, strlen(text));
}

void gguf_put_array(GgufKeys *keys, const char *key, GgufKeyType type, size_t count, const void *items) {
    start_key(keys, key, KEY_ARRAY);
    append_u32(&keys->bytes, type);
    append_u64(&keys->bytes, count);
    if (items)
        buffer_append(&keys->bytes, items, count * (type == KEY_BOOL ? sizeof(bool) : sizeof(uint32_t)));
}

void gguf_print_header(Buffer *out, const GgufKeys *keys, size_t tensor_count) {
    buffer_append_text(out, "GGUF");
    append_u32(out, GGUF_VERSION);
    append_u64(out, tensor_count);
    append_u64(out, keys->count);
    buffer_append(out, keys->bytes.data, keys->bytes.length);
    out->failed |= keys->bytes.failed;
}

void gguf_print_entry(Buffer *out, const GgufEntry *entry, uint64_t *offset) {
    gguf_append_string(out, entry->name, strlen(entry->name));
    append_u32(out, entry->is_matrix ? 2 : 1);
    append_u64(out, (uint64_t)entry->columns);
    if (entry->is_matrix)
        append_u64(out, (uint64_t)entry->rows);
    append_u32(out, entry->type);
    append_u64(out, *offset);
    *offset += (uint64_t)round_up(entry->rows * (int64_t)gguf_row_bytes(entry), GGUF_ALIGNMENT);
}

static DType plain_type(GgmlType type) {
    return type == GGML_F16 ? DTYPE_F16 : (type == GGML_BF16 ? DTYPE_BF16 : DTYPE_F32);
}

size_t gguf_row_bytes(const GgufEntry *entry) {
    size_t columns = (size_t)entry->columns;
    return entry->type == GGML_Q8_0 ? columns / GGUF_BLOCK * sizeof(Q8Block)
                                    : columns * dtype_size(plain_type(entry->type));
}

// Halves round away from zero, as in llama.cpp's own quantizer.
static bool quantize(const float *values, Q8Block *block, const char *name, Error *error) {
    static const float LARGEST_SCALE = 65504, NEARLY_HALF = 0x1.fffffep-2F;
    float largest = 0;
    for (int i = 0; i < GGUF_BLOCK; i++)
        if (fabsf(values[i]) > largest || isnan(values[i]))
            largest = fabsf(values[i]);
    float scale = largest / INT8_MAX, inverse = scale >= FLT_MIN ? 1 / scale : 0;
    if (!(scale <= LARGEST_SCALE))
        return fail_field(error, ERROR_BAD_MODEL, "export",
                          "the tensor %s has a value of size %g, which is too large for q8_0; export it in bf16", name,
                          largest);
    dtype_from_floats(&block->scale, DTYPE_F16, &scale, 1);
    for (int i = 0; i < GGUF_BLOCK; i++) {
        float steps = values[i] * inverse;
        block->steps[i] = (int8_t)(steps + copysignf(NEARLY_HALF, steps));
    }
    return true;
}

bool gguf_encode_row(const GgufEntry *entry, const float *values, void *out, Error *error) {
    if (entry->type != GGML_Q8_0)
        return final_values_round(out, plain_type(entry->type), values, (size_t)entry->columns, entry->name, error);
    Q8Block *block = out;
    for (const float *end = values + entry->columns; values < end; values += GGUF_BLOCK)
        if (!quantize(values, block++, entry->name, error))
            return false;
    return true;
}
