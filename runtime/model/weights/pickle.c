#include "runtime/model/weights/pickle.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/model/weights/pickle_opcodes.h"

// A tensor takes about 40 operations. The limits bound the memory that a small file can claim.
enum { MAX_OPERATIONS = 1 << 20, MAX_TEXT = 250 };

typedef struct {
    PickleReader *reader;
    ByteCursor *cursor;
    PickleValue stack, memo; // used as lists; on the stack, NULL is a mark
    size_t operations;
    Error *error;
} PickleMachine;

static bool damaged(const PickleMachine *machine) {
    return fail(machine->error, ERROR_BAD_MODEL, "its pickle is damaged or cut short, at operation %zu",
                machine->operations);
}

static bool append(const PickleMachine *machine, PickleValue *list, const PickleValue *item) {
    if (!list->items || list->count == list->capacity) {
        size_t capacity = 2 * list->count + 2;
        const PickleValue **items = realloc(list->items, capacity * sizeof(const PickleValue *));
        if (!items)
            return fail_memory(machine->error);
        list->items = items;
        list->capacity = capacity;
    }
    list->items[list->count++] = item;
    return true;
}

// The value below the top `depth` ones, or NULL if that is a mark or there is none.
static PickleValue *peek(const PickleMachine *machine, size_t depth) {
    const PickleValue *stack = &machine->stack;
    return depth < stack->count ? (PickleValue *)stack->items[stack->count - 1 - depth] : NULL;
}

static bool is(const PickleValue *value, PickleKind kind) {
    return value && value->kind == kind;
}

static PickleValue *create(PickleMachine *machine, PickleValue contents) {
    PickleValue *value = malloc(sizeof *value);
    if (!value) {
        fail_memory(machine->error);
        return NULL;
    }
    *value = contents;
    value->older = machine->reader->newest;
    return machine->reader->newest = value;
}

static bool push(PickleMachine *machine, PickleValue contents) {
    const PickleValue *value = create(machine, contents);
    return value && append(machine, &machine->stack, value);
}

static bool push_with_text(PickleMachine *machine, PickleValue contents, const char *text, size_t length) {
    PickleValue *value = create(machine, contents);
    return value && ((value->text = strndup(text, length)) || fail_memory(machine->error)) &&
           append(machine, &machine->stack, value);
}

static bool push_integer(PickleMachine *machine, int64_t integer) {
    return push(machine, (PickleValue){.kind = PICKLE_INTEGER, .integer = integer});
}

// In two's complement.
static bool read_signed(PickleMachine *machine, size_t size) {
    if (size > sizeof(int64_t)) {
        byte_cursor_take(machine->cursor, size);
        return push(machine, (PickleValue){.kind = PICKLE_OTHER_NUMBER});
    }
    uint64_t bits = byte_cursor_number(machine->cursor, size), sign = size ? UINT64_C(1) << (8 * size - 1) : 0;
    return push_integer(machine, (int64_t)((bits ^ sign) - sign));
}

static bool read_string(PickleMachine *machine, size_t length) {
    const char *text = byte_cursor_take(machine->cursor, length);
    if (!text)
        return damaged(machine);
    if (length > MAX_TEXT || memchr(text, '\0', length))
        return fail(machine->error, ERROR_BAD_MODEL, "its pickle has a string that is no name of at most %d bytes",
                    MAX_TEXT);
    return push_with_text(machine, (PickleValue){.kind = PICKLE_STRING}, text, length);
}

// A global's module and name, a line each.
static bool read_names(PickleMachine *machine) {
    ByteCursor *cursor = machine->cursor;
    for (int line = 0; line < 2; line++) {
        const char *end = memchr(cursor->at, '\n', (size_t)(cursor->end - cursor->at));
        if (!(end ? read_string(machine, (size_t)(end - cursor->at)) : damaged(machine)))
            return false;
        cursor->at++;
    }
    return true;
}

static bool make_global(PickleMachine *machine) {
    const PickleValue *module = peek(machine, 1), *name = peek(machine, 0);
    if (!is(module, PICKLE_STRING) || !is(name, PICKLE_STRING))
        return damaged(machine);
    char global[2 * MAX_TEXT + 2];
    snprintf(global, sizeof global, "%s.%s", module->text, name->text);
    if (!machine->reader->allows(global))
        return fail(machine->error, ERROR_BAD_MODEL,
                    "its pickle names %s, which is no part of a plain state dict; nothing in it was run", global);
    machine->stack.count -= 2;
    return push_with_text(machine, (PickleValue){.kind = PICKLE_GLOBAL}, global, sizeof global);
}

static bool make_call(PickleMachine *machine) {
    const PickleValue *global = peek(machine, 1), *arguments = peek(machine, 0);
    if (!is(global, PICKLE_GLOBAL) || !is(arguments, PICKLE_TUPLE))
        return damaged(machine);
    machine->stack.count -= 2;
    return push_with_text(machine, (PickleValue){.kind = PICKLE_CALL, .arguments = arguments}, global->text,
                          strlen(global->text));
}

static bool make_reference(PickleMachine *machine) {
    const PickleValue *id = peek(machine, 0);
    if (!id)
        return damaged(machine);
    machine->stack.count--;
    return push(machine, (PickleValue){.kind = PICKLE_REFERENCE, .arguments = id});
}

static bool set_state(PickleMachine *machine) {
    PickleValue *call = peek(machine, 1);
    if (!is(call, PICKLE_CALL) || !peek(machine, 0))
        return damaged(machine);
    call->has_state = true;
    machine->stack.count--;
    return true;
}

// The top of the stack that an opcode takes: `count` values, and perhaps the mark below them.
typedef struct {
    size_t count;
    bool marked;
} PickleRun;

static PickleRun up_to_mark(const PickleMachine *machine) {
    PickleRun run = {.marked = true};
    while (peek(machine, run.count))
        run.count++;
    return run;
}

static bool move_items(PickleMachine *machine, PickleRun run, PickleValue *into) {
    if (run.count + run.marked > machine->stack.count)
        return damaged(machine);
    for (size_t depth = run.count; depth-- > 0;)
        if (!(peek(machine, depth) ? append(machine, into, peek(machine, depth)) : damaged(machine)))
            return false;
    machine->stack.count -= run.count + run.marked;
    return true;
}

static bool make_tuple(PickleMachine *machine, PickleRun run) {
    PickleValue *tuple = create(machine, (PickleValue){.kind = PICKLE_TUPLE});
    return tuple && move_items(machine, run, tuple) && append(machine, &machine->stack, tuple);
}

static bool extend_list(PickleMachine *machine, PickleRun run) {
    PickleValue *list = peek(machine, run.count + run.marked);
    return is(list, PICKLE_LIST) ? move_items(machine, run, list) : damaged(machine);
}

static bool extend_dict(PickleMachine *machine, PickleRun run) {
    PickleValue *dict = peek(machine, run.count + run.marked);
    bool fits = (is(dict, PICKLE_DICT) || is(dict, PICKLE_CALL)) && run.count % 2 == 0;
    return fits ? move_items(machine, run, dict) : damaged(machine);
}

// Python numbers the values as it writes them, so no index is ahead of the operations.
static bool remember(PickleMachine *machine, uint64_t index) {
    if (index > machine->operations || !peek(machine, 0))
        return damaged(machine);
    while (!machine->memo.items || machine->memo.count <= index)
        if (!append(machine, &machine->memo, NULL))
            return false;
    machine->memo.items[index] = peek(machine, 0);
    return true;
}

static bool recall(PickleMachine *machine, uint64_t index) {
    const PickleValue *value = machine->memo.items && index < machine->memo.count ? machine->memo.items[index] : NULL;
    return value ? append(machine, &machine->stack, value) : damaged(machine);
}

static bool apply(PickleMachine *machine, int opcode) {
    ByteCursor *cursor = machine->cursor;
    switch (opcode) {
    case OP_PROTO:
    case OP_FRAME: // frames only say how much to read ahead
        byte_cursor_take(cursor, opcode == OP_PROTO ? 1 : 8);
        return true;
    case OP_MARK:
        return append(machine, &machine->stack, NULL);
    case OP_NONE:
        return push(machine, (PickleValue){.kind = PICKLE_NONE});
    case OP_NEWTRUE:
    case OP_NEWFALSE:
        return push_integer(machine, opcode == OP_NEWTRUE);
    case OP_BININT1:
    case OP_BININT2:
        return push_integer(machine, (int64_t)byte_cursor_number(cursor, opcode == OP_BININT1 ? 1 : 2));
    case OP_BININT:
        return read_signed(machine, 4);
    case OP_LONG1:
        return read_signed(machine, byte_cursor_number(cursor, 1));
    case OP_BINFLOAT:
        byte_cursor_take(cursor, sizeof(double));
        return push(machine, (PickleValue){.kind = PICKLE_OTHER_NUMBER});
    case OP_SHORT_BINSTRING:
    case OP_SHORT_BINUNICODE:
        return read_string(machine, byte_cursor_number(cursor, 1));
    case OP_BINSTRING:
    case OP_BINUNICODE:
        return read_string(machine, byte_cursor_number(cursor, 4));
    case OP_EMPTY_TUPLE:
        return make_tuple(machine, (PickleRun){0});
    case OP_TUPLE1:
    case OP_TUPLE2:
    case OP_TUPLE3:
        return make_tuple(machine, (PickleRun){.count = (size_t)(opcode - OP_TUPLE1 + 1)});
    case OP_TUPLE:
        return make_tuple(machine, up_to_mark(machine));
    case OP_EMPTY_LIST:
        return push(machine, (PickleValue){.kind = PICKLE_LIST});
    case OP_APPEND:
        return extend_list(machine, (PickleRun){.count = 1});
    case OP_APPENDS:
        return extend_list(machine, up_to_mark(machine));
    case OP_EMPTY_DICT:
        return push(machine, (PickleValue){.kind = PICKLE_DICT});
    case OP_SETITEM:
        return extend_dict(machine, (PickleRun){.count = 2});
    case OP_SETITEMS:
        return extend_dict(machine, up_to_mark(machine));
    case OP_GLOBAL:
        return read_names(machine) && make_global(machine);
    case OP_STACK_GLOBAL:
        return make_global(machine);
    case OP_REDUCE:
        return make_call(machine);
    case OP_BUILD:
        return set_state(machine);
    case OP_BINPERSID:
        return make_reference(machine);
    case OP_BINPUT:
    case OP_LONG_BINPUT:
        return remember(machine, byte_cursor_number(cursor, opcode == OP_BINPUT ? 1 : 4));
    case OP_MEMOIZE:
        return remember(machine, machine->memo.count);
    case OP_BINGET:
    case OP_LONG_BINGET:
        return recall(machine, byte_cursor_number(cursor, opcode == OP_BINGET ? 1 : 4));
    default:
        return fail(machine->error, ERROR_BAD_MODEL,
                    "its pickle is damaged or holds more than a state dict: operation %zu has the opcode 0x%02x",
                    machine->operations, opcode);
    }
}

static bool run_to_stop(PickleMachine *machine) {
    for (; machine->operations < MAX_OPERATIONS; machine->operations++) {
        int opcode = (int)byte_cursor_number(machine->cursor, 1);
        if (machine->cursor->overrun)
            return damaged(machine);
        if (opcode == OP_STOP)
            return peek(machine, 0) || damaged(machine);
        if (!apply(machine, opcode))
            return false;
    }
    return fail(machine->error, ERROR_BAD_MODEL, "its pickle has more operations than the limit of %d", MAX_OPERATIONS);
}

const PickleValue *pickle_read(PickleReader *reader, ByteCursor *cursor, Error *error) {
    PickleMachine machine = {.reader = reader, .cursor = cursor, .error = error};
    const PickleValue *value = run_to_stop(&machine) ? peek(&machine, 0) : NULL;
    free(machine.stack.items);
    free(machine.memo.items);
    return value;
}

void pickle_reader_free(PickleReader *reader) {
    while (reader->newest) {
        PickleValue *value = reader->newest;
        reader->newest = value->older;
        free(value->text);
        free(value->items);
        free(value);
    }
}
