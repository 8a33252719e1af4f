// --upload: a spec's datasets, from the client's machine.
#pragma once

#include "server/cli/client.h"

// Replaces the datasets' paths with the ids of their uploads. `uploaded` is an object of ids by path, which this adds
// to, so that a file is sent once however many specs name it.
bool upload_datasets(Client *client, cJSON *spec, cJSON *uploaded, Error *error);
