// The inside of a HubRepo.
#pragma once

#include "runtime/common/protocol/link.h"
#include "runtime/programs/prepare/hub/cache.h"
#include "runtime/programs/prepare/hub/http.h"

enum { HUB_MAX_PART = 96, HUB_MAX_ID = 4 * HUB_MAX_PART };

typedef struct {
    const char *noun, *route; // the route is what comes before the id in a file's address
    ErrorCode code;           // for what the Hub lacks or forbids
} HubKind;

typedef struct HubRepo {
    const HubKind *kind;
    HubSettings settings;
    HubClient *client;
    HubCache cache;
    Link *link;
    char name[HUB_MAX_ID + 1], revision[HUB_MAX_ID + 1];
    HubCommit commit;
    Path snapshot;
    bool moved;    // the cache does not know yet that the revision is this commit
    bool has_told; // the Hub has said of some file whether it exists
    Error offline; // an empty message while the Hub is asked
    Buffer guesses;
} HubRepo;

// requests.c. With `persist`, a failure that may pass is tried again.

// Succeeds with the status 200, or with 404 for a file that is not there.
bool hub_describe_file(HubRepo *repo, const char *name, bool persist, HubReply *reply, Error *error);
Buffer hub_file_route(const HubRepo *repo, const char *name);
// Asks /api/KIND/ID/`subject`/REVISION?`query`, and gives its JSON.
cJSON *hub_ask_api(HubRepo *repo, const char *subject, const char *query, bool persist, HubReply *reply, Error *error);

// tree.c. A tree is an object with a member for each file of a commit, as huggingface_hub caches it.

// Gives NULL if none is cached.
bool hub_tree_read(const HubCache *cache, const HubCommit *commit, cJSON **tree, Error *error);
// Asks for that of the pinned commit, and caches it.
cJSON *hub_tree_fetch(HubRepo *repo, Error *error);
