// The devices as readers see them.
#pragma once

#include "jobs/supervise/devices.h"

// Brings the bulletin up to date.
void devices_publish(Devices *devices);
