#include "jobs/requests.h"

#include <string.h>

#include "runtime/common/spec/validation.h"

typedef struct {
#define FIELD FIELD_MEMBER
#include "jobs/export_order.def"
    struct {
#define FIELD FIELD_PRESENCE
#include "jobs/export_order.def"
    } has;
} ExportOrder;

static const Field ORDER_FIELDS[] = {
#define FIELD(...) FIELD_ROW(ExportOrder, __VA_ARGS__)
#include "jobs/export_order.def"

    {0},
};

// Lays over `base` the members of `given` that it may have, `names`, and that are sound by `table`.
static void overlay(cJSON *base, const cJSON *given, const Field *table, const char *const *names, const char *rule,
                    Review *review) {
    cJSON *sound = cJSON_CreateObject();
    review->out_of_memory |= !base || !sound;
    for (const cJSON *member = given->child; member && !review_is_full(review); member = member->next)
        if (choice_index(names, member->string) < 0)
            review_refuse(review, member->string, "%s, but not %.80s", rule, member->string);
        else
            review->out_of_memory |= !json_set(sound, member->string, cJSON_Duplicate(member, true));
    if (!review->out_of_memory)
        fields_review(table, sound, review);
    for (const cJSON *member = sound ? sound->child : NULL; member; member = member->next)
        review->out_of_memory |= !json_set(base, member->string, cJSON_Duplicate(member, true));
    cJSON_Delete(sound);
}

bool request_edit(const Spec *spec, const cJSON *changes, Spec *edited, cJSON *faults, Error *error) {
    static const char *const NAMES[] = {"name", "metadata", "priority", NULL};
    cJSON *whole = spec_to_json(spec);
    Review review = review_begin(&(Findings){.faults = faults}, error);
    overlay(whole, changes, SPEC_FIELDS, NAMES, "a PATCH can change name, metadata and priority", &review);
    bool made = review_end(&review) && spec_load(whole, edited, error);
    cJSON_Delete(whole);
    return made;
}

static void check_export(const Spec *spec, const cJSON *order, Review *review) {
    if (spec->has.command) {
        review_refuse(review, "", "a job with a command has nothing to export: its program writes its artifacts");
        return;
    }
    if (json_bool(order, "merge", false) && !spec->has.lora)
        review_refuse(review, "merge", "merge needs an adapter, and this job trained without lora");
    if (json_get(order, "gguf") && spec->task == TASK_CLASSIFICATION)
        review_refuse(review, "gguf", "gguf is for models that continue text, and this job trained a classifier");
}

cJSON *request_export(const Spec *spec, const cJSON *request, cJSON *faults, Error *error) {
    static const char *const NAMES[] = {"step", "merge", "dtype", "gguf", NULL};
    ExportOrder usual = {.merge = spec->lora.merge,
                         .dtype = spec->export.dtype,
                         .gguf = spec->export.gguf,
                         .has = {.merge = true, .dtype = true, .gguf = spec->export.has.gguf}};
    cJSON *order = fields_to_json(ORDER_FIELDS, &usual, 0);
    Review review = review_begin(&(Findings){.faults = faults}, error);
    overlay(order, request, ORDER_FIELDS, NAMES, "an export takes step, merge, dtype and gguf", &review);
    for (const Field *field = ORDER_FIELDS; field->name; field++)
        if (field_is_set(field, &usual) && !json_get(order, field->name) && strcmp(field->name, "gguf") != 0)
            review.out_of_memory |= !json_set(order, field->name, field_to_json(field, &usual));
    check_export(spec, order, &review);
    if (review_end(&review))
        return order;
    cJSON_Delete(order);
    return NULL;
}
