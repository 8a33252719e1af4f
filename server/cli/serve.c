// The commands that start a server: `serve` for others, and `run` for itself.
#include <ctype.h>
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

#include "runtime/common/base/hash.h"
#include "runtime/common/base/log.h"
#include "server/cli/commands.h"
#include "server/cli/input.h"
#include "server/cli/interrupt.h"
#include "server/text.h"

enum { LAST_WEBHOOK_SECONDS = 10 };

// The result lasts as long as the program, which the server needs.
static const char *resolve_folder(const char *path, Error *error) {
    char *resolved = realpath(path, NULL);
    PathKind kind;
    if (resolved && path_inspect(resolved, &kind, error) && kind == PATH_FOLDER)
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

// A server that is `private` lives only as long as its one job.
static Server *start_server(const CliSettings *settings, bool private, Error *error) {
    if (settings->allow_commands && !settings->token) {
        error_set(error, ERROR_INVALID_REQUEST, "--allow-commands lets clients run any program, so it needs --token");
        return NULL;
    }
    ClusterOptions cluster = {.launcher = settings->launcher,
                              .hostfile = settings->hostfile,
                              .address = settings->cluster_address,
                              .arguments = settings->launcher_arguments.items,
                              .argument_count = settings->launcher_arguments.count,
                              .launch_seconds = (double)settings->launch_timeout};
    WebhookOptions webhooks = {.allowed = settings->allowed_webhooks.items,
                               .allowed_count = settings->allowed_webhooks.count,
                               .secret = settings->webhook_secret,
                               .parting_seconds = private ? LAST_WEBHOOK_SECONDS : 0};
    ServerOptions options = {.host = settings->host,
                             .port = (int)settings->port,
                             .token = settings->token,
                             .read_token = settings->read_token,
                             .allowed_hosts = settings->allowed_hosts.items,
                             .allowed_host_count = settings->allowed_hosts.count,
                             .certificate_path = settings->tls_cert,
                             .key_path = settings->tls_key,
                             .max_upload_bytes = settings->max_upload_bytes,
                             .jobs = {.quiet = private,
                                      .data_folder = settings->data_dir,
                                      .database_folder = settings->database_dir,
                                      .cluster = cluster,
                                      .webhooks = webhooks,
                                      .model_idle_seconds = (double)settings->model_idle_seconds,
                                      .allow_commands = settings->allow_commands,
                                      .max_preparing = (int)settings->max_preparing,
                                      .max_cpu_jobs = (int)settings->max_cpu_jobs}};
    return resolve_folders(&settings->allowed_paths, &options.jobs, error) ? server_start(&options, error) : NULL;
}

ExitCode command_serve(const CliSettings *settings) {
    interrupt_catch();
    Error error;
    Server *server = start_server(settings, false, &error);
    if (!server)
        return display_error(&error);
    log_line("lockstep " LOCKSTEP_VERSION " keeps its data in %s", settings->data_dir);
    printf("listening on %s\n", server_url(server));
    fflush(stdout);
    interrupt_wait();
    log_line("saving running jobs before stopping; a second signal stops at once");
    server_stop(server);
    log_line("stopped");
    return EXIT_DONE;
}

// Found out now, and not after the training.
static bool check_output(const char *path, Error *error) {
    DIR *folder = folder_create(path, error) ? opendir(path) : NULL;
    if (!folder)
        return fail_errno(error, ERROR_INVALID_REQUEST, "cannot use %s as the output folder", path);
    bool empty = true;
    for (const struct dirent *entry; empty && (entry = readdir(folder));)
        empty = entry->d_name[0] == '.';
    closedir(folder);
    return empty || fail(error, ERROR_INVALID_REQUEST, "the output folder %s is not empty", path);
}

// As one word of a shell's command.
static void append_word(Buffer *out, const char *text) {
    bool plain = true;
    for (const char *at = text; *at; at++)
        plain = plain && (isalnum((unsigned char)*at) || strchr("/._-", *at));
    buffer_append_text(out, plain ? "" : "'");
    for (const char *at = text; *at; at++)
        buffer_append(out, *at == '\'' ? "'\\''" : at, *at == '\'' ? 4 : 1);
    buffer_append_text(out, plain ? "" : "'");
}

// Paused, it keeps its work, and does not start by itself with the next use of the data folder.
static void pause_interrupted(Client *client, const char *id, const char *data_dir) {
    cJSON *nothing = cJSON_CreateObject();
    Error error;
    Buffer folder = {0};
    append_word(&folder, data_dir);
    client->ignores_interrupts = true;
    cJSON *job = client_fetch(client, (ApiCall){.job_id = id, .path = "/pause", .body = nothing}, &error);
    if (job)
        fprintf(stderr,
                "Saving the job; a second interrupt stops at once. To go on with it later:\n"
                "  lockstep serve --data-dir %s &\n  lockstep resume --follow %s\n",
                buffer_text(&folder), id);
    else
        display_error(&error);
    cJSON_Delete(job);
    cJSON_Delete(nothing);
    buffer_free(&folder);
}

static ExitCode run_job(Client *client, const CliSettings *settings, const cJSON *spec) {
    Error error;
    cJSON *job = client_fetch(client, (ApiCall){.path = "/v1/jobs", .body = spec}, &error);
    if (!job)
        return display_error(&error);
    const char *id = json_string(job, "id", "");
    display_submitted(job, settings->json);
    ExitCode code = watch_job(client, id, settings->json);
    if (code == EXIT_INTERRUPTED || code == EXIT_UNAVAILABLE)
        pause_interrupted(client, id, settings->data_dir);
    else if (code == EXIT_DONE && settings->output &&
             !download_artifacts(client, id, &(Words){0}, settings->output, &error))
        code = display_error(&error);
    else if (code == EXIT_DONE && settings->output && !settings->json)
        display_line("It was copied to %s", settings->output);
    cJSON_Delete(job);
    return code;
}

// The server is this command's own: on a free port, behind a token that no one else learns.
static ExitCode run_with_own_server(CliSettings settings, const cJSON *spec) {
    Error error;
    unsigned char noise[32];
    if (getentropy(noise, sizeof noise) != 0) {
        error_set_errno(&error, ERROR_IO, "cannot make a token");
        return display_error(&error);
    }
    Digest token = hash_bytes(noise, sizeof noise);
    settings.port = 0;
    settings.token = token.hex;
    settings.read_token = NULL;
    Server *server = start_server(&settings, true, &error);
    if (!server) {
        ExitCode code = display_error(&error);
        if (error.code == ERROR_CONFLICT)
            fprintf(stderr, "Give the job to that server with `lockstep submit`, or use another --data-dir.\n");
        return code;
    }
    settings.url = server_url(server);
    Client client;
    ExitCode code = client_open(&client, &settings, &error) ? run_job(&client, &settings, spec) : display_error(&error);
    client_close(&client);
    server_stop(server);
    return code;
}

ExitCode command_run(const CliSettings *settings) {
    Error error;
    cJSON *spec = input_read_spec(settings->operands.items[0], &error);
    bool ready = spec && (!settings->output || check_output(settings->output, &error));
    interrupt_catch();
    ExitCode code = ready ? run_with_own_server(*settings, spec) : display_error(&error);
    cJSON_Delete(spec);
    return code;
}
