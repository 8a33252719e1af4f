// The numbers of fields are those of the format's parquet.thrift.
#include "runtime/data/parquet/footer.h"

#include <string.h>

enum { MAX_ELEMENTS = 100000, MAX_NAME_BYTES = 16 << 20 };

// The file's two ends

typedef struct {
    char head[5];
    struct {
        uint32_t footer_bytes;
        char magic[4];
    } tail;
} ParquetEnds;

static bool read_ends(const ParquetFile *file, ParquetEnds *ends, Error *error) {
    *ends = (ParquetEnds){0};
    int64_t tail = file->input.bytes - (int64_t)sizeof ends->tail;
    return (file->input.bytes < (int64_t)sizeof ends->head ||
            parquet_file_read(file, 0, ends->head, sizeof ends->head, error)) &&
           (tail < 4 || parquet_file_read(file, tail, &ends->tail, sizeof ends->tail, error));
}

static int64_t footer_start(const ParquetFile *file, const ParquetEnds *ends) {
    return file->input.bytes - (int64_t)sizeof ends->tail - ends->tail.footer_bytes;
}

static bool is_framed(const ParquetFile *file, const ParquetEnds *ends, const char *magic) {
    return memcmp(ends->head, magic, 4) == 0 && memcmp(ends->tail.magic, magic, 4) == 0 &&
           footer_start(file, ends) >= 4;
}

// Text may start with "PAR1" too, but not with the first byte of a page's header after it.
bool parquet_footer_recognise(const ParquetFile *file, bool *is_parquet, Error *error) {
    ParquetEnds ends;
    if (!read_ends(file, &ends, error))
        return false;
    *is_parquet =
        memcmp(ends.head, "PAR1\x15", 5) == 0 || is_framed(file, &ends, "PAR1") || is_framed(file, &ends, "PARE");
    return true;
}

static bool refuse_encrypted(Error *error) {
    return fail(error, ERROR_BAD_DATASET, "it is an encrypted Parquet file; save it again without encryption");
}

// The schema

static void read_time_type(Thrift *thrift, ThriftField field, ParquetType *type) {
    enum { IS_UTC = 1, UNIT };
    type->scale = 0;
    for (field = thrift_struct(thrift, field); thrift_next(thrift, &field);) {
        if (field.id == IS_UTC) {
            type->is_utc = thrift_integer(thrift, field);
        } else if (field.id == UNIT) {
            for (ThriftField unit = thrift_struct(thrift, field); thrift_next(thrift, &unit); thrift_skip(thrift, unit))
                type->scale = 3 * unit.id; // milliseconds, microseconds, nanoseconds
        } else {
            thrift_skip(thrift, field);
        }
    }
}

static void read_logical_type(Thrift *thrift, ThriftField field, ParquetType *type) {
    enum { DECIMAL_SCALE = 1, INTEGER_IS_SIGNED };
    for (field = thrift_struct(thrift, field); thrift_next(thrift, &field);) {
        type->meaning = field.id > 0 && field.id < MEANS_UNKNOWN ? (ParquetMeaning)field.id : MEANS_UNKNOWN;
        if (type->meaning == MEANS_TIME || type->meaning == MEANS_TIMESTAMP) {
            read_time_type(thrift, field, type);
            continue;
        }
        int64_t members[INTEGER_IS_SIGNED + 1] = {0};
        thrift_integers(thrift, field, members, COUNT_OF(members));
        type->scale = members[DECIMAL_SCALE];
        if (type->meaning == MEANS_INTEGER && !members[INTEGER_IS_SIGNED])
            type->meaning = MEANS_UNSIGNED;
    }
}

// What older writers give in place of a logical type.
static ParquetType converted_type(int64_t number, int64_t scale) {
    enum { TIME_MILLIS = 7, TIMESTAMP_MILLIS = 9 };
    static const ParquetMeaning MEANINGS[] = {
        MEANS_STRING,   MEANS_MAP,      MEANS_MAP,      MEANS_LIST,      MEANS_ENUM,      MEANS_DECIMAL,
        MEANS_DATE,     MEANS_TIME,     MEANS_TIME,     MEANS_TIMESTAMP, MEANS_TIMESTAMP, MEANS_UNSIGNED,
        MEANS_UNSIGNED, MEANS_UNSIGNED, MEANS_UNSIGNED, MEANS_INTEGER,   MEANS_INTEGER,   MEANS_INTEGER,
        MEANS_INTEGER,  MEANS_JSON,     MEANS_BSON,     MEANS_INTERVAL};
    ParquetMeaning meaning = (uint64_t)number < COUNT_OF(MEANINGS) ? MEANINGS[number] : MEANS_UNKNOWN;
    if (meaning != MEANS_DECIMAL)
        scale = number == TIME_MILLIS || number == TIMESTAMP_MILLIS ? 3 : 6;
    return (ParquetType){.meaning = meaning, .scale = scale, .is_utc = true};
}

static bool read_element(ParquetFooter *footer, Error *error) {
    enum { STORAGE = 1, WIDTH, OCCURRENCE, NAME, CHILDREN, CONVERTED_TYPE, SCALE, LOGICAL_TYPE = 10, ABSENT = -1 };
    static const int WIDTHS[STORED_NOTHING + 1] = {[STORED_BOOLEAN] = 1, [STORED_INT32] = 4, [STORED_INT64] = 8,
                                                   [STORED_INT96] = 12,  [STORED_FLOAT] = 4, [STORED_DOUBLE] = 8};
    Thrift *thrift = &footer->thrift;
    int64_t numbers[SCALE + 1] = {[STORAGE] = STORED_NOTHING, [CONVERTED_TYPE] = ABSENT};
    ParquetElement element = {.name = footer->names.length};
    for (ThriftField field = {0}; thrift_next(thrift, &field);) {
        if (field.id == NAME)
            thrift_string(thrift, field, &footer->names, MAX_NAME_BYTES);
        else if (field.id == LOGICAL_TYPE)
            read_logical_type(thrift, field, &element.type);
        else if (field.id >= STORAGE && field.id <= SCALE)
            numbers[field.id] = thrift_integer(thrift, field);
        else
            thrift_skip(thrift, field);
    }
    if (!thrift_check(thrift, error))
        return false;
    if ((uint64_t)numbers[STORAGE] > STORED_NOTHING || (uint64_t)numbers[OCCURRENCE] > OCCURS_REPEATEDLY ||
        (uint64_t)numbers[CHILDREN] > MAX_ELEMENTS)
        return fail_damaged(error, "a number in its schema is out of range");
    if (element.type.meaning == MEANS_ITSELF && numbers[CONVERTED_TYPE] != ABSENT)
        element.type = converted_type(numbers[CONVERTED_TYPE], numbers[SCALE]);
    bool is_group = numbers[CHILDREN] || footer->elements.length == 0;
    element.type.storage = is_group ? STORED_NOTHING : (ParquetStorage)numbers[STORAGE];
    element.type.width = element.type.storage == STORED_FIXED_BYTES ? numbers[WIDTH] : WIDTHS[element.type.storage];
    element.children = numbers[CHILDREN];
    element.occurrence = (ParquetOccurrence)numbers[OCCURRENCE];
    element.name_length = footer->names.length - element.name;
    footer->column_count += element.type.storage != STORED_NOTHING;
    buffer_append(&footer->names, "", 1);
    buffer_append(&footer->elements, &element, sizeof element);
    return (!footer->names.failed && !footer->elements.failed) || fail_memory(error);
}

static bool read_schema(ParquetFooter *footer, ThriftField field, Error *error) {
    int64_t count = thrift_list(&footer->thrift, field), awaited = 1;
    if (count > MAX_ELEMENTS)
        return fail(error, ERROR_BAD_DATASET, "its schema has more than the limit of %d fields", MAX_ELEMENTS);
    for (; count > 0 && awaited > 0; count--) {
        if (!read_element(footer, error))
            return false;
        awaited += ((const ParquetElement *)(footer->elements.data + footer->elements.length))[-1].children - 1;
    }
    return thrift_check(&footer->thrift, error) &&
           ((count == 0 && awaited == 0) || fail_damaged(error, "its schema is not a tree"));
}

// Passes over the row groups, and then goes back to the first.
static bool read_metadata(ParquetFooter *footer, Error *error) {
    enum { SCHEMA = 2, ROWS, ROW_GROUPS, NOTES, ENCRYPTION = 8 };
    Thrift *thrift = &footer->thrift;
    ThriftField groups = {0};
    int64_t groups_offset = 0;
    for (ThriftField field = {0}; thrift_next(thrift, &field);) {
        if (field.id == ENCRYPTION)
            return refuse_encrypted(error);
        if (field.id == ROW_GROUPS) {
            groups = field;
            groups_offset = thrift->offset;
        }
        if (field.id == NOTES) {
            footer->notes = field;
            footer->notes_offset = thrift->offset;
        }
        if (field.id == ROWS)
            footer->rows_awaited = thrift_integer(thrift, field);
        else if (field.id != SCHEMA || footer->elements.length)
            thrift_skip(thrift, field);
        else if (!read_schema(footer, field, error))
            return false;
    }
    if (!thrift_check(thrift, error))
        return false;
    if (!footer->elements.length || !groups.id)
        return fail_damaged(error, "it has no schema, or no list of row groups");
    thrift_start(thrift, thrift->file, groups_offset, thrift->end);
    footer->groups_left = thrift_list(thrift, groups);
    return thrift_check(thrift, error);
}

bool parquet_footer_read(ParquetFooter *footer, const ParquetFile *file, Error *error) {
    ParquetEnds ends;
    if (!read_ends(file, &ends, error))
        return false;
    if (is_framed(file, &ends, "PARE"))
        return refuse_encrypted(error);
    if (!is_framed(file, &ends, "PAR1"))
        return fail(error, ERROR_BAD_DATASET,
                    "the Parquet file has no footer: it is cut short, or still being written");
    footer->start = footer_start(file, &ends);
    thrift_start(&footer->thrift, file, footer->start, footer->start + ends.tail.footer_bytes);
    return read_metadata(footer, error);
}

void parquet_footer_free(ParquetFooter *footer) {
    buffer_free(&footer->elements);
    buffer_free(&footer->names);
}

bool parquet_footer_note(const ParquetFooter *footer, const char *key, Buffer *value, Error *error) {
    enum { KEY = 1, VALUE };
    if (!footer->notes.id)
        return true;
    Thrift thrift;
    Buffer own = {0};
    thrift_start(&thrift, footer->thrift.file, footer->notes_offset, footer->thrift.end);
    for (int64_t count = thrift_list(&thrift, footer->notes); count > 0 && !thrift.failed && !value->length; count--) {
        buffer_clear(&own);
        for (ThriftField field = {0}; thrift_next(&thrift, &field);) {
            if (field.id == KEY)
                thrift_string(&thrift, field, &own, MAX_NAME_BYTES);
            else if (field.id == VALUE && strcmp(buffer_text(&own), key) == 0)
                thrift_string(&thrift, field, value, MAX_NAME_BYTES);
            else
                thrift_skip(&thrift, field);
        }
    }
    bool is_whole = !own.failed && !value->failed;
    buffer_free(&own);
    return thrift_check(&thrift, error) && (is_whole || fail_memory(error));
}

// Row groups

static bool read_chunk(ParquetFooter *footer, ParquetChunk *chunk, Error *error) {
    enum { OTHER_FILE = 1, METADATA = 3 };
    enum { CODEC = 4, VALUES, BYTES = 7, DATA_START = 9, DICTIONARY_START = 11 };
    Thrift *thrift = &footer->thrift;
    int64_t numbers[DICTIONARY_START + 1] = {0};
    bool is_elsewhere = false;
    for (ThriftField field = {0}; thrift_next(thrift, &field);) {
        int64_t before = thrift->offset;
        if (field.id == METADATA)
            thrift_integers(thrift, field, numbers, COUNT_OF(numbers));
        else
            thrift_skip(thrift, field);
        is_elsewhere |= field.id == OTHER_FILE && thrift->offset - before > 1; // an empty name takes one byte
    }
    if (!thrift_check(thrift, error))
        return false;
    if (is_elsewhere)
        return fail(error, ERROR_BAD_DATASET, "it is only a summary of other Parquet files; name those");
    bool starts_with_dictionary = numbers[DICTIONARY_START] > 0 && numbers[DICTIONARY_START] < numbers[DATA_START];
    *chunk = (ParquetChunk){.start = numbers[starts_with_dictionary ? DICTIONARY_START : DATA_START],
                            .bytes = numbers[BYTES],
                            .values = numbers[VALUES],
                            .codec = numbers[CODEC]};
    return (chunk->bytes >= 0 && chunk->bytes <= footer->start) ||
           fail_damaged(error, "a column is larger than the file");
}

bool parquet_footer_next_group(ParquetFooter *footer, int64_t *rows, ParquetChunk *chunks, Error *error) {
    enum { CHUNKS = 1, ROWS = 3 };
    Thrift *thrift = &footer->thrift;
    int64_t count = -1;
    *rows = -1;
    footer->groups_left--;
    for (ThriftField field = {0}; thrift_next(thrift, &field);) {
        if (field.id == ROWS) {
            *rows = thrift_integer(thrift, field);
        } else if (field.id != CHUNKS) {
            thrift_skip(thrift, field);
        } else if ((count = thrift_list(thrift, field)) != (int64_t)footer->column_count) {
            break;
        } else {
            for (int64_t i = 0; i < count; i++)
                if (!read_chunk(footer, &chunks[i], error))
                    return false;
        }
    }
    return thrift_check(thrift, error) && ((*rows >= 0 && count == (int64_t)footer->column_count) ||
                                           fail_damaged(error, "a row group does not fit the schema"));
}
