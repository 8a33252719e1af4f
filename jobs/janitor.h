// Slow removals, on a thread of their own: discarded folders, deleted jobs' records, and expired uploads. What a crash
// interrupts is taken up at the next start. Thread-safe.
#pragma once

#include "jobs/store.h"

typedef struct Janitor Janitor;

Janitor *janitor_start(Store *store, Error *error);
void janitor_stop(Janitor *janitor);
// The path is gone when this returns, and its space follows.
void janitor_discard(Janitor *janitor, const char *path);
// Discards the entries of a folder for which `sql`, given `owner` as ?1 and the entry's name as ?2, has no row.
void janitor_sweep(Janitor *janitor, const char *folder, const char *sql, int64_t owner);
