// What all values have: truth, equality, order, length and items.
#pragma once

#include "runtime/text/template/jinja/value.h"

// Such as "a list".
const char *type_name(Value value);
// Says that `what` cannot be done to such a value, as in "take the length of".
_Noreturn void refuse_value(JinjaRun *run, const char *what, Value value);
// It has room for `capacity` items, and none yet.
Value new_sequence(JinjaRun *run, ValueType type, size_t capacity);
Value new_object(JinjaRun *run, ValueType type, size_t capacity);
ObjectMember *find_member(JinjaRun *run, const Object *object, Value key);
void set_member(JinjaRun *run, Object *object, Value key, Value value);
bool is_true(Value value);
bool are_equal(JinjaRun *run, Value left, Value right);
bool is_less(JinjaRun *run, Value left, Value right);
size_t length_of(JinjaRun *run, Value value);
// What a loop over it would go through, as a value that has items.
Value items_of(JinjaRun *run, Value value);
int64_t need_integer(JinjaRun *run, Value value);
Value need_string(JinjaRun *run, Value value);
size_t count_characters(JinjaRun *run, const char *text, size_t length);
// Its pairs of key and value, as tuples.
Value pairs_of(JinjaRun *run, const Object *dictionary, ValueType type);
