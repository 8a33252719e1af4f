// Reads a Python pickle as plain data. A call is written down as its name and arguments, and never made.
#pragma once

#include "runtime/common/base/error.h"
#include "runtime/model/weights/byte_cursor.h"

typedef enum {
    PICKLE_NONE,
    PICKLE_INTEGER,
    PICKLE_OTHER_NUMBER, // a float, or an integer beyond 64 bits; its value is not kept
    PICKLE_STRING,
    PICKLE_TUPLE,
    PICKLE_LIST,
    PICKLE_DICT,
    PICKLE_GLOBAL,
    PICKLE_CALL,
    PICKLE_REFERENCE, // a persistent id, which stands for something outside the pickle
} PickleKind;

// Values may be shared, and may contain themselves.
typedef struct PickleValue {
    PickleKind kind;
    int64_t integer;
    char *text;                          // of a string; of a global or a call, "module.name"
    const struct PickleValue *arguments; // a call's tuple, or a reference's id
    bool has_state;                      // a call's result was given attributes, which are not kept
    // Of a tuple or a list. Those of a dict, and those set on a call's result, are keys and values in turn.
    const struct PickleValue **items;
    size_t count, capacity;
    struct PickleValue *older;
} PickleValue;

// Owns the values that were read with it. Set `allows` and zero the rest.
typedef struct {
    bool (*allows)(const char *global); // any other global is refused by name
    PickleValue *newest;
} PickleReader;

// Reads one pickle of protocol 2 or later, and leaves the cursor after it. Damage is ERROR_BAD_MODEL.
const PickleValue *pickle_read(PickleReader *reader, ByteCursor *cursor, Error *error);
void pickle_reader_free(PickleReader *reader);
