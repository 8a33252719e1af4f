// Slow work, on a thread of its own: removing discarded folders, deleted jobs' records and expired uploads, and trying
// whether the database can be written. What a crash interrupts is taken up at the next start. Thread-safe.
#pragma once

#include "jobs/store/store.h"

typedef struct Janitor Janitor;

Janitor *janitor_start(Store *store, Error *error);
void janitor_stop(Janitor *janitor);
// The path is gone if this returns true, and its space follows. A failure is logged.
bool janitor_discard(Janitor *janitor, const char *path);
// Has `store_try_writing` called soon, but at most once a second.
void janitor_check_store(Janitor *janitor);
