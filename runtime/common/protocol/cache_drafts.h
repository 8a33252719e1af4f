// An entry of the token cache is filled as a draft, tokens/KEY.XXXXXX, which its maker keeps locked. So a draft that
// nobody has locked is one that a killed process left behind.
#pragma once

#include "runtime/common/base/files.h"

// Makes a draft of the folder `entry`. Returns the lock, to be closed once the draft is renamed or removed, or -1.
int cache_draft_create(const char *entry, Path *draft);
// Removes the drafts that were left behind. Any process may call it at any time.
void cache_drafts_sweep(const char *cache_folder);
