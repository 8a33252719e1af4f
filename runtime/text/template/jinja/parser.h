// The steps that the parsers of expressions and of statements share.
#pragma once

#include "runtime/text/template/jinja/lexer.h"
#include "runtime/text/template/jinja/syntax.h"

typedef struct {
    Jinja *jinja;
    Workspace *workspace;
    const Lexeme *at;
    int depth;
    bool in_loop;
} Parser;

bool comes_next(const Parser *parser, const char *word);
Value take_lexeme(Parser *parser);
bool take_word(Parser *parser, const char *word);
_Noreturn void refuse_lexeme(Parser *parser, const char *expected);
void expect_word(Parser *parser, const char *word);
Value expect_name(Parser *parser);
// Pair it with `depth--`.
void parser_descend(Parser *parser);
Expression *new_expression(Parser *parser, ExpressionKind kind, Expression *subject, Expression *list);
Expression *new_constant(Parser *parser, Value value);
Expression *new_variable(Parser *parser, Value name);
// The first that is added must be `loop`.
void add_variable(Jinja *jinja, Value name);
