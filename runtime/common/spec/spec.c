#include "runtime/common/spec/spec.h"

#include "runtime/common/spec/rules.h"
#include "runtime/common/spec/validation.h"

static bool applies(const Field *field, const Spec *spec) {
    return field->flags & FIELD_FOR_ALL || (bool)(field->flags & FIELD_FOR_COMMANDS) == spec->has.command;
}

static void check_all_apply(const Spec *spec, Review *review) {
    for (const Field *field = SPEC_FIELDS; field->name; field++)
        if (field_is_set(field, spec) && !applies(field, spec))
            review_refuse(review, field->name, "%s %s a job with a command", field->name,
                          spec->has.command ? "does not apply to" : "applies only to");
}

// A command has defaults of its own (docs/commands.md), and an adapter that is continued takes them from its folder.
static bool fill_in(Spec *spec, Error *error) {
    const Spec given = *spec;
    if (!fields_fill(SPEC_FIELDS, spec, error))
        return false;
    for (const Field *field = SPEC_FIELDS; field->name; field++)
        if (!applies(field, spec))
            field_unset(field, spec);
    for (const Field *field = LORA_FIELDS; spec->lora.from && field->name; field++)
        if (field->flags & FIELD_OF_ADAPTER && !field_is_set(field, &given.lora))
            field_unset(field, &spec->lora);
    for (const Field *field = ARGUMENT_FIELDS; spec->task != TASK_DPO && field->name; field++)
        if (field->flags & FIELD_OF_DPO)
            field_unset(field, &spec->args);
    if (spec->has.command) {
        spec->max_restarts = given.max_restarts;
        spec->stall_timeout_seconds = given.stall_timeout_seconds;
        spec->has.stall_timeout_seconds = given.has.stall_timeout_seconds;
    }
    return true;
}

static void apply_rules(const SpecRule *rules, Spec *spec, Review *review) {
    for (const SpecRule *rule = rules; rule->apply && !review->out_of_memory; rule++)
        if (review_trusts(review, rule->reads))
            rule->apply(spec, review);
}

// Sets the fields that are sound, so that the rules between them can report their faults in the same reply. Says
// whether that is worth doing.
static bool read_sound_fields(cJSON *given, Spec *spec, Review *review) {
    fields_review(SPEC_FIELDS, given, review);
    if (!cJSON_IsObject(given) || review_is_full(review) || !review_trusts(review, "command"))
        return false;
    Error error;
    review->out_of_memory |= !fields_read(SPEC_FIELDS, given, spec, &error);
    return !review->out_of_memory;
}

static void settle(Spec *spec, Review *review) {
    check_all_apply(spec, review);
    if (!spec->has.command) {
        apply_rules(TASK_RULES, spec, review);
        apply_rules(FOLDING_RULES, spec, review);
    }
    Error error;
    review->out_of_memory |= !fill_in(spec, &error);
    if (!spec->has.command)
        apply_rules(TRAINING_RULES, spec, review);
    apply_rules(PLACEMENT_RULES, spec, review);
}

static bool kept_if(bool succeeded, Spec *spec) {
    if (!succeeded)
        spec_free(spec);
    return succeeded;
}

bool spec_parse(const cJSON *given, Spec *spec, const Findings *findings, Error *error) {
    *spec = (Spec){0};
    cJSON *copy = cJSON_Duplicate(given, true);
    if (given && !copy)
        return fail_memory(error);
    Review review = review_begin(findings, error);
    if (read_sound_fields(copy, spec, &review))
        settle(spec, &review);
    cJSON_Delete(copy);
    return kept_if(review_end(&review), spec);
}

bool spec_load(const cJSON *stored, Spec *spec, Error *error) {
    *spec = (Spec){0};
    return kept_if(fields_read(SPEC_FIELDS, stored, spec, error) && fill_in(spec, error), spec);
}

static void refuse_change(const char *name, Review *review) {
    Buffer allowed = {0};
    for (const Field *field = SPEC_FIELDS; field->name; field++)
        if (field->flags & FIELD_RESUMABLE)
            buffer_printf(&allowed, "%s, ", field->name);
    review_refuse(review, name, "a resume can change %sbut not %.80s", buffer_text(&allowed), name);
    buffer_free(&allowed);
}

// Leaves in `changes` only those that a resume may make, and unsets their fields.
static void make_room_for(cJSON *changes, Spec *spec, Review *review) {
    for (cJSON *change = cJSON_IsObject(changes) ? changes->child : NULL, *next; change; change = next) {
        next = change->next;
        const Field *field = fields_find(SPEC_FIELDS, change->string);
        if (field && field->flags & FIELD_RESUMABLE) {
            field_unset(field, spec);
        } else {
            refuse_change(change->string, review);
            cJSON_Delete(cJSON_DetachItemViaPointer(changes, change));
        }
    }
}

static void apply_changes(cJSON *changes, Spec *spec, Review *review) {
    make_room_for(changes, spec, review);
    const Spec kept = *spec;
    if (!read_sound_fields(changes, spec, review))
        return;
    // The old choice of GPUs goes with the old device, and the old device with the old choice.
    if (kept.has.devices && !kept.has.device && spec->has.device && spec->device != SPEC_DEVICE_CUDA) {
        cJSON_Delete(spec->devices);
        FIELD_UNSET(spec, devices);
    }
    if (kept.has.device && !kept.has.devices && spec->has.devices)
        FIELD_UNSET(spec, device);
    check_all_apply(spec, review);
    Error error;
    review->out_of_memory |= !fill_in(spec, &error);
    apply_rules(PLACEMENT_RULES, spec, review);
}

bool spec_resumed(const Spec *spec, const cJSON *changes, Spec *resumed, const Findings *findings, Error *error) {
    *resumed = (Spec){0};
    cJSON *stored = spec_to_json(spec), *copy = cJSON_Duplicate(changes, true);
    bool made = stored && (copy || !changes) ? spec_load(stored, resumed, error) : fail_memory(error);
    if (made && changes) {
        Review review = review_begin(findings, error);
        apply_changes(copy, resumed, &review);
        made = review_end(&review);
    }
    cJSON_Delete(stored);
    cJSON_Delete(copy);
    return kept_if(made, resumed);
}

cJSON *spec_to_json(const Spec *spec) {
    return fields_to_json(SPEC_FIELDS, spec, 0);
}

void spec_free(Spec *spec) {
    fields_free(SPEC_FIELDS, spec);
}
