#pragma once

#include "runtime/common/base/json.h"
#include "runtime/model/families/family.h"

// The family of a config's model_type, and its wrapper if the type is that one's. For a model that Lockstep cannot
// train it is ERROR_BAD_MODEL, which says what the model would need.
const Family *families_find(const cJSON *json, const Wrapper **wrapper, Error *error);
// Whether an export keeps a stored tensor of this name that the text model has no place for.
bool family_carries(const Family *family, const char *name);
// Whether it is of a head for pretraining, which nobody expects a classifier to have.
bool family_discards(const Family *family, const char *name);
