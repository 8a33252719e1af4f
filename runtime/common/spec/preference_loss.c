#include "runtime/common/spec/preference_loss.h"

#include "runtime/common/spec/validation.h"

const char *const PREFERENCE_LOSSES[] = {"sigmoid", "hinge", "ipo", "robust", "sigmoid_norm", "apo_zero", NULL};

bool loss_type_is_likelihood(const cJSON *value) {
    static const char *const NAMES[] = {"nll", "chunked_nll", NULL};
    return choice_index(NAMES, cJSON_GetStringValue(value)) >= 0;
}

static bool refuse_loss(const cJSON *value, const char *path, Error *error) {
    static const char *const OF_A_MICRO_BATCH[] = {"sft", "aot", "aot_pair", "aot_unpaired", NULL};
    static const char *const MISSING[] = {"exo_pair", "nca_pair", "bco_pair", "sppo_hard", "apo_down",
                                          "discopop", "udpo",     "dft",      NULL};
    const char *name = cJSON_GetStringValue(value);
    fields_expected_choice(path, PREFERENCE_LOSSES, NULL, value, error);
    if (choice_index(OF_A_MICRO_BATCH, name) >= 0)
        return fail_spec(error, path,
                         "%s: that loss depends on which pairs share a micro-batch, so its result would change with "
                         "the number of workers",
                         error->message);
    if (choice_index(MISSING, name) >= 0)
        return fail_spec(error, path, "%s: that loss is not implemented", error->message);
    return false;
}

static bool check_loss(const cJSON *name, const char *path, bool *named, Error *error) {
    int loss = choice_index(PREFERENCE_LOSSES, cJSON_GetStringValue(name));
    if (loss < 0)
        return refuse_loss(name, path, error);
    if (named[loss])
        return fail_spec(error, path, "%s names \"%s\" twice", path, name->valuestring);
    named[loss] = true;
    return true;
}

bool loss_type_check(const cJSON *value, const char *path, Error *error) {
    bool named[PREFERENCE_LOSS_COUNT] = {0};
    if (!cJSON_IsArray(value) || !value->child)
        return loss_type_is_likelihood(value) || check_loss(value, path, named, error);
    for (const cJSON *name = value->child; name; name = name->next)
        if (!check_loss(name, path, named, error))
            return false;
    return true;
}

bool loss_weights_check(const cJSON *value, const char *path, Error *error) {
    bool valid = cJSON_IsArray(value), counts = false;
    for (const cJSON *weight = value->child; valid && weight; weight = weight->next) {
        valid = cJSON_IsNumber(weight) && weight->valuedouble >= 0 && weight->valuedouble <= 1e6;
        counts |= weight->valuedouble > 0;
    }
    return (valid && counts) || fields_expected(path, "a list of numbers from 0 to 1000000, not all 0", value, error);
}
