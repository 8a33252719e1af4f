#include "runtime/text/template/jinja/predicates.h"

#include "runtime/text/template/jinja/operators.h"
#include "runtime/text/template/jinja/values.h"

#define TEST(name, condition)                                                                                          \
    static Value test_##name(JinjaRun *run, const CallArguments *arguments) {                                          \
        (void)run;                                                                                                     \
        Value value = arguments->self;                                                                                 \
        return boolean_value(condition);                                                                               \
    }
#define OTHER (arguments->values[0])

static bool leaves(JinjaRun *run, Value value, Value divisor, int64_t remainder) {
    return are_equal(run, apply_operator(run, OPERATOR_MODULO, value, divisor), integer_value(remainder));
}

// Whether Python shares a string or a float between two places cannot be known.
static bool is_same(JinjaRun *run, Value value, Value other) {
    if (value.type == other.type && (value.type == TYPE_STRING || value.type == TYPE_FLOAT))
        refuse_value(run, "tell the identity of", value);
    return value.type == other.type && value.type != TYPE_UNDEFINED && value.length == other.length &&
           value.integer == other.integer;
}

TEST(defined, value.type != TYPE_UNDEFINED)
TEST(undefined, value.type == TYPE_UNDEFINED)
TEST(none, value.type == TYPE_NONE)
TEST(boolean, value.type == TYPE_BOOLEAN)
TEST(truth, value.type == TYPE_BOOLEAN && value.integer)
TEST(falsehood, value.type == TYPE_BOOLEAN && !value.integer)
TEST(integer, value.type == TYPE_INTEGER || value.type == TYPE_DIGITS)
TEST(real, value.type == TYPE_FLOAT)
TEST(number, is_number(value) || value.type == TYPE_DIGITS)
TEST(string, value.type == TYPE_STRING)
TEST(mapping, value.type == TYPE_DICTIONARY)
TEST(callable, value.type >= TYPE_LOOP || value.type == TYPE_UNDEFINED)
TEST(iterable, value.type == TYPE_UNDEFINED || (value.type >= TYPE_STRING && value.type <= TYPE_DICTIONARY))
TEST(sequence, is_true(test_iterable(run, arguments)) && value.type != TYPE_VIEW && value.type != TYPE_GENERATOR)
TEST(odd, leaves(run, value, integer_value(2), 1))
TEST(even, leaves(run, value, integer_value(2), 0))
TEST(divisible, leaves(run, value, OTHER, 0))
TEST(same, is_same(run, value, OTHER))
TEST(equal, compare_values(run, OPERATOR_EQUAL, value, OTHER))
TEST(unequal, compare_values(run, OPERATOR_UNEQUAL, value, OTHER))
TEST(less, compare_values(run, OPERATOR_LESS, value, OTHER))
TEST(at_most, compare_values(run, OPERATOR_AT_MOST, value, OTHER))
TEST(greater, compare_values(run, OPERATOR_GREATER, value, OTHER))
TEST(at_least, compare_values(run, OPERATOR_AT_LEAST, value, OTHER))
TEST(within, compare_values(run, OPERATOR_IN, value, OTHER))

const Builtin TESTS[] = {
    {"defined", test_defined, ""},
    {"undefined", test_undefined, ""},
    {"none", test_none, ""},
    {"boolean", test_boolean, ""},
    {"true", test_truth, ""},
    {"false", test_falsehood, ""},
    {"integer", test_integer, ""},
    {"float", test_real, ""},
    {"number", test_number, ""},
    {"string", test_string, ""},
    {"mapping", test_mapping, ""},
    {"callable", test_callable, ""},
    {"iterable", test_iterable, ""},
    {"sequence", test_sequence, ""},
    {"odd", test_odd, ""},
    {"even", test_even, ""},
    {"divisibleby", test_divisible, "*num"},
    {"sameas", test_same, "*other"},
    {"in", test_within, "*seq"},
    {"==", test_equal, "*other"},
    {"eq", test_equal, "*other"},
    {"equalto", test_equal, "*other"},
    {"!=", test_unequal, "*other"},
    {"ne", test_unequal, "*other"},
    {"<", test_less, "*other"},
    {"lt", test_less, "*other"},
    {"lessthan", test_less, "*other"},
    {"<=", test_at_most, "*other"},
    {"le", test_at_most, "*other"},
    {">", test_greater, "*other"},
    {"gt", test_greater, "*other"},
    {"greaterthan", test_greater, "*other"},
    {">=", test_at_least, "*other"},
    {"ge", test_at_least, "*other"},
    {0},
};
