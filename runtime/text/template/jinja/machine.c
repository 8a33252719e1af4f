// The interpreter's limits, memory and reading position.
#include "runtime/text/template/jinja/machine.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_BYTES = 1 << 22, MAX_DEPTH = 100 };

struct HeapBlock {
    struct HeapBlock *older;
    max_align_t bytes[];
};

Value machine_fail(Machine *machine, const char *format, ...) {
    if (!machine->failed) {
        char cause[256];
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(cause, sizeof cause, format, arguments);
        va_end(arguments);
        error_set(machine->error, ERROR_BAD_MODEL, "%s", cause);
    }
    machine->failed = true;
    return (Value){0};
}

bool machine_spend(Machine *machine, size_t steps) {
    *machine->budget -= steps < *machine->budget ? steps : *machine->budget;
    if (*machine->budget == 0)
        machine_fail(machine, "it runs too long");
    return !machine->failed;
}

void *machine_allocate(Machine *machine, size_t size) {
    if (size > MAX_BYTES || (machine->bytes += size) > MAX_BYTES)
        machine_fail(machine, "it needs too much memory");
    if (!machine_spend(machine, 1 + size / 64))
        return NULL;
    struct HeapBlock *block = calloc(1, sizeof *block + size);
    if (!block) {
        machine->failed = !fail_memory(machine->error);
        return NULL;
    }
    block->older = machine->blocks;
    machine->blocks = block;
    return block->bytes;
}

void machine_release(Machine *machine) {
    while (machine->blocks) {
        struct HeapBlock *block = machine->blocks;
        machine->blocks = block->older;
        free(block);
    }
}

bool machine_descend(Machine *machine) {
    if (machine->depth == MAX_DEPTH)
        machine_fail(machine, "it is nested too deeply");
    machine->depth += !machine->failed;
    return !machine->failed;
}

static Lexeme peek(const Machine *machine, size_t ahead) {
    const Lexeme *lexemes = (const void *)machine->jinja->lexemes.data;
    size_t last = machine->jinja->lexemes.length / sizeof *lexemes - 1;
    return lexemes[machine->failed || machine->at + ahead > last ? last : machine->at + ahead];
}

static const char *peek_text(const Machine *machine, size_t ahead) {
    return machine->jinja->texts.data + peek(machine, ahead).text;
}

LexemeKind peek_kind(const Machine *machine) {
    return peek(machine, 0).kind;
}

bool peek_word(const Machine *machine, size_t ahead, const char *word) {
    Lexeme lexeme = peek(machine, ahead);
    const char *text = machine->jinja->texts.data + lexeme.text;
    return lexeme.kind == LEXEME_WORD && *text == *word && strcmp(text, word) == 0;
}

const char *take_text(Machine *machine) {
    const char *text = peek_text(machine, 0);
    machine->at++;
    machine_spend(machine, 1);
    return text;
}

bool take_word(Machine *machine, const char *word) {
    return peek_word(machine, 0, word) && take_text(machine);
}

void expect_word(Machine *machine, const char *word) {
    if (!take_word(machine, word))
        machine_fail(machine, "expected %s before \"%.40s\"", word, peek_text(machine, 0));
}

const char *expect_name(Machine *machine) {
    const char *text = peek_text(machine, 0);
    if (peek_kind(machine) != LEXEME_WORD || !(isalpha((unsigned char)*text) || *text == '_'))
        machine_fail(machine, "unexpected \"%.40s\"", text);
    return take_text(machine);
}
