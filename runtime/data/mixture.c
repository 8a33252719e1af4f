#include "runtime/data/mixture.h"

static bool add_example(void *mixture, int64_t example, const int32_t *ids, const int32_t *labels, int length,
                        Error *error) {
    (void)example;
    return token_writer_add(mixture, ids, labels, length, error);
}

bool mixture_add(TokenWriter *mixture, const char *path, int64_t repeat, Error *error) {
    TokenFile *part = token_file_open(path, error);
    bool added = part && token_file_visit(part, repeat, "examples", add_example, mixture, error);
    token_file_close(part);
    return added;
}
