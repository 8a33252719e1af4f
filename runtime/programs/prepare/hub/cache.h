// One repository's part of huggingface_hub's cache. A process may be killed at any moment, so nothing here leaves
// a temporary file.
#pragma once

#include "runtime/common/base/files.h"

enum { HUB_COMMIT_DIGITS = 40 };

typedef struct {
    char hex[HUB_COMMIT_DIGITS + 1]; // empty for none
} HubCommit;

typedef struct {
    Path folder, blobs, locks;
} HubCache;

bool hub_is_commit(const char *text);

// `kind` is "model" or "dataset", and `repository` is `name` or `org/name`. These touch no file.
bool hub_cache_locate(HubCache *cache, const char *kind, const char *repository, Error *error);
bool hub_cache_snapshot(const HubCache *cache, const HubCommit *commit, Path *folder, Error *error);
bool hub_cache_tree(const HubCache *cache, const HubCommit *commit, Path *path, Error *error);

// The commit of a branch or tag, or none.
bool hub_cache_read_revision(const HubCache *cache, const char *revision, HubCommit *commit, Error *error);
bool hub_cache_write_revision(const HubCache *cache, const char *revision, const HubCommit *commit, Error *error);

bool hub_cache_holds(const HubCache *cache, const HubCommit *commit, const char *file, bool *held, Error *error);
// Makes a finished blob that file of the commit.
bool hub_cache_link(const HubCache *cache, const HubCommit *commit, const char *file, const char *etag, Error *error);

// Whether the Hub once said that the commit has no such file.
bool hub_cache_knows_absent(const HubCache *cache, const HubCommit *commit, const char *file, bool *known,
                            Error *error);
// The mark only saves a request, and the cache may be read-only, so this cannot fail.
void hub_cache_mark_absent(const HubCache *cache, const HubCommit *commit, const char *file);
