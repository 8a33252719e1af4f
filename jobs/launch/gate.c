#include "jobs/launch/gate.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/crypto.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

enum { SECRET_BYTES = 32, MAX_JOIN_BYTES = 1024, SPARE_PLACES = 16 };

typedef struct {
    int descriptor; // -1 for a free place
    ChannelReader inbox;
} Caller;

struct Gate {
    int listener;
    Path ticket;
    char secret[2 * SECRET_BYTES + 1];
    int places, next_place;
    Caller callers[]; // that have yet to prove themselves: the oldest gives way, so idle ones cannot lock ranks out
};

static void dismiss(Caller *caller) {
    if (caller->descriptor >= 0)
        close(caller->descriptor);
    caller->descriptor = -1;
    channel_reader_free(&caller->inbox);
}

static bool make_secret(Gate *gate, cJSON *ticket, Error *error) {
    unsigned char noise[SECRET_BYTES];
    if (getentropy(noise, sizeof noise) != 0)
        return fail_errno(error, ERROR_INTERNAL, "cannot make a secret for the ranks");
    for (size_t i = 0; i < sizeof noise; i++)
        snprintf(gate->secret + 2 * i, 3, "%02x", noise[i]);
    return cJSON_AddStringToObject(ticket, "secret", gate->secret) || fail_memory(error);
}

static bool start_listening(Gate *gate, const Cluster *cluster, cJSON *ticket, Error *error) {
    struct sockaddr_storage bound = cluster->address;
    struct sockaddr *address = (struct sockaddr *)&bound;
    socklen_t size = cluster->address_size;
    char host[NI_MAXHOST], port[NI_MAXSERV];
    gate->listener = socket(bound.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (gate->listener < 0 || bind(gate->listener, address, size) != 0 || listen(gate->listener, SOMAXCONN) != 0 ||
        getsockname(gate->listener, address, &size) != 0 ||
        getnameinfo(address, size, host, sizeof host, port, sizeof port, NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        return fail_errno(error, ERROR_IO, "cannot listen for ranks on the cluster address");
    return (cJSON_AddStringToObject(ticket, "address", host) && cJSON_AddStringToObject(ticket, "port", port)) ||
           fail_memory(error);
}

// Not synced: closing is what shows a file to other hosts, and it is of no use after a crash.
static bool write_ticket(const cJSON *ticket, const char *path, Error *error) {
    unlink(path);
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0)
        return fail_errno(error, ERROR_IO, "cannot create %s", path);
    Buffer text = {0};
    json_print(&text, ticket);
    bool written = text.failed ? fail_memory(error) : file_write(file, text.data, text.length, path, error);
    buffer_free(&text);
    return close(file) == 0 ? written : fail_errno(error, ERROR_IO, "cannot write %s", path);
}

Gate *gate_open(const Cluster *cluster, int ranks, cJSON *ticket, const char *path, Error *error) {
    int places = ranks + SPARE_PLACES;
    Gate *gate = calloc(1, sizeof *gate + (size_t)places * sizeof *gate->callers);
    if (!gate) {
        fail_memory(error);
        return NULL;
    }
    gate->listener = -1;
    for (; gate->places < places; gate->places++)
        gate->callers[gate->places].descriptor = -1;
    if (path_format(&gate->ticket, error, "%s", path) && make_secret(gate, ticket, error) &&
        start_listening(gate, cluster, ticket, error) && write_ticket(ticket, path, error))
        return gate;
    gate_close(gate);
    return NULL;
}

void gate_close(Gate *gate) {
    if (!gate)
        return;
    for (int place = 0; place < gate->places; place++)
        dismiss(&gate->callers[place]);
    if (gate->listener >= 0)
        close(gate->listener);
    unlink(gate->ticket.text);
    free(gate);
}

static bool knows_secret(const Gate *gate, const cJSON *join) {
    const char *offered = json_string(join, "secret", "");
    return strlen(offered) == strlen(gate->secret) && CRYPTO_memcmp(offered, gate->secret, strlen(offered)) == 0;
}

static cJSON *hear(const Gate *gate, Caller *caller, int *descriptor) {
    cJSON *join = NULL;
    if (caller->descriptor < 0)
        return NULL;
    bool orderly = channel_receive(&caller->inbox, caller->descriptor) != CHANNEL_CLOSED &&
                   caller->inbox.bytes.length <= MAX_JOIN_BYTES && channel_next(&caller->inbox, &join, &(Error){0});
    if (orderly && !join)
        return NULL;
    if (knows_secret(gate, join)) {
        *descriptor = caller->descriptor;
        caller->descriptor = -1;
        setsockopt(*descriptor, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    } else {
        cJSON_Delete(join);
        join = NULL;
    }
    dismiss(caller);
    return join;
}

cJSON *gate_admit(Gate *gate, int *descriptor) {
    for (int place = 0; place < gate->places; place++) {
        cJSON *join = hear(gate, &gate->callers[place], descriptor);
        if (join)
            return join;
    }
    // Each is heard at the next call at the latest, before it can lose its place.
    for (int accepted = 0, arrival; accepted < gate->places; accepted++) {
        if ((arrival = accept4(gate->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK)) < 0)
            break;
        Caller *caller = &gate->callers[gate->next_place];
        gate->next_place = (gate->next_place + 1) % gate->places;
        dismiss(caller);
        caller->descriptor = arrival;
    }
    return NULL;
}
