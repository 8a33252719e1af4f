// The thread that sends stored notifications until they are taken. It waits for no one receiver, and nothing waits for
// it: what a stop or a crash interrupts is sent again at the next start, under the same id.
#pragma once

#include "jobs/state/ledger.h"

typedef struct Courier Courier;

// Once the ledger has started. At its stop it goes on for up to `parting_seconds`, while something is due.
Courier *courier_start(Ledger *ledger, double parting_seconds, Error *error);
// Before the ledger closes.
void courier_stop(Courier *courier);
