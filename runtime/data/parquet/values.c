#include "runtime/data/parquet/values.h"

#include <math.h>
#include <time.h>

#include "runtime/common/base/json.h"
#include "runtime/common/base/json_view.h"
#include "runtime/common/base/utf8.h"
#include "runtime/data/parquet/file.h"

enum { MAX_DECIMAL_BYTES = 32, MAX_DECIMAL_DIGITS = 77, DAY_SECONDS = 86400, NANOSECONDS = 1000000000 };

// Text

static bool needs_escape(uint8_t c) {
    return c < 0x20 || c == '"' || c == '\\';
}

// Eight bytes at a time: subtracting borrows from the top bit of a byte that is too small, or zero after the xor.
static size_t plain_length(ParquetSpan text) {
    const uint64_t ONES = 0x0101010101010101;
    size_t at = 0;
    for (uint64_t word; text.size - at >= sizeof word; at += sizeof word) {
        memcpy(&word, text.at + at, sizeof word);
        uint64_t borrows = (word - ONES * 0x20) | ((word ^ ONES * '"') - ONES) | ((word ^ ONES * '\\') - ONES);
        if ((borrows &= ~word & ONES * 0x80))
            return at + (size_t)__builtin_ctzll(borrows) / 8;
    }
    while (at < text.size && !needs_escape(text.at[at]))
        at++;
    return at;
}

bool parquet_print_text(ParquetSpan text, Buffer *json, Error *error) {
    static const char LETTERS[] = {['\t'] = 't', ['\n'] = 'n', ['\r'] = 'r', ['"'] = '"', ['\\'] = '\\'};
    static const char HEX[] = "0123456789abcdef";
    size_t valid = utf8_valid_prefix((const char *)text.at, text.size);
    if (valid < text.size)
        return fail(error, ERROR_BAD_DATASET, "it holds bytes that are not UTF-8 text, from byte %zu (0x%02X) on",
                    valid + 1, text.at[valid]);
    buffer_append(json, "\"", 1);
    for (ParquetSpan part; span_take(&text, plain_length(text), &part);) {
        buffer_append(json, part.at, part.size);
        if (!span_take(&text, 1, &part))
            break;
        uint8_t c = *part.at;
        if (LETTERS[c])
            buffer_append(json, (char[]){'\\', LETTERS[c]}, 2);
        else
            buffer_append(json, (char[]){'\\', 'u', '0', '0', HEX[c >> 4], HEX[c & 15]}, 6);
    }
    buffer_append(json, "\"", 1);
    return true;
}

static bool print_text(const ParquetType *type, ParquetSpan value, Buffer *json, Error *error) {
    (void)type;
    return parquet_print_text(value, json, error);
}

bool parquet_print_outline(const ParquetType *type, ParquetSpan value, Buffer *json, Error *error) {
    (void)type, (void)error;
    buffer_append_text(json, value.size ? "\"?\"" : "\"\"");
    return true;
}

// Checked by itself, or text that is not one value could pass for other members of the row.
static bool print_json(const ParquetType *type, ParquetSpan value, Buffer *json, Error *error) {
    (void)type;
    JsonView view;
    if (!json_view((const char *)value.at, value.size, (JsonRules){JSON_MAX_DEPTH, .nan_is_null = true}, &view, error))
        return fail_within(error, ERROR_BAD_DATASET, "invalid JSON");
    buffer_append(json, view.start, (size_t)(view.end - view.start));
    return true;
}

static bool print_uuid(const ParquetType *type, ParquetSpan value, Buffer *json, Error *error) {
    (void)type, (void)error;
    for (size_t i = 0; i < value.size; i++)
        buffer_printf(json, "%s%02x", i == 0 ? "\"" : i >= 4 && i <= 10 && i % 2 == 0 ? "-" : "", value.at[i]);
    buffer_append(json, "\"", 1);
    return true;
}

// Numbers

static bool print_boolean(const ParquetType *type, ParquetSpan value, Buffer *json, Error *error) {
    (void)type, (void)error;
    buffer_append_text(json, *value.at ? "true" : "false");
    return true;
}

static int64_t integer_of(ParquetSpan value) {
    int32_t narrow;
    int64_t wide;
    if (value.size == sizeof narrow) {
        memcpy(&narrow, value.at, sizeof narrow);
        return narrow;
    }
    memcpy(&wide, value.at, sizeof wide);
    return wide;
}

// A column of token ids is little else, and printf would take most of its time.
static void print_digits(bool is_negative, uint64_t magnitude, Buffer *json) {
    char text[21], *end = text + sizeof text, *at = end;
    do
        *--at = (char)('0' + magnitude % 10);
    while (magnitude /= 10);
    if (is_negative)
        *--at = '-';
    buffer_append(json, at, (size_t)(end - at));
}

static bool print_integer(const ParquetType *type, ParquetSpan value, Buffer *json, Error *error) {
    (void)error;
    int64_t number = integer_of(value);
    if (type->meaning == MEANS_UNSIGNED)
        print_digits(false, value.size == 4 ? (uint32_t)number : (uint64_t)number, json);
    else
        print_digits(number < 0, number < 0 ? -(uint64_t)number : (uint64_t)number, json);
    return true;
}

static double double_of(ParquetSpan value) {
    union {
        uint16_t half;
        float single;
        double full;
    } number;
    memcpy(&number, value.at, value.size);
    if (value.size != sizeof number.half)
        return value.size == sizeof number.single ? number.single : number.full;
    int exponent = number.half >> 10 & 31, fraction = number.half & 1023;
    double magnitude = exponent == 31 ? (fraction ? NAN : INFINITY)
                       : exponent     ? ldexp(1024 + fraction, exponent - 25)
                                      : ldexp(fraction, -24);
    return number.half >> 15 ? -magnitude : magnitude;
}

static bool print_float(const ParquetType *type, ParquetSpan value, Buffer *json, Error *error) {
    (void)type, (void)error;
    double number = double_of(value);
    if (!isfinite(number)) {
        buffer_append_text(json, isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity");
    } else if (number == trunc(number) && fabs(number) < 1e17) { // beyond that, an exponent marks it as a float
        print_digits(signbit(number), (uint64_t)fabs(number), json);
        buffer_append(json, ".0", 2);
    } else {
        json_print_number(json, number);
    }
    return true;
}

// In two's complement: an integer's bytes start from the lowest, and others from the highest.
static bool print_decimal(const ParquetType *type, ParquetSpan value, Buffer *json, Error *error) {
    if (value.size == 0 || value.size > MAX_DECIMAL_BYTES)
        return fail(error, ERROR_BAD_DATASET, "it holds a decimal of %zu bytes, which is not read", value.size);
    bool lowest_first = type->storage == STORED_INT32 || type->storage == STORED_INT64;
    bool is_negative = value.at[lowest_first ? value.size - 1 : 0] >> 7;
    uint8_t digits[MAX_DECIMAL_DIGITS + 1] = {0}; // from the lowest
    int64_t count = type->scale + 1;
    for (size_t i = 0; i < value.size; i++) {
        unsigned carry = value.at[lowest_first ? value.size - 1 - i : i];
        if (is_negative)
            carry = 255 - carry + (i == value.size - 1);
        int64_t place = 0;
        for (; place < count || carry; place++, carry /= 10)
            digits[place] = (carry += 256U * digits[place]) % 10;
        count = place;
    }
    buffer_append(json, "-", is_negative);
    while (count--) {
        buffer_append(json, ".", count + 1 == type->scale);
        buffer_append(json, &(char){(char)('0' + digits[count])}, 1);
    }
    return true;
}

// Dates and times

static void print_moment(const ParquetType *type, time_t seconds, int64_t nanoseconds, Buffer *json) {
    struct tm moment;
    gmtime_r(&seconds, &moment); // no count of milliseconds is beyond its range
    bool has_date = type->meaning != MEANS_TIME, has_time = type->meaning != MEANS_DATE;
    buffer_append(json, "\"", 1);
    if (has_date)
        buffer_printf(json, "%04d-%02d-%02d%s", moment.tm_year + 1900, moment.tm_mon + 1, moment.tm_mday,
                      has_time ? "T" : "");
    if (has_time)
        buffer_printf(json, "%02d:%02d:%02d", moment.tm_hour, moment.tm_min, moment.tm_sec);
    if (nanoseconds % 1000)
        buffer_printf(json, ".%09lld", (long long)nanoseconds);
    else if (nanoseconds)
        buffer_printf(json, ".%06lld", (long long)nanoseconds / 1000);
    buffer_append_text(json, type->meaning == MEANS_TIMESTAMP && type->is_utc ? "+00:00\"" : "\"");
}

static bool print_time(const ParquetType *type, ParquetSpan value, Buffer *json, Error *error) {
    enum { JULIAN_DAY_OF_1970 = 2440588 };
    int64_t days = 0, ticks = integer_of(value), scale = type->scale;
    if (type->meaning == MEANS_DATE) {
        days = ticks;
        ticks = 0;
    } else if (type->storage == STORED_INT96) { // nanoseconds, then the day
        days = integer_of((ParquetSpan){value.at + 8, 4}) - JULIAN_DAY_OF_1970;
        scale = 9;
    }
    int64_t per_second = scale == 3 ? 1000 : scale == 6 ? 1000000 : NANOSECONDS;
    if (type->meaning == MEANS_TIME && (ticks < 0 || ticks >= DAY_SECONDS * per_second))
        return fail(error, ERROR_BAD_DATASET, "it holds a time of day that is not within a day");
    int64_t seconds = ticks / per_second - (ticks % per_second < 0),
            rest = (ticks % per_second + per_second) % per_second;
    print_moment(type, days * DAY_SECONDS + seconds, rest * (NANOSECONDS / per_second), json);
    return true;
}

// Choosing

// NULL if the type's storage or its other particulars do not suit its meaning.
static ValuePrinter *printer_of(const ParquetType *type) {
    static ValuePrinter *const BY_STORAGE[] = {
        [STORED_BOOLEAN] = print_boolean, [STORED_INT32] = print_integer,    [STORED_INT64] = print_integer,
        [STORED_INT96] = print_time,      [STORED_FLOAT] = print_float,      [STORED_DOUBLE] = print_float,
        [STORED_BYTES] = print_text,      [STORED_FIXED_BYTES] = print_text, [STORED_NOTHING] = NULL};
    bool is_fixed = type->storage == STORED_FIXED_BYTES;
    if (is_fixed && (type->width <= 0 || type->width > INT32_MAX))
        return NULL;
    ValuePrinter *plain = BY_STORAGE[type->storage];
    bool is_integer = plain == print_integer, is_bytes = plain == print_text;
    switch (type->meaning) {
    case MEANS_ITSELF:
    case MEANS_NULL:
        return plain;
    case MEANS_STRING:
    case MEANS_ENUM:
        return is_bytes ? print_text : NULL;
    case MEANS_JSON:
        return is_bytes ? print_json : NULL;
    case MEANS_INTEGER:
    case MEANS_UNSIGNED:
        return is_integer ? print_integer : NULL;
    case MEANS_DECIMAL:
        return (is_integer || is_bytes) && (uint64_t)type->scale < MAX_DECIMAL_DIGITS ? print_decimal : NULL;
    case MEANS_DATE:
        return type->storage == STORED_INT32 ? print_time : NULL;
    case MEANS_TIME:
    case MEANS_TIMESTAMP:
        return is_integer && (type->scale == 3 || type->scale == 6 || type->scale == 9) ? print_time : NULL;
    case MEANS_UUID:
        return is_fixed && type->width == 16 ? print_uuid : NULL;
    case MEANS_FLOAT16:
        return is_fixed && type->width == 2 ? print_float : NULL;
    default:
        return NULL;
    }
}

ValuePrinter *parquet_printer(const ParquetType *type, Error *error) {
    static const char *const UNREAD[MEANS_UNSIGNED + 1] = {[MEANS_INTERVAL] = "INTERVAL",
                                                           [MEANS_BSON] = "BSON",
                                                           [MEANS_VARIANT] = "VARIANT",
                                                           [MEANS_GEOMETRY] = "GEOMETRY",
                                                           [MEANS_GEOGRAPHY] = "GEOGRAPHY"};
    ValuePrinter *printer = printer_of(type);
    if (!printer)
        error_set(error, ERROR_BAD_DATASET,
                  "its type is %s, which is not read; save it as text or JSON, or leave it out",
                  UNREAD[type->meaning] ? UNREAD[type->meaning] : "an unknown or malformed one");
    return printer;
}
