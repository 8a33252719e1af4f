#include "runtime/data/parquet/thrift.h"

#include "runtime/common/base/arithmetic.h"

enum { STOP, YES, NO, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, SET, MAP, STRUCT, UUID };
enum { MAX_DEPTH = 32 };

const ThriftField THRIFT_BARE_STRUCT = {.type = STRUCT};

void thrift_start(Thrift *thrift, const ParquetFile *file, int64_t offset, int64_t end) {
    thrift->file = file;
    thrift->offset = thrift->window_start = thrift->window_end = offset;
    thrift->end = end;
    thrift->failed = false;
}

bool thrift_check(const Thrift *thrift, Error *error) {
    if (thrift->failed)
        *error = thrift->error;
    return !thrift->failed;
}

static bool require(Thrift *thrift, bool condition) {
    if (!condition && !thrift->failed)
        thrift->failed = !fail_damaged(&thrift->error, "its metadata does not parse");
    return !thrift->failed;
}

static uint8_t read_byte(Thrift *thrift) {
    if (!require(thrift, thrift->offset < thrift->end))
        return 0;
    if (thrift->offset >= thrift->window_end) {
        int64_t size = min_i64(sizeof thrift->window, thrift->end - thrift->offset);
        thrift->window_start = thrift->offset;
        thrift->window_end = thrift->offset + size;
        thrift->failed = !parquet_file_read(thrift->file, thrift->offset, thrift->window, (size_t)size, &thrift->error);
    }
    return thrift->failed ? 0 : thrift->window[thrift->offset++ - thrift->window_start];
}

static uint64_t read_varint(Thrift *thrift) {
    uint64_t value = 0;
    for (int shift = 0; require(thrift, shift < 64); shift += 7) {
        uint8_t byte = read_byte(thrift);
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return value;
    }
    return 0;
}

static int64_t read_zigzag(Thrift *thrift) {
    uint64_t value = read_varint(thrift);
    return (int64_t)((value >> 1) ^ -(value & 1));
}

// Of bytes, or of items that take at least one each.
static int64_t checked_count(Thrift *thrift, uint64_t count) {
    return require(thrift, count <= (uint64_t)(thrift->end - thrift->offset)) ? (int64_t)count : 0;
}

static int64_t read_list_header(Thrift *thrift, int *item_type) {
    uint8_t header = read_byte(thrift);
    *item_type = header & 15;
    return checked_count(thrift, header >> 4 == 15 ? read_varint(thrift) : (uint64_t)(header >> 4));
}

ThriftField thrift_struct(Thrift *thrift, ThriftField field) {
    require(thrift, field.type == STRUCT);
    return (ThriftField){0};
}

bool thrift_next(Thrift *thrift, ThriftField *field) {
    uint8_t header = read_byte(thrift);
    if (header == STOP)
        return false;
    int64_t id = header >> 4 ? field->id + (header >> 4) : read_zigzag(thrift);
    *field = (ThriftField){(int16_t)id, header & 15};
    return !thrift->failed;
}

static void skip_value(Thrift *thrift, int type, int depth);

// A field's header holds its boolean, but an item's takes a byte.
static void skip_item(Thrift *thrift, int type, int depth) {
    skip_value(thrift, type == YES || type == NO ? BYTE : type, depth);
}

static void skip_bytes(Thrift *thrift, uint64_t count) {
    thrift->offset += checked_count(thrift, count);
}

static void skip_value(Thrift *thrift, int type, int depth) {
    if (!require(thrift, depth < MAX_DEPTH && type >= YES && type <= UUID))
        return;
    if (type == BYTE || type == DOUBLE || type == UUID) {
        skip_bytes(thrift, type == BYTE ? 1 : type == DOUBLE ? 8 : 16);
    } else if (type == I16 || type == I32 || type == I64) {
        read_varint(thrift);
    } else if (type == BINARY) {
        skip_bytes(thrift, read_varint(thrift));
    } else if (type == LIST || type == SET) {
        for (int64_t left = read_list_header(thrift, &type); left > 0 && !thrift->failed; left--)
            skip_item(thrift, type, depth + 1);
    } else if (type == MAP) {
        int64_t left = checked_count(thrift, read_varint(thrift));
        for (int types = left ? read_byte(thrift) : 0; left > 0 && !thrift->failed; left--) {
            skip_item(thrift, types >> 4, depth + 1);
            skip_item(thrift, types & 15, depth + 1);
        }
    } else if (type == STRUCT) {
        for (ThriftField field = {0}; thrift_next(thrift, &field);)
            skip_value(thrift, field.type, depth + 1);
    }
}

void thrift_skip(Thrift *thrift, ThriftField field) {
    skip_value(thrift, field.type, 0);
}

static bool is_integer(ThriftField field) {
    return field.type >= YES && field.type <= I64;
}

int64_t thrift_integer(Thrift *thrift, ThriftField field) {
    if (!require(thrift, is_integer(field)))
        return 0;
    return field.type <= NO ? field.type == YES : field.type == BYTE ? read_byte(thrift) : read_zigzag(thrift);
}

void thrift_integers(Thrift *thrift, ThriftField field, int64_t *values, size_t count) {
    for (field = thrift_struct(thrift, field); thrift_next(thrift, &field);) {
        if (is_integer(field) && (size_t)field.id < count)
            values[field.id] = thrift_integer(thrift, field);
        else
            thrift_skip(thrift, field);
    }
}

void thrift_string(Thrift *thrift, ThriftField field, Buffer *text, size_t limit) {
    require(thrift, field.type == BINARY);
    int64_t left = checked_count(thrift, read_varint(thrift));
    for (require(thrift, text->length + (size_t)left <= limit); left > 0 && !thrift->failed; left--)
        buffer_append(text, &(uint8_t){read_byte(thrift)}, 1);
}

int64_t thrift_list(Thrift *thrift, ThriftField field) {
    require(thrift, field.type == LIST);
    int type;
    int64_t count = read_list_header(thrift, &type);
    return require(thrift, type == STRUCT || count == 0) ? count : 0;
}
