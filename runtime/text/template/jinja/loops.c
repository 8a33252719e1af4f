#include "runtime/text/template/jinja/loops.h"

bool loop_has_item(JinjaRun *run, Loop *loop, size_t index) {
    while (index >= loop->kept.length && loop->tried < loop->source.length) {
        Value item = item_at(loop->source, loop->tried++);
        if (loop->passes(run, loop, item))
            loop->kept.items[loop->kept.length++] = item;
    }
    return index < loop->kept.length;
}

static int64_t count_turns(JinjaRun *run, Loop *loop) {
    loop_has_item(run, loop, SIZE_MAX);
    return loop->kept.length;
}

Value loop_attribute(JinjaRun *run, Loop *loop, Value name) {
    int64_t index = (int64_t)loop->index;
    if (spells(name, "index0") || spells(name, "index"))
        return integer_value(index + spells(name, "index"));
    if (spells(name, "first"))
        return boolean_value(index == 0);
    if (spells(name, "last"))
        return boolean_value(!loop_has_item(run, loop, loop->index + 1));
    if (spells(name, "previtem") && index > 0)
        return item_at(loop->kept, loop->index - 1);
    if (spells(name, "nextitem") && loop_has_item(run, loop, loop->index + 1))
        return item_at(loop->kept, loop->index + 1);
    if (spells(name, "length"))
        return integer_value(count_turns(run, loop));
    if (spells(name, "revindex0") || spells(name, "revindex"))
        return integer_value(count_turns(run, loop) - index - spells(name, "revindex0"));
    if (spells(name, "depth0") || spells(name, "depth"))
        return integer_value(spells(name, "depth"));
    return undefined_value(name);
}

static Value loop_cycle(JinjaRun *run, const CallArguments *arguments) {
    if (!arguments->positional)
        run_fail(run, "loop.cycle needs something to cycle through");
    return arguments->values[arguments->self.loop->index % arguments->positional];
}

const Builtin LOOP_METHODS[] = {{"cycle", loop_cycle, NULL}, {0}};

// Visits

void note_indexing(JinjaRun *run, int64_t index, Value item) {
    Loop *loop = run->loop;
    if (!loop || loop->indexed || item.type != TYPE_DICTIONARY)
        return;
    Value turn = item_at(loop->kept, loop->index);
    if (turn.type == TYPE_INTEGER && turn.integer == index)
        loop->indexed = item.object;
}

// A string that needed no decoding still lies in the JSON that it came from.
static const char *origin_of_rebuilt(const JinjaRun *run, const Object *object) {
    for (size_t i = 0; i < object->count; i++) {
        Value value = object->members[i].value;
        if (value.type == TYPE_STRING && is_watched(run, value.text))
            return value.text;
    }
    return NULL;
}

// Of an object's visits that wrote nothing only the last is kept, so that a search over the messages takes no memory.
void record_visit(JinjaRun *run, Object *object, size_t start) {
    spend(run, object->source ? 0 : object->count);
    JinjaVisit visit = {
        object->source ? object->source : origin_of_rebuilt(run, object), !object->source, {start, run->out.length}};
    bool is_empty = start == run->out.length;
    if (is_empty && object->empty_visit) {
        ((JinjaVisit *)run->visits.data)[object->empty_visit - 1] = visit;
    } else if (visit.item) {
        append_record(run, &run->visits, &visit, sizeof visit);
        object->empty_visit = is_empty ? run->visits.length / sizeof visit : object->empty_visit;
    }
}
