// Files that the script `embed` compiles into the program. A list of them ends with a NULL name.
#pragma once

#include <stddef.h>

typedef struct {
    const char *name;
    const unsigned char *bytes;
    size_t size;
    const char *version; // changes with the contents
} EmbeddedFile;
