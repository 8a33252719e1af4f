// The inside of the interpreter. It works straight from the list of lexemes: a branch that is not taken is parsed with
// `live` false, and a loop goes back in the list. After the first error every lexeme reads as the end.
#pragma once

#include "runtime/text/template/jinja/jinja.h"

typedef enum { LEXEME_END, LEXEME_TEXT, LEXEME_STRING, LEXEME_NUMBER, LEXEME_WORD } LexemeKind;

// Names, operators, and the marks {{ }} {% %} are all words.
typedef struct {
    LexemeKind kind;
    size_t text; // an offset in `texts`
} Lexeme;

struct Jinja {
    Buffer lexemes;  // of Lexeme; the last is LEXEME_END
    Buffer texts;    // each ends with a NUL
    Buffer literals; // of size_t, offsets in `texts`
};

typedef enum { UNDEFINED, NONE, BOOLEAN, INTEGER, STRING, LIST, MAPPING } Type;

typedef struct Value {
    Type type;
    int64_t number; // also a boolean's value and a list's length
    union {
        const char *text;
        struct Value *items;
        struct Binding **members; // shared between copies, which is how a namespace changes
    };
} Value;

// A newer binding hides an older one.
typedef struct Binding {
    const char *name;
    Value value;
    struct Binding *older;
} Binding;

enum { MAX_ARGUMENTS = 16 };

typedef struct {
    Value values[MAX_ARGUMENTS];      // undefined from `count` on
    const char *names[MAX_ARGUMENTS]; // NULL where given by position
    size_t count;
} CallArguments;

typedef struct {
    const Jinja *jinja;
    size_t at; // the next lexeme
    Binding *variables;
    Buffer *out;
    struct HeapBlock *blocks; // all memory, freed when the run ends
    size_t bytes, *budget;
    int depth;
    bool failed;
    Error *error;
} Machine;

// machine.c. Those that return a value give an undefined one on failure.
Value machine_fail(Machine *machine, const char *format, ...) PRINTF_LIKE(2);
// Counts work against the limit, and returns whether the run goes on.
bool machine_spend(Machine *machine, size_t steps);
// Zeroed. NULL on failure.
void *machine_allocate(Machine *machine, size_t size);
void machine_release(Machine *machine);
// Pair a successful machine_descend with `depth--`.
bool machine_descend(Machine *machine);
LexemeKind peek_kind(const Machine *machine);
bool peek_word(const Machine *machine, size_t ahead, const char *word);
const char *take_text(Machine *machine);
bool take_word(Machine *machine, const char *word);
void expect_word(Machine *machine, const char *word);
const char *expect_name(Machine *machine);

// values.c
static inline Value boolean_value(bool truth) {
    return (Value){.type = BOOLEAN, .number = truth};
}
static inline Value integer_value(int64_t number) {
    return (Value){.type = INTEGER, .number = number};
}
Value string_value(Machine *machine, const char *text, size_t length);
Value list_value(Machine *machine, int64_t length);
Value mapping_value(Machine *machine);
void bind_value(Machine *machine, Binding **newest, const char *name, Value value);
Value look_up(Machine *machine, const Binding *newest, const char *name);
bool is_true(Value value);
bool are_equal(Machine *machine, Value left, Value right);
const char *text_of(Machine *machine, Value value);
Value get_item(Machine *machine, Value container, Value key);
Value get_slice(Machine *machine, Value list, const Value bounds[3]);
Value apply_operator(Machine *machine, const char *name, Value left, Value right);

// builtins.c
Value call_function(Machine *machine, const char *name, const CallArguments *arguments);
Value call_method(Machine *machine, const char *name, Value self, const CallArguments *arguments);
Value apply_filter(Machine *machine, const char *name, Value value, const CallArguments *arguments);
bool apply_test(Machine *machine, const char *name, Value value, const CallArguments *arguments);

// expressions.c. Without `live` they only move past the expression.
Value read_expression(Machine *machine, bool live);
// The same without a trailing `if`, which after `for` means something else.
Value read_disjunction(Machine *machine, bool live);
