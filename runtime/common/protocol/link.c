#include "runtime/common/protocol/link.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "runtime/common/base/pulse.h"

enum { PULSE_INTERVAL_MS = 200 };

struct Link {
    int descriptor;
    void (*on_lost)(void);
    pthread_t thread;
    ChannelReader reader; // the thread's, once it runs
    cJSON *start;
    atomic_bool pause_requested, closing;
    atomic_uint_fast64_t peer_progress;
    pthread_mutex_t send_lock, inbox_lock;
    pthread_cond_t arrived;
    cJSON *rendezvous;
    cJSON *messages; // an array of those that the program takes itself
};

static void lose_supervisor(Link *link) {
    if (!link->closing)
        link->on_lost();
}

void link_send(Link *link, cJSON *message) {
    Buffer line = {0};
    channel_encode(&line, message);
    bool sent = message && !line.failed;
    pthread_mutex_lock(&link->send_lock);
    for (size_t done = 0; sent && done < line.length;) {
        ssize_t size = send(link->descriptor, line.data + done, line.length - done, MSG_NOSIGNAL);
        done += size > 0 ? (size_t)size : 0;
        sent = size >= 0 || errno == EINTR;
    }
    pthread_mutex_unlock(&link->send_lock);
    buffer_free(&line);
    cJSON_Delete(message);
    if (!sent)
        lose_supervisor(link);
}

static void send_pulse(Link *link) {
    Pulse pulse = pulse_snapshot();
    cJSON *message = channel_message("pulse");
    cJSON_AddStringToObject(message, "phase", pulse.phase);
    cJSON_AddNumberToObject(message, "step", (double)pulse.step);
    cJSON_AddNumberToObject(message, "work", (double)pulse.work);
    cJSON_AddBoolToObject(message, "waiting", pulse.waiting);
    if (pulse.progress.unit) {
        cJSON *progress = cJSON_AddObjectToObject(message, "progress");
        cJSON_AddNumberToObject(progress, "done", (double)pulse.progress.done);
        cJSON_AddNumberToObject(progress, "total", (double)pulse.progress.total);
        cJSON_AddStringToObject(progress, "unit", pulse.progress.unit);
    }
    if (pulse.collective.sequence) {
        cJSON *collective = cJSON_AddObjectToObject(message, "collective");
        cJSON_AddNumberToObject(collective, "sequence", (double)pulse.collective.sequence);
        cJSON_AddStringToObject(collective, "operation", pulse.collective.operation);
        cJSON_AddNumberToObject(collective, "bytes", (double)pulse.collective.bytes);
        cJSON_AddNumberToObject(collective, "history", pulse.collective.history);
    }
    link_send(link, message);
}

static void obey(Link *link, cJSON *command) {
    const char *type = json_string(command, "type", "");
    if (strcmp(type, "pause") == 0)
        link->pause_requested = true;
    if (strcmp(type, "advancing") == 0)
        link->peer_progress++;
    pthread_mutex_lock(&link->inbox_lock);
    if (strcmp(type, "rendezvous") == 0 && !link->rendezvous) {
        link->rendezvous = command;
    } else if (strcmp(type, "written") == 0 || strcmp(type, "question") == 0 || strcmp(type, "withdrawn") == 0) {
        cJSON_AddItemToArray(link->messages, command);
    } else {
        cJSON_Delete(command);
    }
    pthread_cond_broadcast(&link->arrived);
    pthread_mutex_unlock(&link->inbox_lock);
}

static void *run_link(void *argument) {
    Link *link = argument;
    Error error;
    for (cJSON *command; !link->closing && channel_next(&link->reader, &command, &error);) {
        if (command) {
            obey(link, command);
            continue;
        }
        send_pulse(link);
        struct pollfd input = {.fd = link->descriptor, .events = POLLIN};
        if (poll(&input, 1, PULSE_INTERVAL_MS) > 0 && channel_receive(&link->reader, input.fd) == CHANNEL_CLOSED)
            break;
    }
    lose_supervisor(link);
    return NULL;
}

static bool greet(Link *link, Error *error) {
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    cJSON *hello = channel_message("hello");
    cJSON_AddNumberToObject(hello, "protocol", PROTOCOL_VERSION);
    cJSON_AddNumberToObject(hello, "pid", getpid());
    cJSON_AddStringToObject(hello, "host", host);
    link_send(link, hello);
    while (!link->start) {
        if (channel_receive(&link->reader, link->descriptor) == CHANNEL_CLOSED)
            return fail(error, ERROR_IO, "the supervisor closed the channel before it sent `start`");
        if (!channel_next(&link->reader, &link->start, error))
            return false;
    }
    if (strcmp(json_string(link->start, "type", ""), "start") != 0 ||
        json_integer(link->start, "protocol", 0) != PROTOCOL_VERSION)
        return fail(error, ERROR_INTERNAL, "expected `start` in protocol version %d", PROTOCOL_VERSION);
    return true;
}

static void release(Link *link) {
    channel_reader_free(&link->reader);
    cJSON_Delete(link->start);
    cJSON_Delete(link->rendezvous);
    cJSON_Delete(link->messages);
    free(link);
}

Link *link_open(int descriptor, void (*on_lost)(void), Error *error) {
    Link *link = malloc(sizeof *link);
    if (!link) {
        fail_memory(error);
        return NULL;
    }
    *link = (Link){.descriptor = descriptor,
                   .on_lost = on_lost,
                   .send_lock = PTHREAD_MUTEX_INITIALIZER,
                   .inbox_lock = PTHREAD_MUTEX_INITIALIZER,
                   .arrived = PTHREAD_COND_INITIALIZER,
                   .messages = cJSON_CreateArray()};
    if (link->messages ? greet(link, error) : fail_memory(error)) {
        if ((errno = pthread_create(&link->thread, NULL, run_link, link)) == 0)
            return link;
        error_set_errno(error, ERROR_INTERNAL, "cannot start the link's thread");
    }
    release(link);
    return NULL;
}

void link_close(Link *link) {
    link->closing = true;
    shutdown(link->descriptor, SHUT_RD); // wakes the thread
    pthread_join(link->thread, NULL);
    close(link->descriptor);
    release(link);
}

const cJSON *link_start(const Link *link) {
    return link->start;
}

bool link_pause_requested(Link *link) {
    return link->pause_requested;
}

uint64_t link_peer_progress(Link *link) {
    return link->peer_progress;
}

void link_send_event(Link *link, const char *type, cJSON *data, const char *format, ...) {
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    cJSON *message = channel_message("event");
    cJSON_AddStringToObject(message, "event", type);
    cJSON_AddStringToObject(message, "message", text);
    json_set(message, "data", data ? data : cJSON_CreateObject());
    link_send(link, message);
}

void link_send_error(Link *link, const Error *error) {
    Pulse pulse = pulse_snapshot();
    cJSON *message = error_to_json(error);
    cJSON_AddStringToObject(message, "type", "error");
    cJSON_AddStringToObject(message, "phase", pulse.phase);
    cJSON_AddNumberToObject(message, "step", (double)pulse.step);
    link_send(link, message);
}

void link_publish_rendezvous(Link *link, const char *text) {
    cJSON *message = channel_message("rendezvous");
    cJSON_AddStringToObject(message, "text", text);
    link_send(link, message);
}

const char *link_await_rendezvous(Link *link) {
    pulse_set_waiting(true);
    pthread_mutex_lock(&link->inbox_lock);
    while (!link->rendezvous)
        pthread_cond_wait(&link->arrived, &link->inbox_lock);
    pthread_mutex_unlock(&link->inbox_lock);
    pulse_set_waiting(false);
    return json_string(link->rendezvous, "text", "");
}

cJSON *link_take_message(Link *link, const atomic_bool *gives_up) {
    pulse_set_waiting(true);
    pthread_mutex_lock(&link->inbox_lock);
    while (!link->messages->child && !*gives_up)
        pthread_cond_wait(&link->arrived, &link->inbox_lock);
    cJSON *message = cJSON_DetachItemFromArray(link->messages, 0);
    pthread_mutex_unlock(&link->inbox_lock);
    pulse_set_waiting(false);
    return message;
}

void link_wake(Link *link) {
    pthread_mutex_lock(&link->inbox_lock);
    pthread_cond_broadcast(&link->arrived);
    pthread_mutex_unlock(&link->inbox_lock);
}
