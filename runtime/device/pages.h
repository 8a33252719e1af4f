// Zeroed memory aligned to 256 bytes. Large blocks ask for huge pages, and cost nothing until they are touched.
#pragma once

#include <stddef.h>

void *pages_allocate(size_t bytes);
// `bytes` is what was asked for. NULL is ignored.
void pages_release(void *memory, size_t bytes);
