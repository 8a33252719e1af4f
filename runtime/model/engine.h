// A model on a device. It needs no trainer, no job and no other rank.
//
// Its user allocates: measure with an arena that has no memory, then place again with one that has.
#pragma once

#include "runtime/device/arena.h"
#include "runtime/model/network.h"
#include "runtime/model/weights/load.h"

typedef struct {
    // Set by its user.
    Backend *backend;
    const Network *network; // with its storage chosen for the back end, and its layout placed
    int positions;          // the most that any example has
    bool trains, without_dropout;
    bool frozen_is_shared; // with other processes, so the user sets `weights.frozen` too

    Weights weights;
    float *rope_angles[ATTENTION_TYPES];
} Engine;

// These lay out what lasts as long as the engine.
void engine_place_weights(Engine *engine, Arena *arena);
void engine_place_gradients(Engine *engine, Arena *arena);
// Zeroes a stretch of the gradients, but for one slice of it.
void engine_zero_around(const Engine *engine, Stretch whole, Stretch slice);
bool engine_load(const Engine *engine, const WeightLoad *load, Error *error);

// Lays out the buffers for one kind of pass, and returns their size in bytes. With NULL it only measures.
size_t engine_place_activations(const Engine *engine, Activations *activations, PassShape shape, void *memory);
// Each example has its own dropout, and its own caches while generating, so a pass with either shares no prefixes.
BatchUse engine_batch_use(const Engine *engine, PassShape shape);
// Uploads the examples in the builder, and runs the body on them. A head and an objective take the pass from there.
bool engine_forward(const Engine *engine, BatchBuilder *builder, const Activations *activations, Pass *pass,
                    Error *error);
// Finishes a training pass, once its objective has made the gradient of the hidden states.
void engine_backward(const Engine *engine, const Pass *pass);
