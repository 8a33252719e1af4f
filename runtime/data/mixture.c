#include "runtime/data/mixture.h"

typedef struct {
    TokenWriter *writer;
    const int *classes;
} Mixer;

static bool add_example(void *context, int64_t index, const TokenExample *example, Error *error) {
    (void)index;
    const Mixer *mixer = context;
    TokenExample added = *example;
    if (mixer->classes)
        added.class_index = mixer->classes[example->class_index];
    return token_writer_add(mixer->writer, &added, error);
}

bool mixture_add(TokenWriter *mixture, const char *path, int64_t repeat, const int *classes, Error *error) {
    TokenFile *part = token_file_open(path, error);
    bool added = part && token_file_visit(part, repeat, "examples", add_example, &(Mixer){mixture, classes}, error);
    token_file_close(part);
    return added;
}
