// The command line's commands and flags. One table of flags gives their parsing and their help.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "runtime/common/base/error.h"
#include "server/cli/exit_code.h"

// A command takes the flags of its groups.
typedef enum {
    FLAGS_LISTEN = 1 << 0,
    FLAGS_DATA = 1 << 1,
    FLAGS_ENGINE = 1 << 2,
    FLAGS_TOKEN = 1 << 3,
    FLAGS_CONNECT = 1 << 4,
    FLAGS_JSON = 1 << 5,
    FLAGS_FOLLOW = 1 << 6,
    FLAGS_SUBMIT = 1 << 7,
    FLAGS_LIST = 1 << 8,
    FLAGS_LOGS = 1 << 9,
    FLAGS_RESUME = 1 << 10,
    FLAGS_OUTPUT = 1 << 11,
    FLAGS_CHAT = 1 << 12,
    FLAGS_EXPORT = 1 << 13,
    FLAGS_CLIENT = FLAGS_CONNECT | FLAGS_TOKEN,
} FlagGroup;

enum { MAX_WORDS = 1024, NOT_GIVEN = -1 };

typedef struct {
    const char *items[MAX_WORDS];
    size_t count;
} Words;

// A text that was not given is NULL, and a number NOT_GIVEN, unless its flag has a default.
typedef struct {
    Words operands;
    const char *host, *data_dir, *tls_cert, *tls_key;
    int64_t port, max_upload_bytes, max_preparing, max_cpu_jobs, model_idle_seconds;
    Words allowed_paths, allowed_hosts, allowed_webhooks;
    const char *database_dir, *launcher, *hostfile, *cluster_address;
    Words launcher_arguments;
    int64_t launch_timeout;
    const char *token, *token_file, *read_token, *read_token_file, *webhook_secret, *webhook_secret_file;
    const char *url, *ca_cert, *idempotency_key, *state, *rank, *device, *sharding, *output, *system, *dtype, *gguf;
    Words metadata, sweep;
    int64_t limit, tail, workers, nodes, memory_limit_bytes, seed, max_tokens, step;
    double temperature, top_p;
    bool json, follow, upload, allow_commands, dry_runs, base, plain, merge, no_merge, help;
} CliSettings;

typedef struct Client Client;
typedef ExitCode CommandFunction(const CliSettings *settings);
typedef ExitCode ClientFunction(Client *client, const CliSettings *settings);
typedef ExitCode JobFunction(Client *client, const char *id, const CliSettings *settings);

typedef struct {
    const char *name;
    const char *operands; // one word each: optional if it starts with a bracket, and any number with dots
    const char *summary;
    unsigned flags; // a mask of FlagGroup
    CommandFunction *run;
    ClientFunction *ask; // in place of `run`, for a command that talks to a server,
    JobFunction *act;    // or that does so about the job that its first operand names, or each of JOB...
    bool needs_weights;  // so `act` is never about a dry run
} CliCommand;

// Reads the words after the command's name, and the flags' environment variables. Tokens are wiped from both, where
// other processes could read them and workers would inherit them. Files of secrets are read here too.
bool settings_parse(const CliCommand *command, char **words, CliSettings *settings, Error *error);
void settings_print_help(const CliCommand *command);
