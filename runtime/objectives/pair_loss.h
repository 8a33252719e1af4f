// DPO's losses, as functions of one pair.
#pragma once

#include "runtime/objectives/objective.h"

typedef struct {
    double value;
    double slopes[PAIR]; // by each answer's log-probability
} PairLoss;

// The weighted sum of the job's loss types. A gain is an answer's log-probability less the reference's.
PairLoss pair_loss(const Arguments *args, const double gains[PAIR], const int targets[PAIR]);
