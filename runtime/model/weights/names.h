// A tensor has its module's name in Transformers 5, but files may spell the start of that in the ways of other
// releases, or as the text model has it inside a multimodal one or outside.
#pragma once

#include "runtime/model/weights/layout.h"
#include "runtime/model/weights/tensor_set.h"

// PEFT puts this before a module's name in an adapter file.
#define ADAPTER_PREFIX "base_model.model."
#define MODEL_HEAD_MODULE "lm_head"
#define HEAD_TENSOR MODEL_HEAD_MODULE ".weight"

typedef struct {
    char text[2 * TENSOR_NAME_SIZE];
} StoredName;

// Without the tensor's role, such as ".weight".
StoredName name_of_module(const Tensor *tensor);
// As the family's models are published.
StoredName name_in_model(const ModelConfig *config, const char *name);
StoredName name_in_adapter(const Tensor *tensor);
// In a checkpoint: an adapter's with LoRA, else a model's.
StoredName name_in_checkpoint(const Layout *layout, const Tensor *tensor);

// Under any spelling. NULL if the set is NULL, or lacks it.
const StoredTensor *names_find_in_model(const TensorSet *set, const ModelConfig *config, const char *name);
// `role` is what follows the module's name, without the dot.
const StoredTensor *names_find_in_adapter(const TensorSet *set, const ModelConfig *config, const char *module,
                                          const char *role);
// The same for a tensor. `copy` is "", or what PEFT puts before the role of a saved module's further copies.
const StoredTensor *names_find_adapted(const TensorSet *set, const ModelConfig *config, const Tensor *tensor,
                                       const char *copy);
