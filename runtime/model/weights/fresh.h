// The values of a tensor that no file has. They depend on the seed, the tensor's name and the element's index alone.
#pragma once

#include "runtime/model/weights/layout.h"

void fresh_draw(const Layout *layout, const Tensor *tensor, uint64_t seed, int64_t first, int64_t count, float *out);
