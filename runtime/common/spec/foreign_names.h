// Well-known settings of other trainers, and what Lockstep has for them.
#pragma once

typedef struct {
    const char *names;  // parted by spaces
    const char *field;  // the path of ours, or NULL
    const char *advice; // NULL for just "use FIELD"
} ForeignName;

// NULL for a name that is not one of them.
const ForeignName *foreign_name_find(const char *name);
