#include "runtime/text/template/jinja/parser.h"

#include "runtime/text/template/jinja/builtins.h"
#include "runtime/text/template/jinja/functions.h"

enum { MAX_NESTING = 200 };

bool comes_next(const Parser *parser, const char *word) {
    return (parser->at->kind == LEXEME_NAME || parser->at->kind == LEXEME_SIGN) && spells(parser->at->value, word);
}

Value take_lexeme(Parser *parser) {
    Value value = parser->at->value;
    parser->at = parser->at->next;
    parser->workspace->line = parser->at->line;
    return value;
}

bool take_word(Parser *parser, const char *word) {
    bool comes = comes_next(parser, word);
    if (comes)
        take_lexeme(parser);
    return comes;
}

void refuse_lexeme(Parser *parser, const char *expected) {
    const Lexeme *found = parser->at;
    if (found->kind == LEXEME_NAME || found->kind == LEXEME_SIGN)
        workspace_fail(parser->workspace, "expected %s, and found %.*s", expected, SHOWN(found->value));
    workspace_fail(parser->workspace, "expected %s, and found %s", expected,
                   found->kind == LEXEME_END ? "the end" : "a literal");
}

void expect_word(Parser *parser, const char *word) {
    if (!take_word(parser, word))
        refuse_lexeme(parser, word);
}

Value expect_name(Parser *parser) {
    if (parser->at->kind != LEXEME_NAME)
        refuse_lexeme(parser, "a name");
    return take_lexeme(parser);
}

void parser_descend(Parser *parser) {
    if (++parser->depth > MAX_NESTING)
        workspace_fail(parser->workspace, "it is nested too deeply");
}

Expression *new_expression(Parser *parser, ExpressionKind kind, Expression *subject, Expression *list) {
    Expression *expression = workspace_allocate(parser->workspace, 1, sizeof *expression);
    *expression = (Expression){.kind = kind, .subject = subject, .list = list};
    return expression;
}

Expression *new_constant(Parser *parser, Value value) {
    Expression *constant = new_expression(parser, EXPRESSION_CONSTANT, NULL, NULL);
    constant->value = value;
    return constant;
}

void add_variable(Jinja *jinja, Value name) {
    if (jinja->variable_count == MAX_VARIABLES)
        workspace_fail(&jinja->workspace, "it has more than %d variables", MAX_VARIABLES);
    const Builtin *function = builtin_named(FUNCTIONS, name);
    jinja->variables[jinja->variable_count] = name;
    jinja->globals[jinja->variable_count] =
        function ? builtin_value(&jinja->workspace, function, NONE) : undefined_value(name);
    jinja->variable_count++;
}

Expression *new_variable(Parser *parser, Value name) {
    Expression *variable = new_expression(parser, EXPRESSION_VARIABLE, NULL, NULL);
    variable->variable = variable_named(parser->jinja, name);
    if (variable->variable == parser->jinja->variable_count)
        add_variable(parser->jinja, name);
    return variable;
}
