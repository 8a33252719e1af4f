// Joins the token files of a list of datasets into one.
#pragma once

#include "runtime/data/token_writer.h"

// Appends the examples of the file at `path`, all of them `repeat` times over. `classes` is NULL, or gives the
// class in the mixture for each in the file.
bool mixture_add(TokenWriter *mixture, const char *path, int64_t repeat, const int *classes, Error *error);
