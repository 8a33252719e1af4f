// Things that people give as a dataset and that Lockstep does not read, each with the way to convert it.
#pragma once

#include <stddef.h>

#include "runtime/common/base/error.h"

// Fails if the first bytes of the file `name`, once unpacked, show such a format.
bool foreign_format_check(const char *name, const char *head, size_t size, Error *error);
// The same for the path of a member of the zip archive `name`. The error does not begin with that name.
bool foreign_member_check(const char *name, const char *member, Error *error);
