#include "runtime/text/template/jinja/builtins.h"

#include "runtime/text/template/jinja/run.h"

const Builtin *builtin_named(const Builtin *table, Value name) {
    for (; name.length && table->name; table++)
        if (*table->name == *name.text && spells(name, table->name))
            return table;
    return NULL;
}

Value builtin_value(Workspace *workspace, const Builtin *builtin, Value self) {
    BoundBuiltin *bound = workspace_allocate(workspace, 1, sizeof *bound);
    *bound = (BoundBuiltin){builtin, self};
    return (Value){.type = TYPE_BUILTIN, .bound = bound};
}

// Puts each argument at the place of its parameter.
static void arrange(JinjaRun *run, const Builtin *builtin, CallArguments *arguments) {
    Value arranged[MAX_ARGUMENTS];
    size_t count = 0, used = 0;
    for (const char *at = builtin->parameters; *at; count++) {
        bool is_required = *at == '*';
        const char *end = strchrnul(at, ' ');
        Value name = string_value(at + is_required, (size_t)(end - at) - is_required);
        at = end + (*end != '\0');
        arranged[count] = argument_for(arguments, count, name);
        used += arranged[count].type != TYPE_MISSING;
        if (is_required && arranged[count].type == TYPE_MISSING)
            run_fail(run, "%s lacks its argument %.*s", builtin->name, SHOWN(name));
    }
    if (used < arguments->count)
        run_fail(run, "%s is given an argument that is not implemented", builtin->name);
    memcpy(arguments->values, arranged, count * sizeof *arranged);
}

Value argument_for(const CallArguments *arguments, size_t place, Value name) {
    if (place < arguments->positional)
        return arguments->values[place];
    for (size_t i = arguments->positional; i < arguments->count; i++)
        if (have_same_text(arguments->names[i], name))
            return arguments->values[i];
    return (Value){0};
}

Value call_builtin(JinjaRun *run, const Builtin *builtin, CallArguments *arguments) {
    if (builtin->parameters)
        arrange(run, builtin, arguments);
    return builtin->call(run, arguments);
}
