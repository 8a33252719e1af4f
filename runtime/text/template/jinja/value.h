// Python's values, as far as templates meet them. All but a namespace are immutable, so copies share their contents.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "runtime/text/template/jinja/jinja.h"

typedef enum {
    TYPE_MISSING, // an argument that was not given, which no template sees
    TYPE_UNDEFINED,
    TYPE_NONE,
    // Numbers
    TYPE_BOOLEAN,
    TYPE_INTEGER,
    TYPE_FLOAT,
    TYPE_DIGITS, // an integer beyond 64 bits, which can only be printed

    TYPE_STRING,
    // Those with `items`
    TYPE_LIST,
    TYPE_TUPLE,
    TYPE_VIEW,      // of a dictionary
    TYPE_GENERATOR, // what most filters give: true even when empty

    TYPE_RANGE,
    TYPE_DICTIONARY,
    TYPE_NAMESPACE,
    TYPE_LOOP,
    // Those that can be called
    TYPE_MACRO,
    TYPE_BUILTIN,
} ValueType;

typedef struct Value {
    ValueType type : 8;
    bool is_markup;  // a string from `safe` or `escape`, which escapes what is added to it
    uint32_t length; // the bytes of `text`, or the number of items
    union {
        int64_t integer; // also a boolean
        double real;
        const char *text; // valid UTF-8 with no terminator; for what is undefined, its name
        struct Value *items;
        const struct IntegerRange *range;
        struct Object *object;
        struct Loop *loop;
        const struct Macro *macro;
        const struct BoundBuiltin *bound;
    };
} Value;

typedef struct IntegerRange {
    int64_t start, step;
} IntegerRange;

typedef struct {
    Value key, value;
    const char *source; // the value's JSON, if it came from the variables
} ObjectMember;

// A dictionary or a namespace, in the order of insertion.
typedef struct Object {
    ObjectMember *members;
    size_t count, capacity;
    const char *source; // its JSON, if it came from the variables
    size_t empty_visit; // 1 + the index of its visit that wrote nothing, or 0
} Object;

enum { MAX_ARGUMENTS = 32 };

typedef struct {
    Value self; // of a method, filter or test
    size_t count, positional;
    Value values[MAX_ARGUMENTS], names[MAX_ARGUMENTS]; // only those after the positional ones have names
} CallArguments;

typedef Value BuiltinFunction(JinjaRun *run, const CallArguments *arguments);

// A function, method, filter or test. A table of them ends with {0}.
typedef struct {
    const char *name;
    BuiltinFunction *call;
    // Their names, with spaces between and * before one that must be given. `values` then has them in this order.
    // NULL to take the arguments as they come.
    const char *parameters;
} Builtin;

typedef struct BoundBuiltin {
    const Builtin *builtin;
    Value self;
} BoundBuiltin;

#define NONE ((Value){.type = TYPE_NONE})
#define STRING(literal) string_value(literal, sizeof(literal) - 1)
// For "%.*s" in a message.
#define SHOWN(string) (int)((string).length < 200 ? (string).length : 200), (string).text

static inline Value boolean_value(bool truth) {
    return (Value){.type = TYPE_BOOLEAN, .integer = truth};
}

static inline Value integer_value(int64_t integer) {
    return (Value){.type = TYPE_INTEGER, .integer = integer};
}

static inline Value float_value(double real) {
    return (Value){.type = TYPE_FLOAT, .real = real};
}

static inline Value string_value(const char *text, size_t length) {
    return (Value){.type = TYPE_STRING, .length = (uint32_t)length, .text = text};
}

// `name` may be anything, and is kept if it is a string.
static inline Value undefined_value(Value name) {
    name = name.type == TYPE_STRING ? name : STRING("");
    return (Value){.type = TYPE_UNDEFINED, .length = name.length, .text = name.text};
}

static inline bool is_whole(Value value) {
    return value.type == TYPE_BOOLEAN || value.type == TYPE_INTEGER;
}

static inline bool is_number(Value value) {
    return is_whole(value) || value.type == TYPE_FLOAT;
}

static inline double real_of(Value number) {
    return number.type == TYPE_FLOAT ? number.real : (double)number.integer;
}

static inline bool has_items(Value value) {
    return value.type >= TYPE_LIST && value.type <= TYPE_GENERATOR;
}

// Of a value that has items, or a range.
static inline Value item_at(Value sequence, size_t index) {
    if (sequence.type == TYPE_RANGE)
        return integer_value(sequence.range->start + (int64_t)index * sequence.range->step);
    return sequence.items[index];
}

// An optional argument may also be given as none.
static inline bool is_given(Value argument) {
    return argument.type != TYPE_MISSING && argument.type != TYPE_NONE;
}

static inline Value or_else(Value argument, Value usual) {
    return argument.type == TYPE_MISSING ? usual : argument;
}

static inline bool have_same_text(Value left, Value right) {
    return left.length == right.length && memcmp(left.text, right.text, left.length) == 0;
}

static inline bool spells(Value string, const char *name) {
    return have_same_text(string, string_value(name, strlen(name)));
}
