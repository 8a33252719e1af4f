#include "runtime/text/template/jinja/sequence_filters.h"

#include <ctype.h>

#include "runtime/text/template/jinja/letter_case.h"
#include "runtime/text/template/jinja/operators.h"
#include "runtime/text/template/jinja/print.h"
#include "runtime/text/template/jinja/run.h"
#include "runtime/text/template/jinja/slices.h"
#include "runtime/text/template/jinja/sorting.h"
#include "runtime/text/template/jinja/subscripts.h"
#include "runtime/text/template/jinja/values.h"

static Value with_type(Value sequence, ValueType type) {
    sequence.type = type;
    return sequence;
}

static Value key_of_step(Value step) {
    int64_t index = 0;
    for (size_t i = 0; i < step.length; i++) {
        if (!isdigit((unsigned char)step.text[i]) || index > INT32_MAX)
            return step;
        index = 10 * index + (step.text[i] - '0');
    }
    return step.length ? integer_value(index) : step;
}

Value follow_path(JinjaRun *run, Value item, Value path) {
    spend(run, 1);
    if (path.type != TYPE_STRING)
        return is_given(path) ? get_item(run, item, path) : item;
    for (const char *at = path.text, *end = at + path.length;; at++) {
        const char *dot = memchr(at, '.', (size_t)(end - at));
        spend_bytes(run, (size_t)((dot ? dot : end) - at));
        item = get_item(run, item, key_of_step(string_value(at, (size_t)((dot ? dot : end) - at))));
        if (!(at = dot))
            return item;
    }
}

// What the items are compared or joined by. Strings are in lower case unless `case_matters`.
static Value keys_of(JinjaRun *run, Value items, Value path, bool case_matters) {
    Value keys = new_sequence(run, TYPE_LIST, items.length);
    while (keys.length < items.length) {
        Value key = follow_path(run, items.items[keys.length], path);
        keys.items[keys.length++] = key.type == TYPE_STRING && !case_matters ? in_case(run, key, CASE_LOWER) : key;
    }
    return keys;
}

// Picking

Value filter_list(JinjaRun *run, const CallArguments *arguments) {
    return with_type(items_of(run, arguments->self), TYPE_LIST);
}

Value filter_first(JinjaRun *run, const CallArguments *arguments) {
    return get_item(run, filter_list(run, arguments), integer_value(0));
}

Value filter_last(JinjaRun *run, const CallArguments *arguments) {
    return get_item(run, filter_list(run, arguments), integer_value(-1));
}

Value filter_reverse(JinjaRun *run, const CallArguments *arguments) {
    bool is_string = arguments->self.type == TYPE_STRING;
    Value reversed =
        get_slice(run, is_string ? arguments->self : filter_list(run, arguments), NONE, NONE, integer_value(-1));
    return is_string ? reversed : with_type(reversed, TYPE_GENERATOR);
}

static Value extreme(JinjaRun *run, const CallArguments *arguments, Operator beats) {
    Value items = items_of(run, arguments->self);
    Value keys = keys_of(run, items, arguments->values[1], is_true(arguments->values[0]));
    size_t best = 0;
    for (size_t i = 1; i < items.length; i++)
        best = compare_values(run, beats, keys.items[i], keys.items[best]) ? i : best;
    return items.length ? items.items[best] : undefined_value(NONE);
}

Value filter_min(JinjaRun *run, const CallArguments *arguments) {
    return extreme(run, arguments, OPERATOR_LESS);
}

Value filter_max(JinjaRun *run, const CallArguments *arguments) {
    return extreme(run, arguments, OPERATOR_GREATER);
}

Value filter_unique(JinjaRun *run, const CallArguments *arguments) {
    Value items = items_of(run, arguments->self), unique = new_sequence(run, TYPE_GENERATOR, items.length);
    Value keys = keys_of(run, items, arguments->values[1], is_true(arguments->values[0])), earlier = keys;
    for (earlier.length = 0; earlier.length < items.length; earlier.length++)
        if (compare_values(run, OPERATOR_NOT_IN, keys.items[earlier.length], earlier))
            unique.items[unique.length++] = items.items[earlier.length];
    return unique;
}

// Combining

Value filter_join(JinjaRun *run, const CallArguments *arguments) {
    Value items = keys_of(run, items_of(run, arguments->self), arguments->values[1], true);
    return joined(run, items, or_else(arguments->values[0], STRING("")));
}

Value filter_sum(JinjaRun *run, const CallArguments *arguments) {
    Value items = keys_of(run, items_of(run, arguments->self), arguments->values[0], true);
    Value sum = or_else(arguments->values[1], integer_value(0));
    for (size_t i = 0; i < items.length; i++)
        sum = apply_operator(run, OPERATOR_ADD, sum, items.items[i]);
    return sum;
}

// Sorting

Value filter_sort(JinjaRun *run, const CallArguments *arguments) {
    const Value *given = arguments->values;
    if (given[2].type == TYPE_STRING && memchr(given[2].text, ',', given[2].length))
        run_fail(run, "sorting by several attributes is not implemented");
    Value items = items_of(run, arguments->self);
    return sorted_by(run, items, keys_of(run, items, given[2], is_true(given[1])), is_true(given[0]));
}

Value filter_dictsort(JinjaRun *run, const CallArguments *arguments) {
    const Value *given = arguments->values;
    if (arguments->self.type != TYPE_DICTIONARY)
        refuse_value(run, "sort the members of", arguments->self);
    Value pairs = pairs_of(run, arguments->self.object, TYPE_LIST);
    Value place = integer_value(are_equal(run, given[1], STRING("value")));
    return sorted_by(run, pairs, keys_of(run, pairs, place, is_true(given[0])), is_true(given[2]));
}
