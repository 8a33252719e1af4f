// Text, output, if, for and set.
#include <string.h>

#include "runtime/text/template/jinja/machine.h"

static void run_block(Machine *machine, bool live);

static void print(Machine *machine, const char *text) {
    if (machine_spend(machine, strlen(text)))
        buffer_append_text(machine->out, text);
}

static void expect_tag(Machine *machine, const char *name) {
    expect_word(machine, "{%");
    expect_word(machine, name);
    expect_word(machine, "%}");
}

static bool take_tag_start(Machine *machine, const char *name) {
    return peek_word(machine, 1, name) && take_word(machine, "{%") && take_word(machine, name);
}

static void run_if(Machine *machine, bool live) {
    do {
        bool chosen = is_true(read_disjunction(machine, live)) && live;
        expect_word(machine, "%}");
        run_block(machine, chosen);
        live = live && !chosen;
    } while (take_tag_start(machine, "elif"));
    if (take_tag_start(machine, "else")) {
        expect_word(machine, "%}");
        run_block(machine, live);
    }
    expect_tag(machine, "endif");
}

static Value loop_state(Machine *machine, Value list, int64_t index) {
    Value loop = mapping_value(machine);
    if (loop.type != MAPPING)
        return loop;
    const Binding members[] = {
        {.name = "length", .value = integer_value(list.number)},
        {.name = "revindex", .value = integer_value(list.number - index)},
        {.name = "revindex0", .value = integer_value(list.number - index - 1)},
        {.name = "previtem", .value = index > 0 ? list.items[index - 1] : (Value){0}},
        {.name = "nextitem", .value = index + 1 < list.number ? list.items[index + 1] : (Value){0}},
        {.name = "index", .value = integer_value(index + 1)},
        {.name = "index0", .value = integer_value(index)},
        {.name = "first", .value = boolean_value(index == 0)},
        {.name = "last", .value = boolean_value(index + 1 == list.number)},
    };
    for (size_t i = 0; i < COUNT_OF(members); i++)
        bind_value(machine, loop.members, members[i].name, members[i].value);
    return loop;
}

// Reads the condition of `for NAME in LIST if CONDITION`, and gives the items that meet it.
static Value filter_items(Machine *machine, const char *name, Value list) {
    size_t condition = machine->at;
    Binding *outer = machine->variables;
    Value kept = list_value(machine, list.number);
    int64_t count = 0;
    for (int64_t i = 0; i < kept.number && !machine->failed; i++) {
        bind_value(machine, &machine->variables, name, list.items[i]);
        if (is_true(read_expression(machine, true)))
            kept.items[count++] = list.items[i];
        machine->variables = outer;
        machine->at = condition;
    }
    read_expression(machine, false);
    kept.number = count;
    return kept;
}

// What a pass sets is gone by the next one.
static void run_for(Machine *machine, bool live) {
    const char *name = expect_name(machine);
    while (!live && take_word(machine, ","))
        expect_name(machine);
    expect_word(machine, "in");
    Value list = read_disjunction(machine, live);
    if (live && list.type != LIST && list.type != UNDEFINED)
        machine_fail(machine, "a loop over anything but a list is not implemented");
    if (!live || list.type != LIST)
        list = (Value){0};
    if (take_word(machine, "if"))
        list = filter_items(machine, name, list);
    expect_word(machine, "%}");

    size_t body = machine->at;
    Binding *outer = machine->variables;
    if (list.number == 0)
        run_block(machine, false);
    for (int64_t i = 0; i < list.number && !machine->failed; i++) {
        machine->at = body;
        bind_value(machine, &machine->variables, "loop", loop_state(machine, list, i));
        bind_value(machine, &machine->variables, name, list.items[i]);
        run_block(machine, true);
        machine->variables = outer;
    }
    expect_tag(machine, "endfor");
}

static void run_set(Machine *machine, bool live) {
    const char *name = expect_name(machine), *member = take_word(machine, ".") ? expect_name(machine) : NULL;
    expect_word(machine, "=");
    Value value = read_expression(machine, live);
    expect_word(machine, "%}");
    if (!live)
        return;
    Value owner = member ? look_up(machine, machine->variables, name) : (Value){0};
    if (member && owner.type != MAPPING)
        machine_fail(machine, "%s is not a namespace", name);
    else
        bind_value(machine, member ? owner.members : &machine->variables, member ? member : name, value);
}

static void run_statement(Machine *machine, bool live) {
    const char *name = expect_name(machine);
    if (strcmp(name, "if") == 0) {
        run_if(machine, live);
    } else if (strcmp(name, "for") == 0) {
        run_for(machine, live);
    } else if (strcmp(name, "set") == 0) {
        run_set(machine, live);
    } else if (strcmp(name, "generation") == 0) { // Transformers' mark for answers, which changes no text
        expect_word(machine, "%}");
        Binding *outer = machine->variables;
        run_block(machine, live);
        machine->variables = outer;
        expect_tag(machine, "endgeneration");
    } else {
        machine_fail(machine, "the tag %s is not implemented", name);
    }
}

static bool at_end_of_block(const Machine *machine) {
    static const char *const closers[] = {"elif", "else", "endif", "endfor", "endgeneration"};
    for (size_t i = 0; i < COUNT_OF(closers); i++)
        if (peek_word(machine, 0, "{%") && peek_word(machine, 1, closers[i]))
            return true;
    return peek_kind(machine) == LEXEME_END;
}

static void run_block(Machine *machine, bool live) {
    if (!machine_descend(machine))
        return;
    while (!at_end_of_block(machine)) {
        if (take_word(machine, "{%")) {
            run_statement(machine, live);
        } else if (take_word(machine, "{{")) {
            Value value = read_expression(machine, live);
            expect_word(machine, "}}");
            print(machine, live ? text_of(machine, value) : "");
        } else {
            const char *text = take_text(machine);
            print(machine, live ? text : "");
        }
    }
    machine->depth--;
}

static Value value_of_json(Machine *machine, const cJSON *json) {
    if (cJSON_IsString(json))
        return (Value){.type = STRING, .text = json->valuestring};
    if (cJSON_IsBool(json))
        return boolean_value(cJSON_IsTrue(json));
    if (cJSON_IsNumber(json))
        return integer_value(json->valueint);
    if (cJSON_IsNull(json))
        return (Value){.type = NONE};
    Value value = cJSON_IsArray(json) ? list_value(machine, cJSON_GetArraySize(json)) : mapping_value(machine);
    int64_t count = 0;
    for (const cJSON *child = json->child; child; child = child->next) {
        if (value.type == LIST)
            value.items[count++] = value_of_json(machine, child);
        else if (value.type == MAPPING)
            bind_value(machine, value.members, child->string, value_of_json(machine, child));
    }
    return value;
}

bool jinja_render(const Jinja *jinja, const cJSON *variables, size_t *budget, Buffer *out, Error *error) {
    Machine machine = {.jinja = jinja, .budget = budget, .out = out, .error = error};
    for (const cJSON *variable = variables->child; variable; variable = variable->next)
        bind_value(&machine, &machine.variables, variable->string, value_of_json(&machine, variable));
    run_block(&machine, true);
    if (peek_kind(&machine) != LEXEME_END)
        machine_fail(&machine, "a tag closes a block that is not open");
    machine_release(&machine);
    return !machine.failed && (!out->failed || fail_memory(error));
}
