// The HTTP service over one data folder.
#pragma once

#include "server/http/options.h"

typedef struct Server Server;

// Requests are accepted once this returns.
Server *server_start(const ServerOptions *options, Error *error);
const char *server_url(const Server *server);
// Has running jobs save, answering requests meanwhile, then frees everything.
void server_stop(Server *server);
