#include "runtime/data/mixture.h"

static bool add_example(void *mixture, int64_t index, const TokenExample *example, Error *error) {
    (void)index;
    return token_writer_add(mixture, example, error);
}

bool mixture_add(TokenWriter *mixture, const char *path, int64_t repeat, Error *error) {
    TokenFile *part = token_file_open(path, error);
    bool added = part && token_file_visit(part, repeat, "examples", add_example, mixture, error);
    token_file_close(part);
    return added;
}
