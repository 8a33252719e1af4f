// A model as a description, with no device: its body and head, their tensors, their buffers and their cost.
#pragma once

#include "runtime/model/body.h"
#include "runtime/model/layers/head.h"
#include "runtime/model/layers/pooler.h"

typedef struct {
    Layout layout;
    BufferTable buffers;
    NetworkCost cost;
    Body body;
    Pooler pooler;
} Network;

// `lora` is NULL to train every weight. Free the network on failure too.
bool network_build(const ModelConfig *config, const LoraSpec *lora, AddHead *add_head, Network *network, Error *error);
void network_free(Network *network);

// The multiply-adds of one example's forward pass.
double network_example_cost(const Network *network, int length, int targets);
// What a micro-batch costs whatever it holds, in the same unit: it takes every weight through memory once more.
double network_batch_cost(const Network *network);
