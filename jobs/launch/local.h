// Ranks as children of the server.
#pragma once

#include "jobs/launch/crew.h"

// Starts a new crew's processes and fills in its members. What it started before a failure is left in the crew.
bool launch_on_this_host(Crew *crew, const LaunchOrder *order, Error *error);
