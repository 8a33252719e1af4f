// The YAML of a dataset's card, as JSON. Every scalar but null is a string.
#pragma once

#include "runtime/common/base/json.h"

// A repository's cards. The later one's `configs` replace the earlier one's.
#define CARD_FILES                                                                                                     \
    { "README.md", ".huggingface.yaml" }

// Replaces `*configs` with the card's list, if it has one. The result is the caller's to delete.
// A `name` that ends with .md has its YAML in a header. Errors are ERROR_BAD_DATASET, and start with `name`.
bool card_parse(const char *name, const char *text, size_t size, cJSON **configs, Error *error);
bool card_read(const char *name, const char *path, cJSON **configs, Error *error);
