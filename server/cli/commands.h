// The commands that main.c names, and what they share.
#pragma once

#include "server/cli/settings.h"
#include "server/server.h"

CommandFunction command_serve;

// Prints the error, and gives the exit code for its kind.
ExitCode report_error(const Error *error);

// serve.c: a server as the settings describe it, with the current folder as the base of relative paths.
Server *start_server(const Settings *settings, bool log_requests, Error *error);
