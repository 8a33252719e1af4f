// The most that libmicrohttpd can do: one prepared reply, the file named by the argument, for every request.
#include <arpa/inet.h>
#include <microhttpd.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/common/base/files.h"
#include "runtime/common/base/host.h"

static enum MHD_Result answer(void *response, struct MHD_Connection *connection, const char *url, const char *method,
                              const char *version, const char *piece, size_t *piece_size, void **state) {
    (void)url, (void)method, (void)version, (void)piece, (void)piece_size;
    if (*state)
        return MHD_queue_response(connection, MHD_HTTP_OK, response);
    *state = response; // answering in the first call would close the connection
    return MHD_YES;
}

int main(int count, char **words) {
    MappedFile body;
    Error error = {.message = "usage: bare-server FILE"};
    if (count != 2 || !file_map(words[1], ERROR_IO, &body, &error)) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    struct MHD_Response *response =
        MHD_create_response_from_buffer(body.size, (void *)body.data, MHD_RESPMEM_PERSISTENT);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int cores = host_cores();
    unsigned threads = cores < 2 ? 2 : cores > 8 ? 8 : (unsigned)cores; // as many as Lockstep uses
    struct MHD_Daemon *daemon =
        MHD_start_daemon(MHD_USE_EPOLL_INTERNAL_THREAD, 0, NULL, NULL, answer, response, MHD_OPTION_SOCK_ADDR, &address,
                         MHD_OPTION_THREAD_POOL_SIZE, threads, MHD_OPTION_END);
    if (!daemon)
        return 1;
    printf("http://127.0.0.1:%d\n", MHD_get_daemon_info(daemon, MHD_DAEMON_INFO_BIND_PORT)->port);
    fflush(stdout);
    pause();
    return 0;
}
