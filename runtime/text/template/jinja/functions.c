#include "runtime/text/template/jinja/functions.h"

#include <math.h>
#include <time.h>

#include "runtime/common/base/utf8.h"
#include "runtime/text/template/jinja/print.h"
#include "runtime/text/template/jinja/run.h"
#include "runtime/text/template/jinja/values.h"

// A copy keeps its members' sources, so it is reading the copy that counts as reading them.
static Value make_object(JinjaRun *run, ValueType type, const CallArguments *arguments) {
    Value base = arguments->positional ? arguments->values[0] : new_object(run, TYPE_DICTIONARY, 0);
    if (arguments->positional > 1 || base.type != TYPE_DICTIONARY)
        refuse_value(run, "make a dictionary of", base);
    Value made = new_object(run, type, base.object->count + arguments->count);
    made.object->count = base.object->count;
    memcpy(made.object->members, base.object->members, base.object->count * sizeof(ObjectMember));
    for (size_t i = arguments->positional; i < arguments->count; i++)
        set_member(run, made.object, arguments->names[i], arguments->values[i]);
    return made;
}

static Value make_dictionary(JinjaRun *run, const CallArguments *arguments) {
    return make_object(run, TYPE_DICTIONARY, arguments);
}

static Value make_namespace(JinjaRun *run, const CallArguments *arguments) {
    return make_object(run, TYPE_NAMESPACE, arguments);
}

static Value make_range(JinjaRun *run, const CallArguments *arguments) {
    const Value *given = arguments->values;
    IntegerRange *range = workspace_allocate(&run->workspace, 1, sizeof *range);
    bool has_start = given[1].type != TYPE_MISSING;
    *range = (IntegerRange){has_start ? need_integer(run, given[0]) : 0,
                            need_integer(run, or_else(given[2], integer_value(1)))};
    int64_t stop = need_integer(run, given[has_start]);
    if (range->step == 0)
        run_fail(run, "a range cannot have a step of 0");
    double span = (double)stop - (double)range->start, count = ceil(span / (double)range->step);
    if (fabs(span) > INT32_MAX)
        run_fail(run, "a range is too long");
    return (Value){.type = TYPE_RANGE, .length = count > 0 ? (uint32_t)count : 0, .range = range};
}

static Value raise_exception(JinjaRun *run, const CallArguments *arguments) {
    Value message = text_of(run, arguments->values[0]);
    run->workspace.line = 0;
    run_fail(run, "%.*s", (int)(message.length < 400 ? message.length : 400), message.text);
}

// The day never changes, so that a job's tokens do not depend on when it runs. It is the default of Llama 3.1.
static Value format_date(JinjaRun *run, const CallArguments *arguments) {
    static const struct tm DATE = {.tm_year = 2024 - 1900,
                                   .tm_mon = 6,
                                   .tm_mday = 26,
                                   .tm_wday = 5,
                                   .tm_yday = 207,
                                   .tm_isdst = -1,
                                   .tm_zone = ""};
    Value format = need_string(run, arguments->values[0]);
    char text[512];
    spend(run, sizeof text);
    const char *terminated = workspace_join(&run->workspace, format.text, format.length, "", 1);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
    size_t length = strftime(text, sizeof text, terminated, &DATE);
#pragma GCC diagnostic pop
    if (utf8_valid_prefix(text, length) < length || (format.length && !length))
        run_fail(run, "strftime_now cannot follow its format");
    return string_value(workspace_join(&run->workspace, "", 0, text, length), length);
}

const Builtin FUNCTIONS[] = {
    {"dict", make_dictionary, NULL},
    {"namespace", make_namespace, NULL},
    {"raise_exception", raise_exception, "*message"},
    {"range", make_range, "*start stop step"},
    {"strftime_now", format_date, "*format"},
    {0},
};
