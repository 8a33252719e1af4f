#pragma once

#include "server/cli/client.h"
#include "server/cli/grid.h"

// Follows a grid's jobs until all have ended, and then prints what differs beside the scores. The array `jobs` is
// brought up to date on the way. A failure decides the exit code before a cancel does.
ExitCode watch_sweep(Client *client, const Grid *grid, cJSON *jobs, bool json);
