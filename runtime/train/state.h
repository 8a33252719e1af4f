// Fills a rank with weights and optimizer state. Files hold whole fp32 tensors by name, so they do not depend on the
// device, the number of ranks or their sharding.
#pragma once

#include "runtime/model/weights/tensor_writer.h"
#include "runtime/train/optimizer.h"
#include "runtime/train/team.h"

// How a checkpoint's files list one array of a trainable tensor.
TensorEntry state_entry(const Layout *layout, const Tensor *tensor, StateArray array);

// With `source->trained` and `moments` from a checkpoint, training goes on from there. Collective.
bool state_load(const Team *team, Optimizer *optimizer, const ModelSource *source, uint64_t seed,
                const TensorSet *moments, Error *error);
