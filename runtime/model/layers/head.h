// The output head: from the body's hidden states at the batch's targets to their logits. It runs on a slice of the
// targets at a time, so the whole matrix of logits never exists.
#pragma once

#include "runtime/model/layers/builder.h"
#include "runtime/model/layers/pass.h"

// The logits of targets first .. first + rows.
typedef struct {
    void *values; // [rows, stride]
    int first, rows, columns, stride;
    float cap; // unless 0, the values are yet to become cap * tanh(values / cap)
} Logits;

// What becomes of each slice. For head_train, `call` overwrites the logits with their gradient.
typedef struct {
    void (*call)(const Pass *pass, Logits logits, const void *context);
    const void *context;
} LogitsUse;

// Declares a kind of head, and returns its matrix: [outputs, C].
typedef const Tensor *AddHead(NetworkBuilder *builder);
// An output for each token of the vocabulary.
const Tensor *head_add_vocabulary(NetworkBuilder *builder);
// An output for each of the config's classes. Each example is then one target.
const Tensor *head_add_classifier(NetworkBuilder *builder);

// Both leave the hidden states as they are, so the head may run again on one forward pass of the body.
void head_forward(const Pass *pass, LogitsUse use);
// Also adds to the head's gradient, and leaves that of the hidden states for the body's backward pass.
void head_train(const Pass *pass, LogitsUse use);
