#include "runtime/text/template/jinja/parse_statements.h"

#include "runtime/text/template/jinja/parse_expressions.h"

static Statement *parse_body(Parser *parser);

static Statement *new_statement(Parser *parser, StatementKind kind) {
    Statement *statement = workspace_allocate(parser->workspace, 1, sizeof *statement);
    *statement = (Statement){.kind = kind, .line = parser->at->line};
    return statement;
}

// From the end of the opening tag to the name of the one that ends the block.
static Statement *parse_block(Parser *parser, bool in_loop) {
    bool was_in_loop = parser->in_loop;
    take_word(parser, ":");
    expect_word(parser, "%}");
    parser_descend(parser);
    parser->in_loop = in_loop;
    Statement *body = parse_body(parser);
    parser->in_loop = was_in_loop;
    parser->depth--;
    return body;
}

// Each of these starts after the tag's name, and stops at the closing mark of the last tag.

static Statement *parse_if(Parser *parser) {
    Statement *first = NULL, **last = &first;
    do {
        Statement *branch = *last = new_statement(parser, STATEMENT_IF);
        branch->value = parse_tuple(parser, false);
        branch->body = parse_block(parser, parser->in_loop);
        last = &branch->otherwise;
    } while (take_word(parser, "elif"));
    if (take_word(parser, "else"))
        *last = parse_block(parser, parser->in_loop);
    expect_word(parser, "endif");
    return first;
}

static Expression *parse_target(Parser *parser);

static Expression *parse_one_target(Parser *parser) {
    if (take_word(parser, "(")) {
        parser_descend(parser);
        Expression *inner = parse_target(parser);
        parser->depth--;
        expect_word(parser, ")");
        return inner;
    }
    Expression *variable = new_variable(parser, expect_name(parser));
    if (!take_word(parser, "."))
        return variable;
    Expression *attribute = new_expression(parser, EXPRESSION_ATTRIBUTE, variable, NULL);
    attribute->value = expect_name(parser);
    return attribute;
}

// A variable, an attribute of a namespace, or a tuple of targets.
static Expression *parse_target(Parser *parser) {
    Expression *first = parse_one_target(parser), *last = first;
    while (take_word(parser, ","))
        last = last->next = parse_one_target(parser);
    return first->next ? new_expression(parser, EXPRESSION_TUPLE, NULL, first) : first;
}

static Statement *parse_for(Parser *parser) {
    Statement *loop = new_statement(parser, STATEMENT_FOR);
    loop->target = parse_target(parser);
    expect_word(parser, "in");
    loop->value = parse_tuple(parser, false);
    loop->condition = take_word(parser, "if") ? parse_expression(parser) : NULL;
    if (comes_next(parser, "recursive"))
        workspace_fail(parser->workspace, "recursive loops are not implemented");
    loop->body = parse_block(parser, true);
    loop->otherwise = take_word(parser, "else") ? parse_block(parser, parser->in_loop) : NULL;
    expect_word(parser, "endfor");
    return loop;
}

// What a block writes, through any filters.
static Expression *parse_filtered_block(Parser *parser, bool at_filter, const char *closer) {
    Expression *block = new_expression(parser, EXPRESSION_BLOCK, NULL, NULL), *value = block;
    for (; at_filter; at_filter = take_word(parser, "|"))
        value = parse_filter(parser, value);
    block->body = parse_block(parser, false);
    expect_word(parser, closer);
    return value;
}

static Statement *parse_set(Parser *parser) {
    Statement *set = new_statement(parser, STATEMENT_SET);
    set->target = parse_target(parser);
    set->value = take_word(parser, "=") ? parse_tuple(parser, true)
                                        : parse_filtered_block(parser, take_word(parser, "|"), "endset");
    return set;
}

static Statement *parse_filter_tag(Parser *parser) {
    Statement *print = new_statement(parser, STATEMENT_PRINT);
    print->value = parse_filtered_block(parser, true, "endfilter");
    return print;
}

static Statement *parse_macro(Parser *parser) {
    Statement *macro = new_statement(parser, STATEMENT_MACRO);
    macro->target = new_variable(parser, expect_name(parser));
    expect_word(parser, "(");
    for (Expression **last = &macro->parameters; !take_word(parser, ")"); last = &(*last)->next) {
        if (macro->parameters)
            expect_word(parser, ",");
        *last = new_variable(parser, expect_name(parser));
        (*last)->subject = take_word(parser, "=") ? parse_expression(parser) : NULL;
    }
    macro->body = parse_block(parser, false);
    expect_word(parser, "endmacro");
    return macro;
}

static Statement *parse_generation(Parser *parser) {
    Statement *generation = new_statement(parser, STATEMENT_GENERATION);
    parser->jinja->marks_generation = true;
    generation->body = parse_block(parser, false);
    expect_word(parser, "endgeneration");
    return generation;
}

static Statement *parse_jump(Parser *parser, StatementKind kind) {
    if (!parser->in_loop)
        workspace_fail(parser->workspace, "break and continue must stand directly in a loop");
    return new_statement(parser, kind);
}

static Statement *parse_tag(Parser *parser) {
    static const struct {
        const char *name;
        Statement *(*parse)(Parser *parser);
    } TAGS[] = {{"if", parse_if},       {"for", parse_for},           {"set", parse_set},
                {"macro", parse_macro}, {"filter", parse_filter_tag}, {"generation", parse_generation}};
    Value name = expect_name(parser);
    for (size_t i = 0; i < COUNT_OF(TAGS); i++)
        if (spells(name, TAGS[i].name))
            return TAGS[i].parse(parser);
    if (spells(name, "break") || spells(name, "continue"))
        return parse_jump(parser, spells(name, "break") ? STATEMENT_BREAK : STATEMENT_CONTINUE);
    workspace_fail(parser->workspace, "the tag %.*s is not implemented", SHOWN(name));
}

static bool ends_block(const Parser *parser) {
    Value name = parser->at->value;
    return comes_next(parser, "elif") || comes_next(parser, "else") ||
           (parser->at->kind == LEXEME_NAME && name.length > 3 && memcmp(name.text, "end", 3) == 0);
}

// Stops at the end, or at the name of a tag that ends a block.
static Statement *parse_body(Parser *parser) {
    Statement *first = NULL;
    for (Statement **last = &first; parser->at->kind != LEXEME_END; last = &(*last)->next) {
        if (take_word(parser, "{%")) {
            if (ends_block(parser))
                break;
            *last = parse_tag(parser);
            expect_word(parser, "%}");
            continue;
        }
        *last = new_statement(parser, STATEMENT_PRINT);
        if (take_word(parser, "{{")) {
            (*last)->value = parse_tuple(parser, true);
            expect_word(parser, "}}");
        } else {
            (*last)->value = new_constant(parser, take_lexeme(parser));
        }
    }
    return first;
}

Statement *parse_template(Parser *parser) {
    Statement *body = parse_body(parser);
    if (parser->at->kind != LEXEME_END)
        workspace_fail(parser->workspace, "%.*s has no block to end", SHOWN(parser->at->value));
    return body;
}
