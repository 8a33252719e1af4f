#pragma once

#include <stdint.h>

#include "runtime/common/base/error.h"

enum { CODEC_NONE };

// Fails, naming the codec, unless it is one that is read.
bool parquet_codec_check(int64_t codec, Error *error);
// For a codec that passed, other than CODEC_NONE. The data must come to exactly `size`. Sizes are below 2 GiB.
bool parquet_decompress(int64_t codec, const char *packed, size_t packed_size, char *bytes, size_t size, Error *error);
