#include "runtime/common/spec/preference_loss.h"

const char *const PREFERENCE_LOSSES[] = {"sigmoid", "hinge", "ipo", "robust", "sigmoid_norm", "apo_zero", NULL};

double preference_loss_weight(const Arguments *args, PreferenceLoss loss) {
    if (!cJSON_IsArray(args->loss_type))
        return (int)loss == (args->loss_type ? choice_index(PREFERENCE_LOSSES, cJSON_GetStringValue(args->loss_type))
                                             : PREFERENCE_SIGMOID);
    double sum = 0;
    const cJSON *weight = args->loss_weights ? args->loss_weights->child : NULL;
    for (const cJSON *name = args->loss_type->child; name; name = name->next, weight = weight ? weight->next : NULL)
        if (choice_index(PREFERENCE_LOSSES, cJSON_GetStringValue(name)) == (int)loss)
            sum += weight ? weight->valuedouble : 1;
    return sum;
}
