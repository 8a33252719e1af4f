#include "runtime/text/template/jinja/run.h"

#include <utf8proc.h>

#include "runtime/common/base/pulse.h"

enum { MAX_DEPTH = 1000 };

void check_steps(JinjaRun *run) {
    if (run->steps > run->step_limit)
        run_fail(run, "it runs longer than its limit of %zu million steps", run->step_limit >> 20);
    run->next_check = run->steps + STEPS_PER_PULSE;
    pulse_advance();
}

void descend(JinjaRun *run) {
    spend(run, 1);
    if (++run->depth > MAX_DEPTH)
        run_fail(run, "it is nested too deeply");
}

void write_bytes(JinjaRun *run, const char *bytes, size_t length) {
    spend_bytes(run, length);
    if (run->out.length + length > run->most_written) {
        workspace_charge(&run->workspace, run->out.length + length - run->most_written);
        run->most_written = run->out.length + length;
    }
    buffer_append(&run->out, bytes, length);
    if (run->out.failed)
        workspace_fail_memory(&run->workspace);
}

void write_text(JinjaRun *run, const char *text) {
    write_bytes(run, text, strlen(text));
}

void write_character(JinjaRun *run, int32_t character) {
    utf8proc_uint8_t bytes[4];
    write_bytes(run, (const char *)bytes, (size_t)utf8proc_encode_char(character, bytes));
}

Value take_written(JinjaRun *run, size_t start) {
    size_t length = run->out.length - start;
    const char *text = workspace_join(&run->workspace, "", 0, buffer_text(&run->out) + start, length);
    run->out.length = start;
    return string_value(text, length);
}

void append_record(JinjaRun *run, Buffer *list, const void *item, size_t size) {
    workspace_charge(&run->workspace, size);
    buffer_append(list, item, size);
    if (list->failed)
        workspace_fail_memory(&run->workspace);
}

bool is_watched(const JinjaRun *run, const char *at) {
    return (uintptr_t)at >= (uintptr_t)run->watched.start && (uintptr_t)at < (uintptr_t)run->watched.end;
}

Value read_member(JinjaRun *run, const ObjectMember *member) {
    if (is_watched(run, member->source)) {
        ptrdiff_t offset = member->source - run->watched.start;
        run->read.data[offset / 8] |= (char)(1 << offset % 8);
    }
    return member->value;
}

bool jinja_was_read(const JinjaRun *run, JsonView value) {
    ptrdiff_t offset = value.start - run->watched.start;
    return run->read.data[offset / 8] & 1 << offset % 8;
}
