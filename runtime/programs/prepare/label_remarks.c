// What there is to say of a classifier's labels.
#include <math.h>
#include <string.h>
#include <strings.h>

#include "runtime/common/base/utf8.h"
#include "runtime/programs/prepare/preparation.h"

enum { SHOWN_CLASSES = 8, SHOWN_BYTES = 40 };

void labels_print(const cJSON *names, const cJSON *counts, Buffer *text) {
    const cJSON *name = names->child, *count = counts ? counts->child : NULL;
    for (int i = 0; name && i < SHOWN_CLASSES; i++, name = name->next) {
        const char *whole = name->valuestring;
        size_t length = utf8_valid_prefix(whole, strnlen(whole, SHOWN_BYTES));
        buffer_printf(text, "%s\"%.*s%s\"", i ? ", " : "", (int)length, whole, whole[length] ? "…" : "");
        if (count) {
            buffer_printf(text, " (%.0f)", count->valuedouble);
            count = count->next;
        }
    }
    if (name)
        buffer_printf(text, " and %d more", cJSON_GetArraySize(names) - SHOWN_CLASSES);
}

// As R, SQL, Excel and Python write a gap. Among words it may be meant.
static bool spells_missing(const char *name) {
    static const char *const WORDS[] = {"NA", "N/A", "#N/A", "<NA>", "NaN", "null", "None", "\\N"};
    for (size_t i = 0; i < COUNT_OF(WORDS); i++)
        if (strcasecmp(name, WORDS[i]) == 0)
            return true;
    return false;
}

bool labels_check_plausible(const Preparation *job, Error *error) {
    const char *missing = NULL, *fraction = NULL;
    double examples = 0, missing_examples = 0;
    bool has_words = false;
    for (const cJSON *label = job->labels->child, *count = job->label_counts->child; label;
         label = label->next, count = count->next) {
        const char *name = label->valuestring;
        double number = label_number(name);
        examples += count->valuedouble;
        if (spells_missing(name)) {
            missing = name;
            missing_examples = count->valuedouble;
        } else if (isnan(number)) {
            has_words |= strcmp(name, "true") != 0 && strcmp(name, "false") != 0;
        } else if (number != trunc(number)) {
            fraction = name;
        }
    }
    if (missing && !has_words)
        return fail_field(
            error, ERROR_BAD_DATASET, "train_dataset",
            "the label \"%s\" stands for a missing one, in %.0f example(s); give those rows labels, or remove them",
            missing, missing_examples);
    if (missing)
        link_send_event(job->link, "warning", NULL,
                        "The label \"%s\" is a class of its own, of %.0f example(s). If it stands for a missing label, "
                        "remove those rows",
                        missing, missing_examples);
    int classes = cJSON_GetArraySize(job->labels);
    if (fraction)
        link_send_event(
            job->link, "warning", NULL,
            "Each number, such as %s, is a class of its own, with no order among them: regression is not implemented",
            fraction);
    else if (classes > SHOWN_CLASSES && classes > examples / 2)
        link_send_event(job->link, "warning", NULL,
                        "There are %d labels for %.0f examples, so they look like free text or ids. If the column is "
                        "the wrong one, name the right one in `columns`",
                        classes, examples);
    return true;
}
