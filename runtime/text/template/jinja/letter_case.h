// Changes of case as Python makes them, in which one letter may become several.
#pragma once

#include "runtime/text/template/jinja/value.h"

typedef enum {
    CASE_LOWER,
    CASE_UPPER,
    CASE_CAPITALIZED,
    CASE_PYTHON_TITLE, // a word starts after anything that has no case
    CASE_JINJA_TITLE,  // a word starts after white space, a hyphen or an opening bracket
} LetterCase;

Value in_case(JinjaRun *run, Value string, LetterCase wanted);
BuiltinFunction filter_capitalize, filter_lower, filter_title, filter_upper;
