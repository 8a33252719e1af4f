// What preparation needs to know about a model, without a device.
#pragma once

#include "runtime/model/layers/head.h"
#include "runtime/model/weights/origin.h"

// Stored tensors that are no part of the model.
typedef struct {
    size_t count;
    const char *names[4]; // of the first ones; they belong to the source's files
} UnusedTensors;

typedef struct {
    int64_t parameters, trainable_parameters;
    bool embedding_trains, head_trains;
    bool carries;                         // the base stores tensors that the model does not use, and an export keeps
    bool replaces_frozen;                 // the adapter stores tensors that do not train
    const StoredTensor *frozen_embedding; // NULL if it trains or is fresh
    UnusedTensors unused_weights, unused_in_adapter;
} ModelSummary;

// Checks that LoRA's modules exist and that every tensor is there with its shape, and counts parameters.
bool model_inspect(const ModelSource *source, AddHead *add_head, ModelSummary *summary, Error *error);
// Whether the files hold an output head that differs from the embedding, so that the model is not really tied.
bool model_has_own_head(const ModelConfig *config, const TensorSet *weights);
