#include "runtime/text/template/jinja/interpreter.h"

#include "runtime/text/template/jinja/builtins.h"
#include "runtime/text/template/jinja/loops.h"
#include "runtime/text/template/jinja/operators.h"
#include "runtime/text/template/jinja/print.h"
#include "runtime/text/template/jinja/run.h"
#include "runtime/text/template/jinja/scopes.h"
#include "runtime/text/template/jinja/slices.h"
#include "runtime/text/template/jinja/subscripts.h"
#include "runtime/text/template/jinja/values.h"

static Value evaluate_expression(JinjaRun *run, const Expression *expression);
static Flow execute_block(JinjaRun *run, const Statement *body);

static size_t count_expressions(const Expression *list) {
    size_t count = 0;
    for (; list; list = list->next)
        count++;
    return count;
}

static Value make_sequence(JinjaRun *run, ValueType type, const Expression *list) {
    Value sequence = new_sequence(run, type, count_expressions(list));
    for (; list; list = list->next)
        sequence.items[sequence.length++] = evaluate_expression(run, list);
    return sequence;
}

static Value make_dictionary(JinjaRun *run, const Expression *list) {
    Value dictionary = new_object(run, TYPE_DICTIONARY, count_expressions(list) / 2);
    for (; list; list = list->next->next) {
        Value key = evaluate_expression(run, list);
        set_member(run, dictionary.object, key, evaluate_expression(run, list->next));
    }
    return dictionary;
}

// Calls

static void add_argument(JinjaRun *run, CallArguments *arguments, Value name, Value value) {
    if (arguments->count == MAX_ARGUMENTS)
        run_fail(run, "a call has more than %d arguments", MAX_ARGUMENTS);
    arguments->positional += name.type == TYPE_MISSING;
    arguments->names[arguments->count] = name;
    arguments->values[arguments->count++] = value;
}

static void add_members(JinjaRun *run, CallArguments *arguments, Value dictionary) {
    if (dictionary.type != TYPE_DICTIONARY)
        refuse_value(run, "take named arguments from", dictionary);
    const Object *object = dictionary.object;
    for (const ObjectMember *member = object->members; member < object->members + object->count; member++)
        add_argument(run, arguments, need_string(run, member->key), read_member(run, member));
}

static void gather_arguments(JinjaRun *run, Value self, const Expression *list, CallArguments *arguments) {
    arguments->self = self;
    arguments->count = arguments->positional = 0;
    for (; list; list = list->next) {
        if (list->keyword.type == TYPE_NONE)
            add_members(run, arguments, evaluate_expression(run, list));
        else
            add_argument(run, arguments, list->keyword, evaluate_expression(run, list));
    }
}

static Value call_with(JinjaRun *run, const Builtin *builtin, Value self, const Expression *list) {
    CallArguments arguments;
    gather_arguments(run, self, list, &arguments);
    return call_builtin(run, builtin, &arguments);
}

static void bind_parameters(JinjaRun *run, const Statement *macro, const CallArguments *arguments) {
    size_t place = 0, used = 0;
    for (const Expression *parameter = macro->parameters; parameter; parameter = parameter->next, place++) {
        Value name = run->jinja->variables[parameter->variable];
        Value value = argument_for(arguments, place, name);
        used += value.type != TYPE_MISSING;
        if (value.type == TYPE_MISSING)
            value = parameter->subject ? evaluate_expression(run, parameter->subject) : undefined_value(name);
        bind_variable(run, parameter->variable, value);
        spend(run, 1);
    }
    if (used < arguments->count)
        run_fail(run, "the macro %.*s is given an argument that it does not take",
                 SHOWN(run->jinja->variables[macro->target->variable]));
}

static void write_macro(JinjaRun *run, const Macro *macro, const Expression *list) {
    CallArguments arguments;
    gather_arguments(run, NONE, list, &arguments);
    const Scope *live = run->scope;
    while (live && live != macro->home)
        live = live->caller;
    if (live != macro->home)
        run_fail(run, "calling a macro after the block that defines it has ended is not implemented");
    int line = run->workspace.line;
    Scope scope;
    enter_scope(run, &scope, macro->home);
    bind_parameters(run, macro->definition, &arguments);
    execute_body(run, macro->definition->body);
    leave_scope(run);
    run->workspace.line = line;
}

// Pair it with end_capture.
static size_t start_capture(JinjaRun *run) {
    run->captures++;
    return run->out.length;
}

static Value end_capture(JinjaRun *run, size_t start) {
    run->captures--;
    return take_written(run, start);
}

static Value evaluate_call(JinjaRun *run, const Expression *call) {
    const Expression *subject = call->subject;
    Value callee;
    if (subject->kind == EXPRESSION_ATTRIBUTE) {
        Value self = evaluate_expression(run, subject->subject);
        const Builtin *method = method_named(self.type, subject->value);
        if (method)
            return call_with(run, method, self, call->list);
        if ((callee = get_attribute(run, self, subject->value, false)).type == TYPE_UNDEFINED)
            run_fail(run, "the method %.*s is not implemented for %s", SHOWN(subject->value), type_name(self));
    } else {
        callee = evaluate_expression(run, subject);
    }
    if (callee.type == TYPE_BUILTIN)
        return call_with(run, callee.bound->builtin, callee.bound->self, call->list);
    if (callee.type != TYPE_MACRO)
        refuse_value(run, "call", callee);
    size_t start = start_capture(run);
    write_macro(run, callee.macro, call->list);
    return end_capture(run, start);
}

// Other expressions

static bool compare_chain(JinjaRun *run, Value left, const Expression *list) {
    for (; list; list = list->next) {
        Value right = evaluate_expression(run, list);
        if (!compare_values(run, list->comparison, left, right))
            return false;
        left = right;
    }
    return true;
}

static Value evaluate_slice(JinjaRun *run, Value subject, const Expression *bounds) {
    Value start = evaluate_expression(run, bounds), stop = evaluate_expression(run, bounds->next);
    return get_slice(run, subject, start, stop, evaluate_expression(run, bounds->next->next));
}

static Value evaluate_on(JinjaRun *run, const Expression *expression, Value subject) {
    const Expression *list = expression->list;
    switch (expression->kind) {
    case EXPRESSION_ATTRIBUTE:
        return get_attribute(run, subject, expression->value, expression->may_be_method);
    case EXPRESSION_ITEM:
        return get_item(run, subject, evaluate_expression(run, list));
    case EXPRESSION_SLICE:
        return evaluate_slice(run, subject, list);
    case EXPRESSION_FILTER:
        if (!expression->filter)
            run_fail(run, "the filter or test %.*s is not implemented", SHOWN(expression->value));
        return call_with(run, expression->filter, subject, list);
    case EXPRESSION_BINARY:
        return apply_operator(run, expression->sign, subject, evaluate_expression(run, list));
    case EXPRESSION_COMPARISON:
        return boolean_value(compare_chain(run, subject, list));
    case EXPRESSION_AND:
        return is_true(subject) ? evaluate_expression(run, list) : subject;
    case EXPRESSION_OR:
        return is_true(subject) ? subject : evaluate_expression(run, list);
    case EXPRESSION_NOT:
        return boolean_value(!is_true(subject));
    default:
        return evaluate_expression(run, is_true(subject) ? list : list->next);
    }
}

static Value evaluate_compound(JinjaRun *run, const Expression *expression) {
    switch (expression->kind) {
    case EXPRESSION_LIST:
        return make_sequence(run, TYPE_LIST, expression->list);
    case EXPRESSION_TUPLE:
        return make_sequence(run, TYPE_TUPLE, expression->list);
    case EXPRESSION_DICTIONARY:
        return make_dictionary(run, expression->list);
    case EXPRESSION_CALL:
        return evaluate_call(run, expression);
    case EXPRESSION_BLOCK: {
        size_t start = start_capture(run);
        execute_block(run, expression->body);
        return end_capture(run, start);
    }
    default:
        return evaluate_on(run, expression, evaluate_expression(run, expression->subject));
    }
}

static Value evaluate_expression(JinjaRun *run, const Expression *expression) {
    if (expression->kind <= EXPRESSION_VARIABLE) {
        spend(run, 1);
        return expression->kind == EXPRESSION_CONSTANT ? expression->value : look_up(run, expression->variable);
    }
    descend(run);
    Value value = evaluate_compound(run, expression);
    run->depth--;
    return value;
}

// A macro writes in place, so that the loops and marks within it can be located.
static void write_expression(JinjaRun *run, const Expression *expression) {
    bool calls_name = expression->kind == EXPRESSION_CALL && expression->subject->kind == EXPRESSION_VARIABLE;
    Value callee = calls_name ? evaluate_expression(run, expression->subject) : NONE;
    if (callee.type == TYPE_MACRO)
        write_macro(run, callee.macro, expression->list);
    else
        write_value(run, evaluate_expression(run, expression));
}

// Loops

static bool passes_condition(JinjaRun *run, const Loop *loop, Value item) {
    Scope scope;
    enter_scope(run, &scope, loop->home);
    assign_target(run, loop->statement->target, item);
    bool passes = is_true(evaluate_expression(run, loop->statement->condition));
    leave_scope(run);
    return passes;
}

static Flow execute_turn(JinjaRun *run, Loop *loop) {
    Value item = item_at(loop->kept, loop->index);
    size_t start = run->out.length;
    Loop *outer = run->loop;
    Scope scope;
    enter_scope(run, &scope, loop->home);
    assign_target(run, loop->statement->target, item);
    bind_variable(run, LOOP_VARIABLE, (Value){.type = TYPE_LOOP, .loop = loop});
    loop->indexed = NULL;
    run->loop = loop;
    Flow flow = execute_body(run, loop->statement->body);
    run->loop = outer;
    leave_scope(run);
    Object *visited = item.type == TYPE_DICTIONARY ? item.object : loop->indexed;
    if (visited && !run->captures)
        record_visit(run, visited, start);
    return flow;
}

// As in Jinja, `else` runs unless some turn reached the end of the body.
static Flow execute_loop(JinjaRun *run, const Statement *statement) {
    Value source = evaluate_expression(run, statement->value);
    Loop *loop = workspace_allocate(&run->workspace, 1, sizeof *loop);
    *loop = (Loop){statement, run->scope, passes_condition,
                   .source = source.type == TYPE_RANGE ? source : items_of(run, source)};
    loop->kept = statement->condition ? new_sequence(run, TYPE_LIST, loop->source.length) : loop->source;
    loop->tried = loop->kept.length;
    bool completed_a_turn = false;
    for (size_t index = 0; loop_has_item(run, loop, index); index++) {
        loop->index = index;
        Flow flow = execute_turn(run, loop);
        if (flow == FLOW_BREAK)
            break;
        completed_a_turn |= flow == FLOW_ON;
    }
    loop->tried = loop->source.length; // a namespace may keep the loop for longer than its `home` lasts
    return completed_a_turn ? FLOW_ON : execute_block(run, statement->otherwise);
}

// Other statements

// A chain of `elif` takes no depth.
static const Statement *choose_branch(JinjaRun *run, const Statement *branch) {
    while (!is_true(evaluate_expression(run, branch->value))) {
        branch = branch->otherwise;
        if (!branch || branch->kind != STATEMENT_IF || branch->next)
            return branch;
        run->workspace.line = branch->line;
    }
    return branch->body;
}

static void define_macro(JinjaRun *run, const Statement *definition) {
    Macro *macro = workspace_allocate(&run->workspace, 1, sizeof *macro);
    *macro = (Macro){definition, run->scope};
    assign_target(run, definition->target, (Value){.type = TYPE_MACRO, .macro = macro});
}

// One within another adds nothing to it.
static void write_generation(JinjaRun *run, const Statement *body) {
    if (run->captures)
        run_fail(run, "a {%% generation %%} block whose text becomes a value cannot be located in the result");
    size_t start = run->out.length, earlier = run->generated.length;
    execute_block(run, body);
    run->generated.length = earlier;
    append_record(run, &run->generated, &(TextRange){start, run->out.length}, sizeof(TextRange));
}

static Flow execute_one(JinjaRun *run, const Statement *statement) {
    run->workspace.line = statement->line;
    switch (statement->kind) {
    case STATEMENT_IF:
        return execute_body(run, choose_branch(run, statement));
    case STATEMENT_FOR:
        return execute_loop(run, statement);
    case STATEMENT_BREAK:
        return FLOW_BREAK;
    case STATEMENT_CONTINUE:
        return FLOW_CONTINUE;
    case STATEMENT_PRINT:
        write_expression(run, statement->value);
        break;
    case STATEMENT_SET:
        assign_target(run, statement->target, evaluate_expression(run, statement->value));
        break;
    case STATEMENT_MACRO:
        define_macro(run, statement);
        break;
    case STATEMENT_GENERATION:
        write_generation(run, statement->body);
        break;
    }
    return FLOW_ON;
}

Flow execute_body(JinjaRun *run, const Statement *body) {
    Flow flow = FLOW_ON;
    descend(run);
    for (; body && flow == FLOW_ON; body = body->next)
        flow = execute_one(run, body);
    run->depth--;
    return flow;
}

// In a scope of its own.
static Flow execute_block(JinjaRun *run, const Statement *body) {
    Scope scope;
    enter_scope(run, &scope, run->scope);
    Flow flow = execute_body(run, body);
    leave_scope(run);
    return flow;
}
