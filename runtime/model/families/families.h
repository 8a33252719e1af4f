#pragma once

#include "runtime/model/families/family.h"

// The family of a config's model_type. An unknown one is ERROR_BAD_MODEL.
const Family *families_find(const char *type, Error *error);
