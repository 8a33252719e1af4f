// Shares out the descriptors that clients may use, so that the rest are always there for launches and the database.
// A connection is *busy* while the server works or streams for it, and that is refused past a limit. Any other gives
// way to a newcomer when there is no room, the longest silent first. So a cancel always gets in. Any thread may call.
#pragma once

#include <microhttpd.h>
#include <pthread.h>
#include <stdint.h>
#include <sys/queue.h>

#include "runtime/common/base/error.h"

// Each has a lower limit than the one before, and the first has none.
typedef enum { USE_URGENT, USE_BRIEF, USE_LASTING } Use;

typedef struct Connection Connection;

typedef struct {
    TAILQ_HEAD(, Connection) members; // longest silent first
    int count;
} Bench;

typedef struct {
    bool encrypted;
    int max_sockets; // for libmicrohttpd: it also counts those that have given way and are yet to be closed
    int max_open, max_strangers, max_busy, max_lasting, max_files;

    pthread_mutex_t lock;
    int open, busy, lasting, files;
    Bench strangers, known; // those that are not busy, by whether they have ever shown a token
    uint64_t turns;
} Connections;

// Raises the process's limit on descriptors as far as it may and needs to.
void connections_init(Connections *connections, bool needs_token, bool encrypted);
// libmicrohttpd's callback, whose context is the Connections.
void connections_notify(void *context, struct MHD_Connection *handle, void **state,
                        enum MHD_ConnectionNotificationCode event);
// NULL if there was no memory for it.
Connection *connection_of(struct MHD_Connection *handle);

// After the client has sent something.
void connection_heard(Connection *connection, bool has_access);
// Makes it busy, and sets aside descriptors for that many files until the request ends. Errors are ERROR_QUEUE_FULL.
bool connection_claim(Connection *connection, Use use, int files, Error *error);
// It stays busy only for a lasting use.
void connection_begin_reply(Connection *connection);
void connection_end_request(Connection *connection);
// Whether the client has closed its side.
bool connection_is_hung_up(const Connection *connection);
