#include "runtime/text/template/jinja/slices.h"

#include "runtime/common/base/arithmetic.h"
#include "runtime/text/template/jinja/print.h"
#include "runtime/text/template/jinja/run.h"
#include "runtime/text/template/jinja/values.h"
#include "runtime/text/unicode.h"

bool is_indexable(Value value) {
    return value.type == TYPE_STRING || value.type == TYPE_LIST || value.type == TYPE_TUPLE || value.type == TYPE_RANGE;
}

// Where the character starts that lies `count` after the one at `at`.
static size_t skip_characters(Value string, size_t at, int64_t count) {
    for (; count > 0; count--)
        unicode_next(string.text, &at);
    return at;
}

Value substring(Value string, int64_t first, int64_t count) {
    size_t start = skip_characters(string, 0, first);
    return string_value(string.text + start, skip_characters(string, start, count) - start);
}

static int64_t place_of_bound(JinjaRun *run, Value bound, int64_t length, int64_t step, int64_t usual) {
    if (!is_given(bound))
        return usual;
    int64_t place = need_integer(run, bound), least = step < 0 ? -1 : 0;
    return min_i64(max_i64(place < 0 ? place + length : place, least), least + length);
}

Value get_slice(JinjaRun *run, Value subject, Value start, Value stop, Value stride) {
    if (!is_indexable(subject))
        refuse_value(run, "take a slice of", subject);
    int64_t length = (int64_t)length_of(run, subject);
    int64_t step = is_given(stride) ? min_i64(max_i64(need_integer(run, stride), -length - 1), length + 1) : 1;
    if (step == 0)
        run_fail(run, "a slice cannot have a step of 0");
    int64_t first = place_of_bound(run, start, length, step, step < 0 ? length - 1 : 0);
    int64_t end = place_of_bound(run, stop, length, step, step < 0 ? -1 : length);
    int64_t count = max_i64(step < 0 ? divide_up(first - end, -step) : divide_up(end - first, step), 0);
    if (step == 1 && subject.type == TYPE_STRING)
        return substring(subject, first, count);
    Value all = items_of(run, subject);
    if (step == 1)
        return (Value){.type = all.type, .length = (uint32_t)count, .items = all.items + first};
    Value slice = new_sequence(run, all.type, (size_t)count);
    for (; slice.length < count; slice.length++)
        slice.items[slice.length] = all.items[first + slice.length * step];
    return subject.type == TYPE_STRING ? joined(run, slice, STRING("")) : slice;
}
