#include "runtime/text/template/jinja/operators.h"

#include <math.h>

#include "runtime/text/template/jinja/print.h"
#include "runtime/text/template/jinja/run.h"
#include "runtime/text/template/jinja/values.h"

const char *const OPERATOR_SIGNS[OPERATOR_COUNT] = {"+",  "-",  "~", "*",  "/", "//", "%",  "**",
                                                    "==", "!=", "<", "<=", ">", ">=", "in", "not in"};

static Value join_strings(JinjaRun *run, Value left, Value right) {
    if (!left.length || !right.length)
        return left.length ? string_value(left.text, left.length) : string_value(right.text, right.length);
    const char *text = workspace_join(&run->workspace, left.text, left.length, right.text, right.length);
    spend_bytes(run, right.length + (text == left.text ? 0 : left.length));
    return string_value(text, left.length + right.length);
}

static Value add_strings(JinjaRun *run, Value left, Value right) {
    if (!left.is_markup && !right.is_markup)
        return join_strings(run, left, right);
    left = escaped(run, left);
    Value sum = join_strings(run, left, escaped(run, right));
    sum.is_markup = true;
    return sum;
}

static void append_items(Value *sequence, Value more) {
    memcpy(sequence->items + sequence->length, more.items, more.length * sizeof(Value));
    sequence->length += more.length;
}

static Value add_sequences(JinjaRun *run, Value left, Value right) {
    Value sum = new_sequence(run, left.type, (size_t)left.length + right.length);
    append_items(&sum, left);
    append_items(&sum, right);
    return sum;
}

static Value repeat(JinjaRun *run, Value sequence, int64_t times) {
    times = times < 0 || !sequence.length ? 0 : times < INT32_MAX ? times : INT32_MAX;
    if (sequence.type == TYPE_STRING) {
        size_t start = run->out.length;
        while (times--)
            write_bytes(run, sequence.text, sequence.length);
        return take_written(run, start);
    }
    Value product = new_sequence(run, sequence.type, sequence.length * (size_t)times);
    while (times--)
        append_items(&product, sequence);
    return product;
}

static Value calculate_reals(Operator sign, double left, double right) {
    double remainder = sign == OPERATOR_FLOOR_DIVIDE || sign == OPERATOR_MODULO ? fmod(left, right) : 0;
    if (remainder != 0 && (remainder < 0) != (right < 0))
        remainder += right;
    switch (sign) {
    case OPERATOR_ADD:
        return float_value(left + right);
    case OPERATOR_SUBTRACT:
        return float_value(left - right);
    case OPERATOR_MULTIPLY:
        return float_value(left * right);
    case OPERATOR_DIVIDE:
        return float_value(left / right);
    case OPERATOR_FLOOR_DIVIDE:
        return float_value(round((left - remainder) / right));
    case OPERATOR_MODULO:
        return float_value(copysign(remainder, right));
    default:
        return float_value(pow(left, right));
    }
}

// Each returns whether the result overflows.

static bool raise_to_power(JinjaRun *run, int64_t base, int64_t exponent, int64_t *power) {
    bool overflows = false;
    for (*power = 1; exponent > 0 && !overflows; exponent--) {
        spend(run, 1);
        overflows = __builtin_mul_overflow(*power, base, power);
    }
    return overflows;
}

static bool divide_down(int64_t left, int64_t right, bool wants_remainder, int64_t *result) {
    if (left == INT64_MIN && right == -1)
        return true;
    bool rounds = left % right != 0 && (left < 0) != (right < 0);
    *result = wants_remainder ? left % right + (rounds ? right : 0) : left / right - rounds;
    return false;
}

static Value calculate_numbers(JinjaRun *run, Operator sign, Value left, Value right) {
    if (sign >= OPERATOR_DIVIDE && sign <= OPERATOR_MODULO && real_of(right) == 0)
        run_fail(run, "it divides by zero");
    if (sign == OPERATOR_POWER && real_of(left) < 0 && real_of(right) != trunc(real_of(right)))
        run_fail(run, "complex numbers are not implemented");
    if (!is_whole(left) || !is_whole(right) || sign == OPERATOR_DIVIDE || (sign == OPERATOR_POWER && right.integer < 0))
        return calculate_reals(sign, real_of(left), real_of(right));
    int64_t a = left.integer, b = right.integer, result;
    bool overflows = sign == OPERATOR_ADD        ? __builtin_add_overflow(a, b, &result)
                     : sign == OPERATOR_SUBTRACT ? __builtin_sub_overflow(a, b, &result)
                     : sign == OPERATOR_MULTIPLY ? __builtin_mul_overflow(a, b, &result)
                     : sign == OPERATOR_POWER    ? raise_to_power(run, a, b, &result)
                                                 : divide_down(a, b, sign == OPERATOR_MODULO, &result);
    if (overflows)
        run_fail(run, "integers beyond 64 bits are not implemented");
    return integer_value(result);
}

static bool can_repeat(Value value) {
    return value.type == TYPE_STRING || value.type == TYPE_LIST || value.type == TYPE_TUPLE;
}

Value apply_operator(JinjaRun *run, Operator sign, Value left, Value right) {
    if (sign == OPERATOR_JOIN) {
        left = text_of(run, left);
        return join_strings(run, left, text_of(run, right));
    }
    if (is_number(left) && is_number(right))
        return calculate_numbers(run, sign, left, right);
    if (sign == OPERATOR_ADD && left.type == right.type && can_repeat(left))
        return (left.type == TYPE_STRING ? add_strings : add_sequences)(run, left, right);
    if (sign == OPERATOR_MULTIPLY && can_repeat(left) && is_whole(right))
        return repeat(run, left, right.integer);
    if (sign == OPERATOR_MULTIPLY && can_repeat(right) && is_whole(left))
        return repeat(run, right, left.integer);
    if (sign == OPERATOR_MODULO && left.type == TYPE_STRING)
        run_fail(run, "formatting with %% is not implemented");
    if (left.type == TYPE_UNDEFINED || right.type == TYPE_UNDEFINED)
        refuse_value(run, "calculate with", left.type == TYPE_UNDEFINED ? left : right);
    run_fail(run, "cannot apply %s to %s and %s", OPERATOR_SIGNS[sign], type_name(left), type_name(right));
}

static bool contains(JinjaRun *run, Value container, Value item) {
    if (container.type == TYPE_STRING) {
        spend_bytes(run, container.length);
        return memmem(container.text, container.length, need_string(run, item).text, item.length);
    }
    if (container.type == TYPE_DICTIONARY)
        return find_member(run, container.object, item);
    Value items = items_of(run, container);
    for (size_t i = 0; i < items.length; i++)
        if (are_equal(run, items.items[i], item))
            return true;
    return false;
}

bool compare_values(JinjaRun *run, Operator sign, Value left, Value right) {
    switch (sign) {
    case OPERATOR_EQUAL:
    case OPERATOR_UNEQUAL:
        return are_equal(run, left, right) == (sign == OPERATOR_EQUAL);
    case OPERATOR_LESS:
    case OPERATOR_AT_LEAST:
        return is_less(run, left, right) == (sign == OPERATOR_LESS);
    case OPERATOR_GREATER:
    case OPERATOR_AT_MOST:
        return is_less(run, right, left) == (sign == OPERATOR_GREATER);
    default:
        return contains(run, right, left) == (sign == OPERATOR_IN);
    }
}
