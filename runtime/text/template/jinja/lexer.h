// A template's source as lexemes, with Jinja's control of white space.
#pragma once

#include "runtime/text/template/jinja/value.h"
#include "runtime/text/template/jinja/workspace.h"

typedef enum { LEXEME_END, LEXEME_TEXT, LEXEME_LITERAL, LEXEME_NAME, LEXEME_SIGN } LexemeKind;

// The marks {{ }} {% %} are signs too.
typedef struct Lexeme {
    LexemeKind kind;
    int line;
    Value value;
    struct Lexeme *next; // the end's is itself
} Lexeme;

const Lexeme *lex_template(Workspace *workspace, const char *source);
