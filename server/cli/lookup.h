// From what a person calls a job to its id: a whole id, a name, or the start of an id, with or without "job-".
#pragma once

#include "server/cli/client.h"

typedef struct {
    char text[64];
} JobId;

// Anything but exactly one match is an error, which this prints, with the candidates. A command that `needs_weights`
// cannot mean a dry run. With `step`, the word may end in @STEP, and that is NOT_GIVEN if it does not.
ExitCode lookup_job(Client *client, const char *word, bool needs_weights, JobId *id, int64_t *step);
