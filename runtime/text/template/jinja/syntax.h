// A compiled template. All of it lies in the workspace of its Jinja.
#pragma once

#include "runtime/text/template/jinja/value.h"
#include "runtime/text/template/jinja/workspace.h"

typedef enum {
    OPERATOR_ADD,
    OPERATOR_SUBTRACT,
    OPERATOR_JOIN,
    OPERATOR_MULTIPLY,
    OPERATOR_DIVIDE,
    OPERATOR_FLOOR_DIVIDE,
    OPERATOR_MODULO,
    OPERATOR_POWER,
    OPERATOR_EQUAL,
    OPERATOR_UNEQUAL,
    OPERATOR_LESS,
    OPERATOR_AT_MOST,
    OPERATOR_GREATER,
    OPERATOR_AT_LEAST,
    OPERATOR_IN,
    OPERATOR_NOT_IN,
    OPERATOR_COUNT
} Operator;

typedef enum {
    EXPRESSION_CONSTANT,   // value
    EXPRESSION_VARIABLE,   // variable
    EXPRESSION_LIST,       // [list]
    EXPRESSION_TUPLE,      // (list)
    EXPRESSION_DICTIONARY, // {list}, in which keys and values alternate
    EXPRESSION_ATTRIBUTE,  // subject.value
    EXPRESSION_ITEM,       // subject[list]
    EXPRESSION_SLICE,      // subject[list], which has three bounds
    EXPRESSION_CALL,       // subject(list)
    EXPRESSION_FILTER,     // subject | value(list), and subject is value(list)
    EXPRESSION_BINARY,     // subject operator list
    EXPRESSION_COMPARISON, // subject, and each of list after its own operator
    EXPRESSION_AND,        // subject and list
    EXPRESSION_OR,         // subject or list
    EXPRESSION_NOT,        // not subject
    EXPRESSION_CHOICE,     // the first of list if subject, else its second
    EXPRESSION_BLOCK,      // what body writes
} ExpressionKind;

typedef struct Expression {
    ExpressionKind kind;
    struct Expression *subject, *list;
    Value value;
    size_t variable;       // an index into the Jinja's `variables`
    Operator sign;         // of a binary expression
    const Builtin *filter; // NULL if it is not implemented, which matters only once it is reached
    bool may_be_method;    // an attribute whose name is that of some type's method
    struct Statement *body;

    // As one of a list
    struct Expression *next;
    Value keyword;       // of an argument: missing if it has none, and none for a dictionary after **
    Operator comparison; // with the one before
} Expression;

typedef enum {
    STATEMENT_PRINT, // value
    STATEMENT_IF,    // if value, body, else otherwise
    STATEMENT_FOR,   // for target in value if condition, body, else otherwise
    STATEMENT_BREAK,
    STATEMENT_CONTINUE,
    STATEMENT_SET,        // target = value
    STATEMENT_MACRO,      // target(parameters), body
    STATEMENT_GENERATION, // body
} StatementKind;

typedef struct Statement {
    StatementKind kind;
    int line;
    Expression *target, *value, *condition;
    Expression *parameters; // variables, each with any default as its subject
    struct Statement *body, *otherwise, *next;
} Statement;

enum { MAX_VARIABLES = 1024, LOOP_VARIABLE = 0 };

struct Jinja {
    Workspace workspace;
    Statement *body;
    Value variables[MAX_VARIABLES]; // their names
    Value globals[MAX_VARIABLES];   // what each is unless a rendering gives it
    size_t variable_count;
    bool marks_generation;
};

// `variable_count` if it has none.
static inline size_t variable_named(const Jinja *jinja, Value name) {
    size_t index = 0;
    while (index < jinja->variable_count && !have_same_text(jinja->variables[index], name))
        index++;
    return index;
}
