#include <stdio.h>
#include <stdlib.h>

#include "server/cli/commands.h"
#include "server/cli/interrupt.h"
#include "server/log.h"

// The result lasts as long as the program, which the server needs.
static const char *resolve_folder(const char *path, Error *error) {
    char *resolved = realpath(path, NULL);
    if (resolved && path_is_folder(resolved))
        return resolved;
    free(resolved);
    error_set(error, ERROR_INVALID_REQUEST, "%s is not a folder that jobs could read", path);
    return NULL;
}

static bool resolve_folders(const Words *given, JobsOptions *options, Error *error) {
    static const char *base, *allowed[MAX_WORDS];
    if (!(base = resolve_folder(".", error)))
        return false;
    allowed[0] = base;
    for (size_t i = 0; i < given->count; i++)
        if (!(allowed[i] = resolve_folder(given->items[i], error)))
            return false;
    options->base_folder = base;
    options->allowed_paths = allowed;
    options->allowed_path_count = given->count ? given->count : 1;
    return true;
}

Server *start_server(const Settings *settings, bool log_requests, Error *error) {
    ServerOptions options = {.host = settings->host,
                             .port = (int)settings->port,
                             .token = settings->token,
                             .read_token = settings->read_token,
                             .allowed_hosts = settings->allowed_hosts.items,
                             .allowed_host_count = settings->allowed_hosts.count,
                             .certificate_path = settings->tls_cert,
                             .key_path = settings->tls_key,
                             .max_upload_bytes = settings->max_upload_bytes,
                             .log_requests = log_requests,
                             .jobs = {.data_folder = settings->data_dir,
                                      .max_preparing = (int)settings->max_preparing,
                                      .max_cpu_jobs = (int)settings->max_cpu_jobs}};
    return resolve_folders(&settings->allowed_paths, &options.jobs, error) ? server_start(&options, error) : NULL;
}

ExitCode command_serve(const Settings *settings) {
    interrupt_catch();
    Error error;
    Server *server = start_server(settings, true, &error);
    if (!server)
        return report_error(&error);
    log_line("lockstep " LOCKSTEP_VERSION " keeps its data in %s", settings->data_dir);
    printf("listening on %s\n", server_url(server));
    fflush(stdout);
    interrupt_wait();
    log_line("saving running jobs before stopping; a second signal stops at once");
    server_stop(server);
    log_line("stopped");
    return EXIT_DONE;
}
