// A child's end of the channel. Its thread sends the pulse and receives commands, whatever the main thread is doing.
#pragma once

#include <stdatomic.h>

#include "runtime/common/protocol/channel.h"

typedef struct Link Link;

// Says hello on a connected socket and waits for `start`. When the supervisor goes away, the link's thread calls
// `on_lost`, which must end the process.
Link *link_open(int descriptor, void (*on_lost)(void), Error *error);
void link_close(Link *link);

// The `start` message. It lives as long as the link.
const cJSON *link_start(const Link *link);
bool link_pause_requested(Link *link);
// Rises whenever the supervisor says that some rank of the job has advanced, or is still starting its GPU.
uint64_t link_peer_progress(Link *link);

// These take ownership of their JSON arguments. A message that cannot be sent counts as losing the supervisor.
void link_send(Link *link, cJSON *message);
// An event for the job's users. `data` may be NULL.
void link_send_event(Link *link, const char *type, cJSON *data, const char *format, ...) PRINTF_LIKE(4);
void link_send_error(Link *link, const Error *error);

// Passes a short text from one rank to all, through the supervisor. For setting up collectives; once per attempt.
void link_publish_rendezvous(Link *link, const char *text);
// Waits for that text, which lives as long as the link.
const char *link_await_rendezvous(Link *link);

// The next `written`, `question` or `withdrawn`, which the caller owns. It waits for one unless `*gives_up`, and then
// gives NULL. To end the wait, another thread sets that and wakes the link.
cJSON *link_take_message(Link *link, const atomic_bool *gives_up);
void link_wake(Link *link);
