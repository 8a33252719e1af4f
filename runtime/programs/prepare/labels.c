// From the labels in a classifier's rows to the classes of its head, which is the stored one or a fresh one.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "runtime/common/base/utf8.h"
#include "runtime/programs/prepare/preparation.h"

enum { SHOWN_CLASSES = 8 };

// One of the labels of all the job's datasets.
typedef struct {
    const char *name;
    const DatasetPart *part; // the first that has it
    int64_t trained;         // examples, repeats included
    bool is_held_out;        // in some row of a training dataset
    int class_index;
} SeenLabel;

typedef struct {
    Preparation *job;
    LabelSet set;
    SeenLabel seen[MOST_LABELS]; // in the set's order
    int count;
} JobLabels;

// Leaves each part's `classes` as indexes of `seen`.
static bool gather(JobLabels *labels, const PreparedDataset *dataset, Error *error) {
    bool trains = dataset == &labels->job->train;
    for (DatasetPart *part = dataset->parts; part; part = part->next) {
        if (!(part->classes = calloc((size_t)label_set_count(&part->labels), sizeof *part->classes)))
            return fail_memory(error);
        for (int i = 0; i < label_set_count(&part->labels); i++) {
            const char *name = label_set_name(&part->labels, i);
            if (!label_set_include(&labels->set, name, &part->classes[i], error)) {
                snprintf(error->param, sizeof error->param, "%s", part->param.text);
                return fail_within(error, ERROR_BAD_DATASET, "%s, with the datasets before it", part->spec->path);
            }
            if (part->classes[i] == labels->count)
                labels->seen[labels->count++] = (SeenLabel){name, part, .class_index = NO_CLASS};
            SeenLabel *seen = &labels->seen[part->classes[i]];
            seen->trained += trains ? part->label_examples[i] * part->spec->repeat : 0;
            seen->is_held_out |= trains && !part->label_examples[i];
        }
    }
    return true;
}

// The stored head

// An exact name comes first, since two of a head's may look alike.
static bool match_names(JobLabels *labels, const cJSON *stored, Error *error) {
    int index = 0;
    for (const cJSON *name = stored->child; name; name = name->next, index++) {
        int alike;
        if (!label_set_find_alike(&labels->set, name->valuestring, &alike, error))
            return false;
        SeenLabel *label = alike >= 0 ? &labels->seen[alike] : NULL;
        if (label && (label->class_index == NO_CLASS || strcmp(label->name, name->valuestring) == 0))
            label->class_index = index;
    }
    return true;
}

static bool is_whole_number(const char *name) {
    double number = label_number(name);
    return number == trunc(number);
}

// Whether the head must have a class for it to be kept. Any other label is a fault of the evaluation's rows.
static bool decides(const JobLabels *labels, const SeenLabel *label) {
    return label->trained || !labels->job->spec.args.do_train;
}

// A head that was trained on the labels 1 to 5 has those names, so numbers are its indexes only if some name no class.
static void match_indexes(JobLabels *labels, int classes) {
    SeenLabel *end = labels->seen + labels->count;
    bool numbers_are_indexes = false, has_numbers = false;
    for (const SeenLabel *label = labels->seen; label < end; label++) {
        bool counts = decides(labels, label) && is_whole_number(label->name);
        has_numbers |= counts;
        numbers_are_indexes |= counts && label->class_index == NO_CLASS;
    }
    for (SeenLabel *label = labels->seen; label < end; label++) {
        double number = label_number(label->name);
        if (is_whole_number(label->name) && (numbers_are_indexes || (!has_numbers && label->class_index == NO_CLASS)))
            label->class_index = number >= 0 && number < classes ? (int)number : NO_CLASS;
    }
}

// The first label that has no class, or NULL.
static const SeenLabel *find_stray(const JobLabels *labels, bool among_deciding) {
    for (const SeenLabel *label = labels->seen; label < labels->seen + labels->count; label++)
        if (label->class_index == NO_CLASS && (!among_deciding || decides(labels, label)))
            return label;
    return NULL;
}

void labels_print(const cJSON *names, const cJSON *counts, Buffer *text) {
    const cJSON *name = names->child, *count = counts ? counts->child : NULL;
    for (int i = 0; name && i < SHOWN_CLASSES; i++, name = name->next) {
        buffer_printf(text, "%s\"%.*s\"", i ? ", " : "",
                      (int)utf8_valid_prefix(name->valuestring, strnlen(name->valuestring, 40)), name->valuestring);
        if (count) {
            buffer_printf(text, " (%.0f)", count->valuedouble);
            count = count->next;
        }
    }
    if (name)
        buffer_printf(text, " and %d more", cJSON_GetArraySize(names) - SHOWN_CLASSES);
}

// Fails where a fresh head would not do.
static bool give_up_head(const Preparation *job, const cJSON *stored, const SeenLabel *stray, Error *error) {
    Buffer why = {0};
    int classes = cJSON_GetArraySize(stored);
    if (stray) {
        buffer_printf(&why,
                      "the label \"%s\" is neither an index of the stored head's %d classes nor one of their names: ",
                      stray->name, classes);
        labels_print(stored, NULL, &why);
    } else {
        buffer_printf(&why, "the stored head has %d classes, and a job may have %d", classes, MOST_LABELS);
    }
    bool may_replace = job->spec.args.do_train && !job->adapter.name;
    if (may_replace)
        link_send_event(job->link, "warning", NULL, "A fresh head takes the place of the stored one, since %s",
                        buffer_text(&why));
    else
        error_set_field(error, stray ? ERROR_BAD_DATASET : ERROR_BAD_MODEL, stray ? stray->part->param.text : "model",
                        "%s: %s. A job that %s cannot take a fresh head",
                        stray ? stray->part->spec->path : job->model.name, buffer_text(&why),
                        job->spec.args.do_train ? "continues an adapter" : "only evaluates");
    buffer_free(&why);
    return may_replace;
}

// Leaves the job's `labels` NULL if there is no head to keep.
static bool keep_head(JobLabels *labels, Error *error) {
    Preparation *job = labels->job;
    cJSON *stored;
    if (!classifier_stored_labels(job, &stored, error))
        return false;
    if (!stored)
        return job->spec.args.do_train || fail_field(error, ERROR_BAD_MODEL, "model",
                                                     "the model has no classifier's head to evaluate; train one first");
    if (!match_names(labels, stored, error))
        return false;
    match_indexes(labels, cJSON_GetArraySize(stored));
    const SeenLabel *stray = find_stray(labels, true);
    if (stray || cJSON_GetArraySize(stored) > MOST_LABELS)
        return give_up_head(job, stored, stray, error);
    job->labels = stored;
    return true;
}

// A fresh head

static int in_natural_order(const void *a, const void *b) {
    return label_compare((*(SeenLabel *const *)a)->name, (*(SeenLabel *const *)b)->name);
}

// As R, SQL, Excel and Python write a gap. Among words it may be meant.
static bool spells_missing(const char *name) {
    static const char *const WORDS[] = {"NA", "N/A", "#N/A", "<NA>", "NaN", "null", "None", "\\N"};
    for (size_t i = 0; i < COUNT_OF(WORDS); i++)
        if (strcasecmp(name, WORDS[i]) == 0)
            return true;
    return false;
}

// `classes` has two or more.
static bool check_plausible(const Preparation *job, SeenLabel *const *classes, int count, Error *error) {
    const SeenLabel *missing = NULL, *fraction = NULL;
    int64_t examples = 0;
    bool has_words = false;
    for (int i = 0; i < count; i++) {
        const char *name = classes[i]->name;
        examples += classes[i]->trained;
        if (spells_missing(name))
            missing = classes[i];
        else if (isnan(label_number(name)))
            has_words |= strcmp(name, "true") != 0 && strcmp(name, "false") != 0;
        else if (!is_whole_number(name))
            fraction = classes[i];
    }
    if (missing && !has_words)
        return fail_field(
            error, ERROR_BAD_DATASET, missing->part->param.text,
            "%s: the label \"%s\" stands for a missing one, in %lld example(s); give those rows labels, or remove them",
            missing->part->spec->path, missing->name, (long long)missing->trained);
    if (missing)
        link_send_event(job->link, "warning", NULL,
                        "The label \"%s\" is a class of its own, of %lld example(s). If it stands for a missing label, "
                        "remove those rows",
                        missing->name, (long long)missing->trained);
    if (fraction)
        link_send_event(
            job->link, "warning", NULL,
            "Each number, such as %s, is a class of its own, with no order among them: regression is not implemented",
            fraction->name);
    else if (count > SHOWN_CLASSES && count > examples / 2)
        link_send_event(job->link, "warning", NULL,
                        "There are %d labels for %lld examples, so they look like free text or ids. If the column is "
                        "the wrong one, name the right one in `columns`",
                        count, (long long)examples);
    return true;
}

static bool make_head(JobLabels *labels, Error *error) {
    Preparation *job = labels->job;
    SeenLabel *classes[MOST_LABELS];
    int count = 0;
    for (SeenLabel *label = labels->seen; label < labels->seen + labels->count; label++) {
        label->class_index = NO_CLASS;
        if (label->trained)
            classes[count++] = label;
    }
    const DatasetPart *first = job->train.parts;
    if (labels->count == 1)
        return fail_field(error, ERROR_BAD_DATASET, first->param.text,
                          "%s: every row has the label \"%s\", and a classifier needs two or more%s", first->spec->path,
                          labels->seen->name,
                          first->spec->has.limit ? ". If the rows are sorted by label, `limit` leaves the others out"
                                                 : "");
    qsort(classes, (size_t)count, sizeof(SeenLabel *), in_natural_order);
    job->labels = cJSON_CreateArray();
    for (int i = 0; i < count; i++) {
        classes[i]->class_index = i;
        if (!cJSON_AddItemToArray(job->labels, cJSON_CreateString(classes[i]->name)))
            return fail_memory(error);
    }
    return count < 2 || check_plausible(job, classes, count, error);
}

// Either head

static bool check_evaluation(const JobLabels *labels, Error *error) {
    const SeenLabel *stray = find_stray(labels, false);
    if (!stray)
        return true;
    Buffer classes = {0};
    labels_print(labels->job->labels, NULL, &classes);
    error_set_field(
        error, ERROR_BAD_DATASET, stray->part->param.text,
        "%s: the label \"%s\" is only in %s, so the model has no class for it; its classes are %s%s",
        stray->part->spec->path, stray->name,
        stray->is_held_out ? "the rows that `split` holds out" : "the evaluation's rows", buffer_text(&classes),
        stray->is_held_out ? ". Add more rows with that label, remove it, or give eval_dataset a file of its own" : "");
    buffer_free(&classes);
    return false;
}

static void give_classes(const JobLabels *labels, const PreparedDataset *dataset) {
    for (DatasetPart *part = dataset->parts; part; part = part->next)
        for (int i = 0; i < label_set_count(&part->labels); i++)
            part->classes[i] = labels->seen[part->classes[i]].class_index;
}

static bool count_classes(const JobLabels *labels, Error *error) {
    Preparation *job = labels->job;
    double counts[MOST_LABELS] = {0};
    for (int i = 0; i < labels->count; i++)
        counts[labels->seen[i].class_index] += (double)labels->seen[i].trained;
    return (job->label_counts = cJSON_CreateDoubleArray(counts, cJSON_GetArraySize(job->labels))) || fail_memory(error);
}

static bool settle_classes(JobLabels *labels, Error *error) {
    Preparation *job = labels->job;
    if (!gather(labels, &job->train, error) || !gather(labels, &job->eval, error) || !keep_head(labels, error))
        return false;
    bool keeps_head = job->labels;
    if ((!keeps_head && !make_head(labels, error)) || !check_evaluation(labels, error))
        return false;
    give_classes(labels, &job->train);
    give_classes(labels, &job->eval);
    return count_classes(labels, error) && classifier_set_labels(job, job->labels, keeps_head, error);
}

bool prepare_labels(Preparation *job, Error *error) {
    JobLabels labels = {.job = job};
    bool settled = settle_classes(&labels, error);
    label_set_free(&labels.set);
    return settled;
}
