// Clears a job's folder of what its ended processes left. Nothing goes for being unknown to the database, which may be
// an older copy: only temporary files, by their names, and what the database knows to be superseded.
#pragma once

#include "jobs/store/journal.h"

// Takes effect after the open batch is committed, and so before any process launched from now on begins its work.
void leftovers_sweep(Journal *journal, const char *job_id);
