#include "runtime/objectives/pair_loss.h"

#include <math.h>

#include "runtime/common/spec/preference_loss.h"

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

// -log sigmoid(x), which does not overflow.
static double logistic_loss(double x) {
    return fmax(-x, 0) + log1p(exp(-fabs(x)));
}

// For a loss that depends only on the margin, which is the chosen gain less the rejected, each times its factor.
static PairLoss of_margin(double value, double slope, const double factors[PAIR]) {
    return (PairLoss){value, {slope * factors[CHOSEN], -slope * factors[REJECTED]}};
}

static PairLoss loss_of_type(PreferenceLoss type, const Arguments *args, const double gains[PAIR],
                             const int targets[PAIR]) {
    double beta = args->beta, noise = args->label_smoothing, factors[PAIR];
    bool per_token = type == PREFERENCE_IPO || type == PREFERENCE_SIGMOID_NORM;
    for (int side = 0; side < PAIR; side++)
        factors[side] = (type == PREFERENCE_IPO ? 1 : beta) / (per_token ? targets[side] : 1);
    double chosen = factors[CHOSEN] * gains[CHOSEN], rejected = factors[REJECTED] * gains[REJECTED];
    double margin = chosen - rejected, excess = margin - 1 / (2 * beta);
    switch (type) {
    case PREFERENCE_HINGE:
        return margin >= 1 ? (PairLoss){0} : of_margin(1 - margin, -1, factors);
    case PREFERENCE_IPO:
        return of_margin(excess * excess, 2 * excess, factors);
    case PREFERENCE_ROBUST:
        return of_margin(((1 - noise) * logistic_loss(margin) - noise * logistic_loss(-margin)) / (1 - 2 * noise),
                         -((1 - noise) * sigmoid(-margin) + noise * sigmoid(margin)) / (1 - 2 * noise), factors);
    case PREFERENCE_APO_ZERO:
        return (PairLoss){sigmoid(-chosen) + sigmoid(rejected),
                          {-beta * sigmoid(chosen) * sigmoid(-chosen), beta * sigmoid(rejected) * sigmoid(-rejected)}};
    default:
        return of_margin(logistic_loss(margin), -sigmoid(-margin), factors);
    }
}

PairLoss pair_loss(const Arguments *args, const double gains[PAIR], const int targets[PAIR]) {
    PairLoss total = {0};
    for (int type = 0; type < PREFERENCE_LOSS_COUNT; type++) {
        double weight = preference_loss_weight(args, (PreferenceLoss)type);
        if (weight == 0)
            continue;
        PairLoss term = loss_of_type((PreferenceLoss)type, args, gains, targets);
        total.value += weight * term.value;
        for (int side = 0; side < PAIR; side++)
            total.slopes[side] += weight * term.slopes[side];
    }
    return total;
}
