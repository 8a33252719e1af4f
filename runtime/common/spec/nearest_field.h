// Which field a mistyped name was meant to be.
#pragma once

#include "runtime/common/spec/fields.h"

typedef struct {
    char text[128];
} FieldPath;

// `section` is "" at the root.
FieldPath field_path(const char *section, const char *name);
FieldPath field_item_path(const char *list, int index);

typedef struct {
    const Field *field; // NULL if none is near
    FieldPath path;
} NearestField;

NearestField nearest_field(const Field *root, const char *section, const char *typed);
