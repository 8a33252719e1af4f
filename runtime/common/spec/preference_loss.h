// DPO's losses, which `args.loss_type` names and `args.loss_weights` weighs, as in TRL's DPOConfig.
#pragma once

#include "runtime/common/spec/arguments.h"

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

// A pair's loss is the sum of all losses times these. 0 for one that `loss_type` does not name.
double preference_loss_weight(const Arguments *args, PreferenceLoss loss);
