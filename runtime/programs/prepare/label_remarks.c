// What there is to say of a classifier's labels.
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "runtime/common/base/utf8.h"
#include "runtime/programs/prepare/preparation.h"

enum { SHOWN_CLASSES = 8, SHOWN_BYTES = 40, AMPLE_EXAMPLES = 20 /* of a class */ };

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

static bool find_first_in(const PreparedDataset *dataset, const char *name, LabelPlace *found) {
    for (const DatasetPart *part = dataset->parts; part; part = part->next) {
        for (int i = 0; i < label_set_count(&part->labels); i++) {
            if (strcmp(label_set_name(&part->labels, i), name) != 0)
                continue;
            RowPlace row = label_set_place(&part->labels, i);
            snprintf(found->text, sizeof found->text, "%.250s, %s %lld", part->files->names[row.file], row.unit,
                     (long long)row.line);
            utf8_repair(found->text, strlen(found->text));
            found->param = part->param.text;
            return true;
        }
    }
    return false;
}

LabelPlace labels_find_first(const Preparation *job, const char *name) {
    LabelPlace found = {.param = ""};
    if (!find_first_in(&job->train, name, &found))
        find_first_in(&job->eval, name, &found);
    return found;
}

// As R, SQL, Excel and Python write a gap. Among words it may be meant.
static bool spells_missing(const char *name) {
    static const char *const WORDS[] = {"NA",   "N/A", "#N/A",    "<NA>",    "NaN",   "null",
                                        "None", "\\N", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?"};
    for (size_t i = 0; i < COUNT_OF(WORDS); i++)
        if (strcasecmp(name, WORDS[i]) == 0)
            return true;
    return false;
}

// One label of each sort, or NULL.
typedef struct {
    const char *missing, *word, *number, *fraction, *rare;
    double examples, missing_examples;
} LabelSurvey;

static LabelSurvey survey_labels(const Preparation *job) {
    LabelSurvey survey = {0};
    const cJSON *count = job->label_counts->child;
    for (const cJSON *label = job->labels->child; label; label = label->next, count = count->next) {
        const char *name = label->valuestring;
        double number = label_number(name);
        survey.examples += count->valuedouble;
        if (count->valuedouble == 1)
            survey.rare = name;
        if (spells_missing(name)) {
            survey.missing = name;
            survey.missing_examples = count->valuedouble;
        } else if (isnan(number)) {
            survey.word = name;
        } else {
            *(number == trunc(number) ? &survey.number : &survey.fraction) = name;
        }
    }
    return survey;
}

bool labels_check_plausible(const Preparation *job, Error *error) {
    LabelSurvey found = survey_labels(job);
    int classes = cJSON_GetArraySize(job->labels);
    if (found.missing && (!found.word || strcmp(found.word, "true") == 0)) {
        LabelPlace first = labels_find_first(job, found.missing);
        return fail_field(
            error, ERROR_BAD_DATASET, first.param,
            "%s: the label \"%s\" stands for a missing one, in %.0f example(s); give those rows labels, or remove them",
            first.text, found.missing, found.missing_examples);
    }
    if (found.missing)
        link_send_event(job->link, "warning", NULL,
                        "The label \"%s\" is a class of its own, of %.0f example(s). If it stands for a missing label, "
                        "remove those rows",
                        found.missing, found.missing_examples);
    if (found.word && found.number)
        link_send_event(job->link, "warning", NULL,
                        "The labels mix numbers and words, such as %s and \"%s\", and each is a class of its own",
                        found.number, found.word);
    if (found.fraction)
        link_send_event(
            job->link, "warning", NULL,
            "Each number, such as %s, is a class of its own, with no order among them: regression is not implemented",
            found.fraction);
    else if (classes > SHOWN_CLASSES && classes > found.examples / 2)
        link_send_event(job->link, "warning", NULL,
                        "There are %d labels for %.0f examples, so they look like free text or ids. If the column is "
                        "the wrong one, name the right one in `columns`",
                        classes, found.examples);
    else if (found.rare && found.examples >= AMPLE_EXAMPLES * classes)
        link_send_event(job->link, "warning", NULL,
                        "%s: only one of %.0f examples has the label \"%s\", which may be a slip or a row of totals",
                        labels_find_first(job, found.rare).text, found.examples, found.rare);
    return true;
}
