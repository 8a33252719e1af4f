#include "server/http/connections.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "runtime/common/base/arithmetic.h"

enum { WANTED_DESCRIPTORS = 66048, LEAST_RESERVE = 512, CLOSING_SOCKETS = 16 };
enum { MOST_OPEN = 32768, MOST_STRANGERS = 1024, MOST_FILES = 4096 };

struct Connection {
    Connections *all;
    int socket;
    bool known, busy, lasting, replying, dismissed;
    int files;
    uint64_t turn; // at which it last sat down
    TAILQ_ENTRY(Connection) link;
};

static int64_t raise_descriptor_limit(void) {
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max < WANTED_DESCRIPTORS ? limit.rlim_max : WANTED_DESCRIPTORS;
    setrlimit(RLIMIT_NOFILE, &limit);
    getrlimit(RLIMIT_NOFILE, &limit);
    return (int64_t)limit.rlim_cur;
}

void connections_init(Connections *connections, bool needs_token, bool encrypted) {
    int64_t limit = raise_descriptor_limit();
    int64_t for_clients = limit - max_i64(limit / 4, min_i64(limit / 2, LEAST_RESERVE));
    int files = (int)min_i64(for_clients / 4, MOST_FILES);
    int open = (int)min_i64(max_i64(for_clients - files - CLOSING_SOCKETS, 8), MOST_OPEN);
    *connections = (Connections){.encrypted = encrypted,
                                 .max_sockets = open + CLOSING_SOCKETS,
                                 .max_open = open,
                                 .max_strangers = needs_token ? MOST_STRANGERS : open,
                                 .max_busy = open - open / 8,
                                 .max_lasting = open - open / 4,
                                 .max_files = files,
                                 .lock = PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&connections->strangers.members);
    TAILQ_INIT(&connections->known.members);
}

// A connection's fields change only between these two, which keep the counts and the benches in step with them.

static void count(Connection *connection, int sign) {
    Connections *all = connection->all;
    all->open += sign * !connection->dismissed;
    all->busy += sign * connection->busy;
    all->lasting += sign * connection->lasting;
    all->files += sign * connection->files;
}

static Bench *bench_of(Connection *connection) {
    if (connection->busy || connection->dismissed)
        return NULL;
    return connection->known ? &connection->all->known : &connection->all->strangers;
}

static void withdraw(Connection *connection) {
    count(connection, -1);
    Bench *bench = bench_of(connection);
    if (bench) {
        TAILQ_REMOVE(&bench->members, connection, link);
        bench->count--;
    }
}

static void enter(Connection *connection) {
    count(connection, 1);
    Bench *bench = bench_of(connection);
    if (bench) {
        TAILQ_INSERT_TAIL(&bench->members, connection, link);
        bench->count++;
        connection->turn = connection->all->turns++;
    }
}

// libmicrohttpd answers only whole requests, and only on the connection's own thread.
static void send_refusal(int socket, const char *what, int limit) {
    char body[256], reply[512];
    int body_length =
        snprintf(body, sizeof body,
                 "{\"error\":{\"type\":\"invalid_request_error\",\"code\":\"%s\",\"message\":\"the server is at its "
                 "limit of %d %s, and this one had been silent the longest\",\"param\":null}}\n",
                 error_code_name(ERROR_QUEUE_FULL), limit, what);
    int length = snprintf(reply, sizeof reply,
                          "HTTP/1.1 429 Too Many Requests\r\nConnection: close\r\nContent-Type: application/json\r\n"
                          "Content-Length: %d\r\n\r\n%s",
                          body_length, body);
    send(socket, reply, (size_t)length, MSG_DONTWAIT | MSG_NOSIGNAL);
}

// Its own thread sees the shutdown and closes it, and tells of that first: so the socket is still this connection's.
static void dismiss(Connection *connection, const char *what, int limit) {
    withdraw(connection);
    connection->dismissed = true;
    enter(connection);
    if (!connection->replying && !connection->all->encrypted)
        send_refusal(connection->socket, what, limit);
    shutdown(connection->socket, SHUT_RDWR);
}

// The newcomer is a stranger, so there is one.
static void make_room(Connections *all) {
    Connection *stranger = TAILQ_FIRST(&all->strangers.members), *known = TAILQ_FIRST(&all->known.members);
    if (all->strangers.count > all->max_strangers)
        dismiss(stranger, "connections that have shown no token", all->max_strangers);
    else if (all->open > all->max_open)
        dismiss(known && known->turn < stranger->turn ? known : stranger, "connections", all->max_open);
}

static Connection *welcome(Connections *all, struct MHD_Connection *handle) {
    int socket = MHD_get_connection_info(handle, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    Connection *connection = malloc(sizeof *connection);
    if (!connection) {
        shutdown(socket, SHUT_RDWR);
        return NULL;
    }
    *connection = (Connection){.all = all, .socket = socket};
    enter(connection);
    make_room(all);
    return connection;
}

void connections_notify(void *context, struct MHD_Connection *handle, void **state,
                        enum MHD_ConnectionNotificationCode event) {
    Connections *all = context;
    pthread_mutex_lock(&all->lock);
    if (event == MHD_CONNECTION_NOTIFY_STARTED) {
        *state = welcome(all, handle);
    } else if (*state) {
        withdraw(*state);
        free(*state);
    }
    pthread_mutex_unlock(&all->lock);
}

Connection *connection_of(struct MHD_Connection *handle) {
    return MHD_get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static void begin_change(Connection *connection) {
    pthread_mutex_lock(&connection->all->lock);
    withdraw(connection);
}

static void end_change(Connection *connection) {
    enter(connection);
    pthread_mutex_unlock(&connection->all->lock);
}

void connection_heard(Connection *connection, bool has_access) {
    begin_change(connection);
    connection->known |= has_access;
    end_change(connection);
}

static bool fail_full(const char *what, int limit, Error *error) {
    return fail(error, ERROR_QUEUE_FULL, "the server is at its limit of %d %s; try again later", limit, what);
}

// The counts are without this connection.
static bool has_room(const Connection *connection, Use use, int files, Error *error) {
    const Connections *all = connection->all;
    if (connection->dismissed) // it was told that its request is refused
        return fail_full("connections", all->max_open, error);
    if (use != USE_URGENT && !connection->busy && all->busy >= all->max_busy)
        return fail_full("requests in progress", all->max_busy, error);
    if (use == USE_LASTING && all->lasting >= all->max_lasting)
        return fail_full("streams, downloads and uploads", all->max_lasting, error);
    return all->files + connection->files + files <= all->max_files ||
           fail_full("open files for downloads and uploads", all->max_files, error);
}

bool connection_claim(Connection *connection, Use use, int files, Error *error) {
    begin_change(connection);
    bool claimed = has_room(connection, use, files, error);
    if (claimed) {
        connection->busy = true;
        connection->lasting |= use == USE_LASTING;
        connection->files += files;
    }
    end_change(connection);
    return claimed;
}

void connection_begin_reply(Connection *connection) {
    begin_change(connection);
    connection->replying = true;
    connection->busy = connection->lasting;
    end_change(connection);
}

void connection_end_request(Connection *connection) {
    begin_change(connection);
    connection->busy = connection->lasting = connection->replying = false;
    connection->files = 0;
    end_change(connection);
}

bool connection_is_hung_up(const Connection *connection) {
    return poll(&(struct pollfd){.fd = connection->socket, .events = POLLRDHUP}, 1, 0) > 0;
}
