// From the labels in a classifier's rows to the classes of its head, which is the stored one or a fresh one.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "runtime/model/families/classes.h"
#include "runtime/programs/prepare/preparation.h"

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
    cJSON *declared; // the names that a ClassLabel gives to the numbers 0, 1, ..., or NULL
} JobLabels;

// Leaves each part's `classes` as indexes of `seen`.
static bool gather(JobLabels *labels, const PreparedDataset *dataset, Error *error) {
    bool trains = dataset == &labels->job->train;
    for (DatasetPart *part = dataset->parts; part; part = part->next) {
        if (!(part->classes = calloc((size_t)label_set_count(&part->labels), sizeof *part->classes)))
            return fail_memory(error);
        for (int i = 0; i < label_set_count(&part->labels); i++) {
            const char *name = label_set_name(&part->labels, i);
            if (!label_set_include(&labels->set, name, (RowPlace){0}, &part->classes[i], error)) {
                snprintf(error->param, sizeof error->param, "%s", part->param.text);
                return fail_within(error, ERROR_BAD_DATASET, "%s, with the datasets before it",
                                   labels_find_first(labels->job, name).text);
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

static bool gather_declared(JobLabels *labels, const PreparedDataset *dataset, Error *error) {
    for (const DatasetPart *part = dataset->parts; part; part = part->next) {
        const Buffer *text = &part->labels.declared;
        if (!text->length)
            continue;
        cJSON *names = json_parse(text->data, text->length, JSON_MAX_DEPTH, error);
        if (!names)
            return false;
        if (!labels->declared) {
            labels->declared = names;
            continue;
        }
        if (!cJSON_Compare(names, labels->declared, true))
            link_send_event(
                labels->job->link, "warning", NULL,
                "%s: its ClassLabel has other names than a dataset before it, yet equal numbers are one class",
                part->param.text);
        cJSON_Delete(names);
    }
    return true;
}

// Classes that have names already

// An exact name comes first, since two of a head's may look alike.
static bool match_names(JobLabels *labels, const cJSON *stored, Error *error) {
    int index = 0;
    for (const cJSON *name = stored->child; name; name = name->next, index++) {
        int alike;
        if (!label_set_find_alike(&labels->set, name->valuestring, &alike, error))
            return false;
        SeenLabel *label = alike >= 0 ? &labels->seen[alike] : NULL;
        if (label &&
            (label->class_index == NO_CLASS || strcmp(label_set_name(&labels->set, alike), name->valuestring) == 0))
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

// A head that was trained on the labels 1 to 5 has those names, so numbers are its indexes only if some name no class,
// or if they are a ClassLabel's.
static void match_indexes(JobLabels *labels, int classes) {
    SeenLabel *end = labels->seen + labels->count;
    bool numbers_are_indexes = labels->declared, has_numbers = false;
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

// Gives each label its class among `names`, or appends why they are not the classes of these rows.
static bool match_classes(JobLabels *labels, const cJSON *names, Buffer *why, Error *error) {
    int classes = cJSON_GetArraySize(names);
    for (int i = 0; i < labels->count; i++)
        labels->seen[i].class_index = NO_CLASS;
    if (!match_names(labels, names, error))
        return false;
    match_indexes(labels, classes);
    const SeenLabel *stray = find_stray(labels, true);
    if (stray) {
        buffer_printf(why,
                      "the label \"%s\" is neither an index of its %d classes nor one of their names: ", stray->name,
                      classes);
        labels_print(names, NULL, why);
        buffer_printf(why, " (see %s)", labels_find_first(labels->job, stray->name).text);
    } else if (classes < 2 || classes > MOST_LABELS) {
        buffer_printf(why, "it has %d classes, and a job may have 2 to %d", classes, MOST_LABELS);
    }
    return !why->failed || fail_memory(error);
}

// Fails where a fresh head would not do.
static bool give_up_head(const JobLabels *labels, const char *why, Error *error) {
    const Preparation *job = labels->job;
    if (job->spec.args.do_train && !job->adapter.name) {
        link_send_event(job->link, "warning", NULL, "A fresh head takes the place of the stored one, since %s", why);
        return true;
    }
    const SeenLabel *stray = find_stray(labels, true);
    return fail_field(error, stray ? ERROR_BAD_DATASET : ERROR_BAD_MODEL, stray ? stray->part->param.text : "model",
                      "a job that %s needs the stored head, but %s",
                      job->spec.args.do_train ? "continues an adapter" : "only evaluates", why);
}

// Models and datasets of one task often order its classes differently, as those of MNLI do.
static void warn_of_other_order(const JobLabels *labels, const cJSON *stored) {
    for (const SeenLabel *label = labels->seen; label < labels->seen + labels->count; label++) {
        if (label->class_index == NO_CLASS || label_number(label->name) != label->class_index)
            continue;
        const char *meant = cJSON_GetStringValue(cJSON_GetArrayItem(labels->declared, label->class_index));
        const char *taken = cJSON_GetArrayItem(stored, label->class_index)->valuestring;
        for (const cJSON *name = stored->child; meant && name && strcasecmp(meant, taken) != 0; name = name->next) {
            if (strcasecmp(meant, name->valuestring) != 0)
                continue;
            link_send_event(labels->job->link, "warning", NULL,
                            "The label %s is \"%s\" to the dataset, but is read as the stored head's \"%s\". To keep "
                            "their meaning, give the rows names for labels",
                            label->name, meant, taken);
            return;
        }
    }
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
    Buffer why = {0};
    bool settled = match_classes(labels, stored, &why, error) && (!why.length || give_up_head(labels, why.data, error));
    job->labels = why.length ? NULL : stored;
    if (settled && job->labels)
        warn_of_other_order(labels, stored);
    buffer_free(&why);
    return settled;
}

// A fresh head

static int in_natural_order(const void *a, const void *b) {
    return label_compare((*(SeenLabel *const *)a)->name, (*(SeenLabel *const *)b)->name);
}

// The spec may name a fresh head's classes, as a script does for from_pretrained, and else the datasets may.
static bool take_named_classes(JobLabels *labels, Error *error) {
    Preparation *job = labels->job;
    bool is_given = json_get(job_given_config(job), "id2label");
    if (!is_given && !labels->declared)
        return true;
    cJSON *names =
        is_given ? classes_read_names(job->config_json, classes_count(job->config_json), error) : labels->declared;
    if (!names)
        return blame_model(job, error);
    Buffer why = {0};
    bool matched = match_classes(labels, names, &why, error);
    if (matched && why.length)
        link_send_event(job->link, "warning", NULL, "The %s gives way to the rows' own labels, since %s",
                        is_given ? "spec's id2label" : "dataset's ClassLabel", why.data);
    else
        job->labels = names;
    buffer_free(&why);
    return matched;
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
    return true;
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
        labels_find_first(labels->job, stray->name).text, stray->name,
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
    if (!gather(labels, &job->train, error) || !gather(labels, &job->eval, error) ||
        !gather_declared(labels, &job->train, error) || !gather_declared(labels, &job->eval, error) ||
        !keep_head(labels, error))
        return false;
    bool keeps_head = job->labels;
    if (!keeps_head && !take_named_classes(labels, error))
        return false;
    bool is_from_rows = !job->labels;
    if ((is_from_rows && !make_head(labels, error)) || !check_evaluation(labels, error))
        return false;
    give_classes(labels, &job->train);
    give_classes(labels, &job->eval);
    return count_classes(labels, error) && (!is_from_rows || labels_check_plausible(job, error)) &&
           classifier_set_labels(job, job->labels, keeps_head, error);
}

bool prepare_labels(Preparation *job, Error *error) {
    JobLabels labels = {.job = job};
    bool settled = settle_classes(&labels, error);
    label_set_free(&labels.set);
    return settled;
}
