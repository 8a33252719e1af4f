#include "runtime/text/template/jinja/letter_case.h"

#include <utf8proc.h>

#include "runtime/text/template/jinja/print.h"
#include "runtime/text/template/jinja/run.h"
#include "runtime/text/unicode.h"

enum { DOTTED_CAPITAL_I = 0x130, DOT_ABOVE = 0x307, CAPITAL_SIGMA = 0x3a3, FINAL_SIGMA = 0x3c2, MOST_FOLDED = 4 };

static bool has_case(int32_t character) {
    utf8proc_category_t category = utf8proc_category(character);
    return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

// `end` is just past the character.
static void write_lower(JinjaRun *run, int32_t character, int32_t previous, Value string, size_t end) {
    bool is_final_sigma = character == CAPITAL_SIGMA && has_case(previous) &&
                          (end == string.length || !has_case(unicode_next(string.text, &end)));
    write_character(run, is_final_sigma ? FINAL_SIGMA : utf8proc_tolower(character));
    if (character == DOTTED_CAPITAL_I)
        write_character(run, DOT_ABOVE);
}

// A small letter that folds to several, as ß does, has their capitals.
static void write_upper(JinjaRun *run, int32_t character, bool only_first) {
    int32_t folded[MOST_FOLDED];
    utf8proc_ssize_t count = utf8proc_decompose_char(character, folded, MOST_FOLDED, UTF8PROC_CASEFOLD, NULL);
    if (count < 2 || utf8proc_category(character) != UTF8PROC_CATEGORY_LL) {
        folded[0] = character;
        count = 1;
    }
    write_character(run, (only_first ? utf8proc_totitle : utf8proc_toupper)(folded[0]));
    for (utf8proc_ssize_t i = 1; i < count; i++)
        write_character(run, only_first ? folded[i] : utf8proc_toupper(folded[i]));
}

// `previous` is -1 at the start.
static bool is_raised(LetterCase wanted, int32_t previous) {
    if (wanted == CASE_LOWER || wanted == CASE_UPPER || previous < 0)
        return wanted != CASE_LOWER;
    if (wanted == CASE_JINJA_TITLE)
        return unicode_is_space(previous) || (previous && previous < 0x80 && strchr("-({[<", previous));
    return wanted == CASE_PYTHON_TITLE && !has_case(previous);
}

Value in_case(JinjaRun *run, Value string, LetterCase wanted) {
    size_t start = run->out.length;
    int32_t previous = -1;
    for (size_t at = 0; at < string.length;) {
        int32_t character = unicode_next(string.text, &at);
        if (is_raised(wanted, previous))
            write_upper(run, character, wanted == CASE_CAPITALIZED || wanted == CASE_PYTHON_TITLE);
        else
            write_lower(run, character, previous, string, at);
        previous = character;
    }
    return take_written(run, start);
}

Value filter_lower(JinjaRun *run, const CallArguments *arguments) {
    return in_case(run, text_of(run, arguments->self), CASE_LOWER);
}

Value filter_upper(JinjaRun *run, const CallArguments *arguments) {
    return in_case(run, text_of(run, arguments->self), CASE_UPPER);
}

Value filter_capitalize(JinjaRun *run, const CallArguments *arguments) {
    return in_case(run, text_of(run, arguments->self), CASE_CAPITALIZED);
}

Value filter_title(JinjaRun *run, const CallArguments *arguments) {
    return in_case(run, text_of(run, arguments->self), CASE_JINJA_TITLE);
}
