#include "runtime/text/template/jinja/scopes.h"

#include "runtime/text/template/jinja/values.h"

void enter_scope(JinjaRun *run, Scope *scope, const Scope *parent) {
    size_t first = run->scope ? run->scope->end : 0;
    *scope = (Scope){parent, run->scope, first, first};
    run->scope = scope;
}

void leave_scope(JinjaRun *run) {
    run->scope = run->scope->caller;
}

static Value *find_in(JinjaRun *run, const Scope *scope, size_t variable) {
    spend(run, (scope->end - scope->first) / 16);
    for (size_t i = scope->first; i < scope->end; i++)
        if (run->bindings[i].variable == variable)
            return &run->bindings[i].value;
    return NULL;
}

Value look_up(JinjaRun *run, size_t variable) {
    for (const Scope *scope = run->scope; scope; scope = scope->parent) {
        const Value *value = find_in(run, scope, variable);
        if (value)
            return *value;
    }
    return run->globals[variable];
}

void bind_variable(JinjaRun *run, size_t variable, Value value) {
    Value *bound = run->scope ? find_in(run, run->scope, variable) : &run->globals[variable];
    if (bound)
        *bound = value;
    else if (run->scope->end < MAX_BINDINGS)
        run->bindings[run->scope->end++] = (Binding){variable, value};
    else
        run_fail(run, "it is nested too deeply");
}

static void unpack(JinjaRun *run, const Expression *target, Value items) {
    size_t count = 0;
    for (; target && count < items.length; target = target->next)
        assign_target(run, target, items.items[count++]);
    if (target || count < items.length)
        run_fail(run, "there are too %s values to unpack", target ? "few" : "many");
}

void assign_target(JinjaRun *run, const Expression *target, Value value) {
    if (target->kind == EXPRESSION_VARIABLE) {
        bind_variable(run, target->variable, value);
    } else if (target->kind == EXPRESSION_TUPLE) {
        unpack(run, target->list, items_of(run, value));
    } else {
        Value space = look_up(run, target->subject->variable);
        if (space.type != TYPE_NAMESPACE)
            refuse_value(run, "set an attribute of", space);
        set_member(run, space.object, target->value, value);
    }
}
