// How a column's values are stored, and what they stand for.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// With the format's numbers.
typedef enum {
    STORED_BOOLEAN,
    STORED_INT32,
    STORED_INT64,
    STORED_INT96,
    STORED_FLOAT,
    STORED_DOUBLE,
    STORED_BYTES,
    STORED_FIXED_BYTES,
    STORED_NOTHING, // a group
} ParquetStorage;

// The format's logical types with their numbers, then what only its older annotations or a flag can say.
typedef enum {
    MEANS_ITSELF,
    MEANS_STRING,
    MEANS_MAP,
    MEANS_LIST,
    MEANS_ENUM,
    MEANS_DECIMAL,
    MEANS_DATE,
    MEANS_TIME,
    MEANS_TIMESTAMP,
    MEANS_INTERVAL,
    MEANS_INTEGER,
    MEANS_NULL,
    MEANS_JSON,
    MEANS_BSON,
    MEANS_UUID,
    MEANS_FLOAT16,
    MEANS_VARIANT,
    MEANS_GEOMETRY,
    MEANS_GEOGRAPHY,
    MEANS_UNKNOWN,
    MEANS_UNSIGNED,
} ParquetMeaning;

typedef struct {
    ParquetStorage storage;
    ParquetMeaning meaning;
    int64_t width; // of a value in bytes; 0 if each has its own
    int64_t scale; // digits after the point, of a decimal or of a time in seconds
    bool is_utc;
} ParquetType;
