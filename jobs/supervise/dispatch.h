// Carries out the scheduler's decisions. All calls need the ledger's lock.
#pragma once

#include "jobs/supervise/devices.h"

// Starts what may start.
void dispatch(Devices *devices);
// Whether `dispatch` must be called again even if nothing happens.
bool dispatch_is_polling(const Devices *devices);
// Whether the job may and could run here, as far as is known. Errors name the field at fault.
bool dispatch_admits(Devices *devices, const Spec *spec, const Ticket *ticket, Error *error);
