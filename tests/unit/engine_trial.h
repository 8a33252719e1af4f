// An engine on the CPU, with room for one small micro-batch and with no trainer.
#pragma once

#include "runtime/model/engine.h"

enum { TRIAL_TOKENS = 24, TRIAL_POSITIONS = 160 };

typedef struct {
    Network network;
    Engine engine;
    Activations activations;
    BatchBuilder *builder;
    void *state, *workspace;
} EngineTrial;

// `text` is a config.json, with LoRA's settings under "lora"; with num_labels it is a classifier's. The weights are
// fresh ones from `seed`.
EngineTrial *engine_trial_open(const char *text, PassKind kind, uint64_t seed);
void engine_trial_close(EngineTrial *trial);

// Runs the body on the same three examples each time.
Pass engine_trial_forward(EngineTrial *trial);
// Each gives the summed loss of those examples. Training also adds its gradient to the engine's.
double engine_trial_loss(EngineTrial *trial);
double engine_trial_train(EngineTrial *trial);
