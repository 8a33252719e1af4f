// Files that server/embed compiles into the program.
#pragma once

#include <stddef.h>

typedef struct {
    const char *name;
    const unsigned char *bytes;
    size_t size;
    const char *version; // changes with the contents
} EmbeddedFile;

// Each list ends with a NULL name.
extern const EmbeddedFile WEB_FILES[];
extern const EmbeddedFile API_FILES[];
