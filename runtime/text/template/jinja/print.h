// Values as text: Python's str, repr and json.dumps.
#pragma once

#include "runtime/text/template/jinja/value.h"

typedef struct {
    Value indent; // a string, or missing for one line
    Value item_separator, key_separator;
    bool only_ascii, sorts_keys;
} JsonStyle;

// As Python's str and json.dumps.
void write_value(JinjaRun *run, Value value);
void write_json(JinjaRun *run, Value value, const JsonStyle *style);
Value text_of(JinjaRun *run, Value value);
// For HTML, unless it is markup already.
Value escaped(JinjaRun *run, Value value);
Value joined(JinjaRun *run, Value items, Value separator);
