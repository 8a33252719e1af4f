#include <stdio.h>

#include "server/cli/commands.h"
#include "server/text.h"

ExitCode report_error(const Error *error) {
    Error shown = *error;
    text_make_printable(shown.message);
    fprintf(stderr, "lockstep: %s\n", shown.message);
    bool machine = error->code == ERROR_IO || error->code == ERROR_INTERNAL || error->code == ERROR_DISK_FULL ||
                   error->code == ERROR_OUT_OF_MEMORY || error->code == ERROR_QUEUE_FULL;
    return machine ? EXIT_UNAVAILABLE : EXIT_USAGE;
}
