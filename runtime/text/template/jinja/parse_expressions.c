#include "runtime/text/template/jinja/parse_expressions.h"

#include "runtime/text/template/jinja/builtins.h"
#include "runtime/text/template/jinja/filters.h"
#include "runtime/text/template/jinja/operators.h"
#include "runtime/text/template/jinja/predicates.h"
#include "runtime/text/template/jinja/subscripts.h"

// For a list whose items have commas between them, and perhaps one after. Takes the closing sign.
static bool list_goes_on(Parser *parser, bool is_first, const char *closer) {
    if (is_first || take_word(parser, ","))
        return !take_word(parser, closer);
    expect_word(parser, closer);
    return false;
}

static Expression *parse_display(Parser *parser, ExpressionKind kind, const char *closer) {
    Expression *first = NULL, **last = &first;
    for (bool is_first = true; list_goes_on(parser, is_first, closer); is_first = false) {
        *last = parse_expression(parser);
        last = &(*last)->next;
        if (kind == EXPRESSION_DICTIONARY) {
            expect_word(parser, ":");
            *last = parse_expression(parser);
            last = &(*last)->next;
        }
    }
    return new_expression(parser, kind, NULL, first);
}

static Expression *parse_literal(Parser *parser) {
    Value value = take_lexeme(parser);
    while (value.type == TYPE_STRING && parser->at->kind == LEXEME_LITERAL && parser->at->value.type == TYPE_STRING) {
        Value more = take_lexeme(parser);
        value.text = workspace_join(parser->workspace, value.text, value.length, more.text, more.length);
        value.length += more.length;
    }
    return new_constant(parser, value);
}

static Expression *parse_primary(Parser *parser) {
    if (parser->at->kind == LEXEME_LITERAL)
        return parse_literal(parser);
    if (take_word(parser, "true") || take_word(parser, "True"))
        return new_constant(parser, boolean_value(true));
    if (take_word(parser, "false") || take_word(parser, "False"))
        return new_constant(parser, boolean_value(false));
    if (take_word(parser, "none") || take_word(parser, "None"))
        return new_constant(parser, NONE);
    if (parser->at->kind == LEXEME_NAME)
        return new_variable(parser, take_lexeme(parser));
    if (take_word(parser, "["))
        return parse_display(parser, EXPRESSION_LIST, "]");
    if (take_word(parser, "{"))
        return parse_display(parser, EXPRESSION_DICTIONARY, "}");
    if (!take_word(parser, "("))
        refuse_lexeme(parser, "an expression");
    Expression *inner =
        comes_next(parser, ")") ? new_expression(parser, EXPRESSION_TUPLE, NULL, NULL) : parse_tuple(parser, true);
    expect_word(parser, ")");
    return inner;
}

// From just past the opening bracket.
static Expression *parse_arguments(Parser *parser) {
    Expression *first = NULL, **last = &first;
    Value keyword = {0};
    for (; list_goes_on(parser, !first, ")"); last = &(*last)->next) {
        if (comes_next(parser, "*"))
            workspace_fail(parser->workspace, "unpacking arguments with * is not implemented");
        const Lexeme *second = parser->at->next;
        if (take_word(parser, "**")) {
            keyword = NONE;
        } else if (keyword.type != TYPE_MISSING || (second->kind == LEXEME_SIGN && spells(second->value, "="))) {
            keyword = expect_name(parser);
            expect_word(parser, "=");
        }
        *last = parse_expression(parser);
        (*last)->keyword = keyword;
    }
    return first;
}

static Expression *parse_bound(Parser *parser) {
    return comes_next(parser, ":") || comes_next(parser, "]") ? new_constant(parser, NONE) : parse_expression(parser);
}

static Expression *parse_subscript(Parser *parser, Expression *subject) {
    Expression *first = comes_next(parser, ":") ? new_constant(parser, NONE) : parse_expression(parser);
    bool is_slice = take_word(parser, ":");
    if (is_slice) {
        first->next = parse_bound(parser);
        first->next->next = take_word(parser, ":") ? parse_bound(parser) : new_constant(parser, NONE);
    }
    expect_word(parser, "]");
    return new_expression(parser, is_slice ? EXPRESSION_SLICE : EXPRESSION_ITEM, subject, first);
}

static Expression *parse_attribute(Parser *parser, Expression *subject) {
    if (parser->at->value.type == TYPE_INTEGER)
        return new_expression(parser, EXPRESSION_ITEM, subject, parse_literal(parser));
    Expression *attribute = new_expression(parser, EXPRESSION_ATTRIBUTE, subject, NULL);
    attribute->value = expect_name(parser);
    attribute->may_be_method = names_a_method(attribute->value);
    return attribute;
}

static Expression *parse_postfixes(Parser *parser, Expression *subject) {
    for (;;) {
        if (take_word(parser, "."))
            subject = parse_attribute(parser, subject);
        else if (take_word(parser, "["))
            subject = parse_subscript(parser, subject);
        else if (take_word(parser, "("))
            subject = new_expression(parser, EXPRESSION_CALL, subject, parse_arguments(parser));
        else
            return subject;
    }
}

static Expression *new_filter(Parser *parser, const Builtin *table, Expression *subject) {
    Expression *filter = new_expression(parser, EXPRESSION_FILTER, subject, NULL);
    filter->value = expect_name(parser);
    filter->filter = builtin_named(table, filter->value);
    return filter;
}

Expression *parse_filter(Parser *parser, Expression *subject) {
    Expression *filter = new_filter(parser, FILTERS, subject);
    filter->list = take_word(parser, "(") ? parse_arguments(parser) : NULL;
    return filter;
}

// One argument needs no brackets.
static Expression *parse_test(Parser *parser, Expression *subject) {
    bool is_negated = take_word(parser, "not");
    Expression *test = new_filter(parser, TESTS, subject);
    bool is_operand = parser->at->kind != LEXEME_SIGN || comes_next(parser, "[") || comes_next(parser, "{");
    if (take_word(parser, "("))
        test->list = parse_arguments(parser);
    else if (is_operand && !comes_next(parser, "else") && !comes_next(parser, "or") && !comes_next(parser, "and"))
        test->list = parse_postfixes(parser, parse_primary(parser));
    return is_negated ? new_expression(parser, EXPRESSION_NOT, test, NULL) : test;
}

static Expression *new_binary(Parser *parser, Operator sign, Expression *left, Expression *right) {
    Expression *binary = new_expression(parser, EXPRESSION_BINARY, left, right);
    binary->sign = sign;
    return binary;
}

static Expression *parse_signed(Parser *parser) {
    bool is_negative = take_word(parser, "-");
    if (!is_negative && !take_word(parser, "+"))
        return parse_postfixes(parser, parse_primary(parser));
    parser_descend(parser);
    Expression *operand = parse_signed(parser);
    parser->depth--;
    return new_binary(parser, is_negative ? OPERATOR_SUBTRACT : OPERATOR_ADD, new_constant(parser, integer_value(0)),
                      operand);
}

static Expression *parse_filtered(Parser *parser) {
    for (Expression *subject = parse_signed(parser);;) {
        if (take_word(parser, "|"))
            subject = parse_filter(parser, subject);
        else if (take_word(parser, "is"))
            subject = parse_test(parser, subject);
        else
            return subject;
    }
}

// OPERATOR_COUNT if none from `first` to `last` comes next.
static Operator take_operator(Parser *parser, Operator first, Operator last) {
    for (Operator sign = first; sign <= last; sign++)
        if (take_word(parser, OPERATOR_SIGNS[sign]))
            return sign;
    return OPERATOR_COUNT;
}

// Unlike Python's, Jinja's ** groups to the left as the others do.
static Expression *parse_arithmetic(Parser *parser, size_t level) {
    static const Operator LEVELS[][2] = {{OPERATOR_ADD, OPERATOR_SUBTRACT},
                                         {OPERATOR_JOIN, OPERATOR_JOIN},
                                         {OPERATOR_MULTIPLY, OPERATOR_MODULO},
                                         {OPERATOR_POWER, OPERATOR_POWER}};
    if (level == COUNT_OF(LEVELS))
        return parse_filtered(parser);
    Expression *left = parse_arithmetic(parser, level + 1);
    for (Operator sign; (sign = take_operator(parser, LEVELS[level][0], LEVELS[level][1])) != OPERATOR_COUNT;)
        left = new_binary(parser, sign, left, parse_arithmetic(parser, level + 1));
    return left;
}

static Operator take_comparison(Parser *parser) {
    if (!take_word(parser, "not"))
        return take_operator(parser, OPERATOR_EQUAL, OPERATOR_IN);
    expect_word(parser, "in");
    return OPERATOR_NOT_IN;
}

static Expression *parse_comparison(Parser *parser) {
    Expression *subject = parse_arithmetic(parser, 0), *first = NULL, **last = &first;
    for (Operator sign; (sign = take_comparison(parser)) != OPERATOR_COUNT; last = &(*last)->next) {
        *last = parse_arithmetic(parser, 0);
        (*last)->comparison = sign;
    }
    return first ? new_expression(parser, EXPRESSION_COMPARISON, subject, first) : subject;
}

static Expression *parse_negation(Parser *parser) {
    parser_descend(parser);
    Expression *result = take_word(parser, "not") ? new_expression(parser, EXPRESSION_NOT, parse_negation(parser), NULL)
                                                  : parse_comparison(parser);
    parser->depth--;
    return result;
}

static Expression *parse_conjunction(Parser *parser) {
    Expression *left = parse_negation(parser);
    while (take_word(parser, "and"))
        left = new_expression(parser, EXPRESSION_AND, left, parse_negation(parser));
    return left;
}

static Expression *parse_disjunction(Parser *parser) {
    Expression *left = parse_conjunction(parser);
    while (take_word(parser, "or"))
        left = new_expression(parser, EXPRESSION_OR, left, parse_conjunction(parser));
    return left;
}

Expression *parse_expression(Parser *parser) {
    parser_descend(parser);
    Expression *result = parse_disjunction(parser);
    while (take_word(parser, "if")) {
        Expression *condition = parse_disjunction(parser);
        result->next =
            take_word(parser, "else") ? parse_expression(parser) : new_constant(parser, undefined_value(NONE));
        result = new_expression(parser, EXPRESSION_CHOICE, condition, result);
    }
    parser->depth--;
    return result;
}

Expression *parse_tuple(Parser *parser, bool choices) {
    Expression *(*parse)(Parser *) = choices ? parse_expression : parse_disjunction;
    Expression *first = parse(parser), *last = first;
    if (!comes_next(parser, ","))
        return first;
    while (take_word(parser, ",") && !comes_next(parser, ")") && !comes_next(parser, "}}") && !comes_next(parser, "%}"))
        last = last->next = parse(parser);
    return new_expression(parser, EXPRESSION_TUPLE, NULL, first);
}
