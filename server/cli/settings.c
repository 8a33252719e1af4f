#include "server/cli/settings.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "server/cli/input.h"
#include "server/text.h"

typedef enum { FLAG_SWITCH, FLAG_TEXT, FLAG_SECRET, FLAG_COUNT, FLAG_NUMBER, FLAG_REPEATED } FlagType;

typedef struct {
    const char *name, *value_name;
    FlagGroup group;
    FlagType type;
    size_t offset;
    const char *help;
    const char *fallback, *variable;
    char letter;
    int64_t minimum, maximum; // a `maximum` of 0 sets no bound
} Flag;

#define AT(member) offsetof(CliSettings, member)

static const Flag FLAGS[] = {
    {"host", "ADDRESS", FLAGS_LISTEN, FLAG_TEXT, AT(host), "Listen here; beyond loopback it needs a token",
     .fallback = "127.0.0.1"},
    {"port", "N", FLAGS_LISTEN, FLAG_COUNT, AT(port), "Listen on this port; 0 picks a free one", .fallback = "8642",
     .maximum = 65535},
    {"data-dir", "DIR", FLAGS_DATA, FLAG_TEXT, AT(data_dir), "Keep jobs, uploads and results here",
     .fallback = "lockstep-data"},
    {"allow-path", "DIR", FLAGS_ENGINE, FLAG_REPEATED, AT(allowed_paths),
     .help = "Let jobs read below this folder, in place of the current one"},
    {"max-preparing", "N", FLAGS_ENGINE, FLAG_COUNT, AT(max_preparing), "Prepare this many jobs at a time",
     .fallback = "1", .minimum = 1, .maximum = 64},
    {"max-cpu-jobs", "N", FLAGS_ENGINE, FLAG_COUNT, AT(max_cpu_jobs), "Run this many CPU jobs at a time",
     .fallback = "1", .minimum = 1, .maximum = 64},
    {"allow-commands", NULL, FLAGS_ENGINE, FLAG_SWITCH, AT(allow_commands),
     .help = "Let jobs run any program; needs a token"},
    {"allow-webhook", "URL", FLAGS_ENGINE, FLAG_REPEATED, AT(allowed_webhooks),
     .help = "Let jobs name a webhook that begins with this"},
    {"webhook-secret-file", "FILE", FLAGS_ENGINE, FLAG_TEXT, AT(webhook_secret_file),
     .help = "Sign webhooks with the secret in this file"},
    {"launcher", "NAME", FLAGS_ENGINE, FLAG_TEXT, AT(launcher),
     .help = "Start jobs that have nodes with slurm or mpirun"},
    {"launcher-arg", "WORD", FLAGS_ENGINE, FLAG_REPEATED, AT(launcher_arguments),
     .help = "Pass this on to srun or mpirun"},
    {"hostfile", "FILE", FLAGS_ENGINE, FLAG_TEXT, AT(hostfile), .help = "The hosts that mpirun may use"},
    {"cluster-address", "HOST", FLAGS_ENGINE, FLAG_TEXT, AT(cluster_address),
     .help = "Where other nodes reach this one"},
    {"launch-timeout", "SECONDS", FLAGS_ENGINE, FLAG_COUNT, AT(launch_timeout), "How long a job may wait for its nodes",
     .fallback = "600", .minimum = 1},
    {"database-dir", "DIR", FLAGS_ENGINE, FLAG_TEXT, AT(database_dir),
     .help = "Keep the database here, on a local disk"},
    {"max-upload-bytes", "N", FLAGS_LISTEN, FLAG_COUNT, AT(max_upload_bytes), "Refuse larger uploads",
     .fallback = "8589934592", .minimum = 1},
    {"model-idle-seconds", "N", FLAGS_LISTEN, FLAG_COUNT, AT(model_idle_seconds),
     "Unload a model that has answered no one for this long", .fallback = "300"},
    {"url", "URL", FLAGS_CONNECT, FLAG_TEXT, AT(url), "The server", .fallback = "http://127.0.0.1:8642",
     .variable = "LOCKSTEP_URL"},
    {"token", "TOKEN", FLAGS_TOKEN, FLAG_SECRET, AT(token), "The server's token", .variable = "LOCKSTEP_TOKEN"},
    {"token-file", "FILE", FLAGS_TOKEN, FLAG_TEXT, AT(token_file), .help = "Read that token from a file"},
    {"read-token", "TOKEN", FLAGS_LISTEN, FLAG_SECRET, AT(read_token), "A second token, which can only read",
     .variable = "LOCKSTEP_READ_TOKEN"},
    {"read-token-file", "FILE", FLAGS_LISTEN, FLAG_TEXT, AT(read_token_file), .help = "Read that token from a file"},
    {"allow-host", "NAME", FLAGS_LISTEN, FLAG_REPEATED, AT(allowed_hosts), .help = "Answer to this host name too"},
    {"tls-cert", "FILE", FLAGS_LISTEN, FLAG_TEXT, AT(tls_cert), .help = "Serve HTTPS with this PEM certificate chain"},
    {"tls-key", "FILE", FLAGS_LISTEN, FLAG_TEXT, AT(tls_key), .help = "The certificate's PEM key"},
    {"ca-cert", "FILE", FLAGS_CONNECT, FLAG_TEXT, AT(ca_cert), "Trust this PEM certificate for HTTPS",
     .variable = "LOCKSTEP_CA_CERT"},
    {"follow", NULL, FLAGS_FOLLOW, FLAG_SWITCH, AT(follow), "Keep going until the job ends", .letter = 'f'},
    {"upload", NULL, FLAGS_SUBMIT, FLAG_SWITCH, AT(upload), .help = "Upload the spec's datasets from this machine"},
    {"idempotency-key", "KEY", FLAGS_SUBMIT, FLAG_TEXT, AT(idempotency_key),
     .help = "Make no second job if this key was used before"},
    {"sweep", "FIELD=VALUES", FLAGS_SUBMIT, FLAG_REPEATED, AT(sweep),
     .help = "Make a job for each value, as in args.learning_rate=1e-4,1e-3"},
    {"state", "STATE", FLAGS_LIST, FLAG_TEXT, AT(state), .help = "Only jobs in this state"},
    {"metadata", "KEY=VALUE", FLAGS_LIST, FLAG_REPEATED, AT(metadata), .help = "Only jobs with this metadata"},
    {"dry-runs", NULL, FLAGS_LIST, FLAG_SWITCH, AT(dry_runs), .help = "Only dry runs, which the table otherwise omits"},
    {"limit", "N", FLAGS_LIST, FLAG_COUNT, AT(limit), "At most this many jobs", .fallback = "20", .minimum = 1,
     .maximum = 1000},
    {"rank", "RANK", FLAGS_LOGS, FLAG_TEXT, AT(rank), .help = "A rank's number, or prepare"},
    {"tail", "N", FLAGS_LOGS, FLAG_COUNT, AT(tail), .help = "Only this many lines from the end"},
    {"workers", "N", FLAGS_RESUME, FLAG_COUNT, AT(workers), "Go on with this many workers", .minimum = 1},
    {"nodes", "N", FLAGS_RESUME, FLAG_COUNT, AT(nodes), "Go on with this many nodes", .minimum = 1},
    {"device", "DEVICE", FLAGS_RESUME, FLAG_TEXT, AT(device), .help = "Go on with auto, cpu or cuda"},
    {"sharding", "KIND", FLAGS_RESUME, FLAG_TEXT, AT(sharding), .help = "Go on with auto, optimizer or full"},
    {"memory-limit-bytes", "N", FLAGS_RESUME, FLAG_COUNT, AT(memory_limit_bytes), "Go on with this limit per worker",
     .minimum = 1},
    {"base", NULL, FLAGS_CHAT, FLAG_SWITCH, AT(base), .help = "Ask the model as it was before the job"},
    {"system", "TEXT", FLAGS_CHAT, FLAG_TEXT, AT(system), .help = "Begin with this system message"},
    {"plain", NULL, FLAGS_CHAT, FLAG_SWITCH, AT(plain), .help = "Have the text continued, with no chat template"},
    {"temperature", "X", FLAGS_CHAT, FLAG_NUMBER, AT(temperature), "Sample at this temperature; 0 takes the likeliest",
     .fallback = "0"},
    {"top-p", "X", FLAGS_CHAT, FLAG_NUMBER, AT(top_p), "Sample from the likeliest tokens that make up this share",
     .fallback = "1"},
    {"seed", "N", FLAGS_CHAT, FLAG_COUNT, AT(seed), .help = "Sample the same answer each time"},
    {"max-tokens", "N", FLAGS_CHAT, FLAG_COUNT, AT(max_tokens), "The longest answer", .fallback = "512", .minimum = 1},
    {"step", "N", FLAGS_EXPORT, FLAG_COUNT, AT(step), .help = "Use this checkpoint, in place of the result's"},
    {"merge", NULL, FLAGS_EXPORT, FLAG_SWITCH, AT(merge), .help = "Merge the adapter into its base model"},
    {"no-merge", NULL, FLAGS_EXPORT, FLAG_SWITCH, AT(no_merge),
     .help = "Keep the adapter apart, whatever the spec says"},
    {"dtype", "TYPE", FLAGS_EXPORT, FLAG_TEXT, AT(dtype), .help = "Store the weights as fp32, bf16 or fp16"},
    {"gguf", "TYPE", FLAGS_EXPORT, FLAG_TEXT, AT(gguf),
     .help = "Add model.gguf and a Modelfile: f16, bf16, q8_0 or none"},
    {"output", "DIR", FLAGS_OUTPUT, FLAG_TEXT, AT(output), "Save the job's result in this folder", .letter = 'o'},
    {"json", NULL, FLAGS_JSON, FLAG_SWITCH, AT(json), .help = "Print JSON, one value a line"},
    {"help", NULL, ~0U, FLAG_SWITCH, AT(help), "Print this help", .letter = 'h'},
};

static bool add_word(Words *words, const char *word, Error *error) {
    if (words->count == MAX_WORDS)
        return fail(error, ERROR_INVALID_REQUEST, "at most %d values can be given, and \"%s\" is one more", MAX_WORDS,
                    word);
    words->items[words->count++] = word;
    return true;
}

static bool store_count(const Flag *flag, const char *text, int64_t *count, Error *error) {
    if (text_to_count(text, count) && *count >= flag->minimum && (!flag->maximum || *count <= flag->maximum))
        return true;
    return fail(error, ERROR_INVALID_REQUEST, "--%s takes a whole number from %lld to %lld, not \"%s\"", flag->name,
                (long long)flag->minimum, flag->maximum ? (long long)flag->maximum : JSON_MAX_INTEGER, text);
}

// Its range is the server's to judge.
static bool store_number(const Flag *flag, const char *text, double *number, Error *error) {
    char *end;
    *number = strtod(text, &end);
    return (end != text && !*end && isfinite(*number)) ||
           fail(error, ERROR_INVALID_REQUEST, "--%s takes a number, not \"%s\"", flag->name, text);
}

// `text` is writable if the flag is a secret.
static bool store(const Flag *flag, const char *text, CliSettings *settings, Error *error) {
    void *place = (char *)settings + flag->offset;
    switch (flag->type) {
    case FLAG_SWITCH:
        *(bool *)place = true;
        return true;
    case FLAG_TEXT:
        *(const char **)place = text;
        return true;
    case FLAG_SECRET:
        *(char **)place = strdup(text);
        memset((char *)text, 'x', strlen(text));
        return *(char **)place || fail_memory(error);
    case FLAG_COUNT:
        return store_count(flag, text, place, error);
    case FLAG_NUMBER:
        return store_number(flag, text, place, error);
    default:
        return add_word(place, text, error);
    }
}

static bool store_default(const Flag *flag, CliSettings *settings, Error *error) {
    const char *value = flag->variable ? getenv(flag->variable) : NULL;
    // An empty token is kept, to be refused: it is usually a variable that someone forgot to set.
    if (!value || (!*value && flag->type != FLAG_SECRET))
        value = flag->fallback;
    if (!value && flag->type == FLAG_COUNT)
        *(int64_t *)((char *)settings + flag->offset) = NOT_GIVEN;
    bool stored = !value || store(flag, value, settings, error);
    if (flag->variable && flag->type == FLAG_SECRET)
        unsetenv(flag->variable);
    return stored;
}

static const Flag *find_flag(const CliCommand *command, const char *word, size_t length) {
    for (const Flag *flag = FLAGS; flag < FLAGS + COUNT_OF(FLAGS); flag++) {
        bool named = word[1] == '-' ? length == 2 + strlen(flag->name) && text_after(word + 2, flag->name)
                                    : length == 2 && word[1] == flag->letter;
        if (named && flag->group & command->flags)
            return flag;
    }
    return NULL;
}

// Reads `--name`, `--name value` or `--name=value`, and leaves `*cursor` at the last word that it used.
static bool read_flag(const CliCommand *command, char ***cursor, CliSettings *settings, Error *error) {
    const char *word = **cursor;
    int length = (int)strcspn(word, "=");
    const Flag *flag = find_flag(command, word, (size_t)length);
    if (!flag)
        return fail(error, ERROR_INVALID_REQUEST, "%s has no flag %.*s", command->name, length, word);
    if (flag->type == FLAG_SWITCH)
        return word[length] ? fail(error, ERROR_INVALID_REQUEST, "--%s takes no value", flag->name)
                            : store(flag, "", settings, error);
    const char *value = word[length] ? word + length + 1 : *++*cursor;
    return value ? store(flag, value, settings, error)
                 : fail(error, ERROR_INVALID_REQUEST, "--%s needs a value: %s", flag->name, flag->value_name);
}

static bool check_operands(const CliCommand *command, const Words *given, Error *error) {
    size_t count = 0;
    for (const char *name = command->operands; *name; count++) {
        if (count >= given->count && *name != '[')
            return fail(error, ERROR_INVALID_REQUEST, "%s needs a %.*s", command->name, (int)strcspn(name, " [."),
                        name);
        name += strcspn(name, " ");
        name += *name == ' ';
    }
    return given->count <= count || strstr(command->operands, "...") ||
           fail(error, ERROR_INVALID_REQUEST, "%s does not expect \"%s\"; words that belong together need quotes",
                command->name, given->items[count]);
}

static bool read_secrets(CliSettings *settings, Error *error) {
    return (!settings->token_file || input_read_token(settings->token_file, &settings->token, error)) &&
           (!settings->read_token_file || input_read_token(settings->read_token_file, &settings->read_token, error)) &&
           (!settings->webhook_secret_file ||
            input_read_token(settings->webhook_secret_file, &settings->webhook_secret, error));
}

bool settings_parse(const CliCommand *command, char **words, CliSettings *settings, Error *error) {
    *settings = (CliSettings){0};
    for (size_t i = 0; i < COUNT_OF(FLAGS); i++)
        if (!store_default(&FLAGS[i], settings, error))
            return false;
    for (bool only_operands = false; *words; words++) {
        bool is_flag = !only_operands && (*words)[0] == '-' && (*words)[1] != '\0';
        if (is_flag && text_equals(*words, "--"))
            only_operands = true;
        else if (is_flag ? !read_flag(command, &words, settings, error) : !add_word(&settings->operands, *words, error))
            return false;
    }
    return settings->help || (check_operands(command, &settings->operands, error) && read_secrets(settings, error));
}

static void print_flag(const Flag *flag) {
    char usage[64];
    snprintf(usage, sizeof usage, "%c%c%c --%s %s%s", flag->letter ? '-' : ' ', flag->letter ? flag->letter : ' ',
             flag->letter ? ',' : ' ', flag->name, flag->value_name ? flag->value_name : "",
             flag->type == FLAG_REPEATED ? "..." : "");
    printf("  %-31s %s", usage, flag->help);
    if (flag->variable && flag->fallback)
        printf(" ($%s, else %s)", flag->variable, flag->fallback);
    else if (flag->variable || flag->fallback)
        printf(" (%s%s)", flag->variable ? "$" : "", flag->variable ? flag->variable : flag->fallback);
    printf("\n");
}

void settings_print_help(const CliCommand *command) {
    printf("Usage: lockstep %s [FLAG...]%s%s\n\n%s.\n\n", command->name, *command->operands ? " " : "",
           command->operands, command->summary);
    for (size_t i = 0; i < COUNT_OF(FLAGS); i++)
        if (FLAGS[i].group & command->flags)
            print_flag(&FLAGS[i]);
}
