// DPO's losses, which `args.loss_type` names and `args.loss_weights` weighs, as in TRL's DPOConfig.
#pragma once

#include "runtime/common/base/json.h"

typedef enum {
    PREFERENCE_SIGMOID,
    PREFERENCE_HINGE,
    PREFERENCE_IPO,
    PREFERENCE_ROBUST,
    PREFERENCE_SIGMOID_NORM,
    PREFERENCE_APO_ZERO,
    PREFERENCE_LOSS_COUNT
} PreferenceLoss;

// In the enum's order, ending with NULL.
extern const char *const PREFERENCE_LOSSES[];

// The checks of the two fields.
bool loss_type_check(const cJSON *value, const char *path, Error *error);
bool loss_weights_check(const cJSON *value, const char *path, Error *error);
// Whether `loss_type`, which may be NULL, is SFTConfig's name for the usual loss.
bool loss_type_is_likelihood(const cJSON *value);
