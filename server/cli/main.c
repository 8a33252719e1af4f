#include <stdio.h>

#include "server/cli/commands.h"
#include "server/cli/lookup.h"
#include "server/text.h"

static const CliCommand COMMANDS[] = {
    {"serve", "", "Start the server and its dashboard", FLAGS_LISTEN | FLAGS_DATA | FLAGS_ENGINE | FLAGS_TOKEN,
     .run = command_serve},
    {"run", "SPEC", "Run one job to its end, with no server to start first",
     FLAGS_DATA | FLAGS_ENGINE | FLAGS_OUTPUT | FLAGS_JSON, .run = command_run},
    {"submit", "SPEC", "Send a job to the server; a SPEC is JSON or YAML, and - is standard input",
     FLAGS_CLIENT | FLAGS_SUBMIT | FLAGS_FOLLOW | FLAGS_JSON, .ask = command_submit},
    {"jobs", "", "List jobs: those that have yet to end, and then the newest", FLAGS_CLIENT | FLAGS_LIST | FLAGS_JSON,
     .ask = command_jobs},
    {"show", "JOB", "Show a job's plan, progress and result", FLAGS_CLIENT | FLAGS_JSON, .act = command_show},
    {"watch", "JOB", "Follow a job until it ends", FLAGS_CLIENT | FLAGS_JSON, .act = command_watch},
    {"logs", "JOB", "Print a rank's output", FLAGS_CLIENT | FLAGS_LOGS | FLAGS_FOLLOW, .act = command_logs},
    {"cancel", "JOB...", "Stop jobs", FLAGS_CLIENT | FLAGS_JSON, .act = command_cancel},
    {"pause", "JOB...", "Save jobs and free their devices", FLAGS_CLIENT | FLAGS_JSON, .act = command_pause},
    {"resume", "JOB", "Go on with a paused, failed or cancelled job",
     FLAGS_CLIENT | FLAGS_RESUME | FLAGS_FOLLOW | FLAGS_JSON, .act = command_resume},
    {"chat", "JOB[@STEP] [QUESTION]",
     "Ask a job's model; the question may be piped in, and with none it is a conversation",
     FLAGS_CLIENT | FLAGS_CHAT | FLAGS_JSON, .ask = command_chat},
    {"export", "JOB", "Make a job's result anew, in another form or from another step, and print its folder",
     FLAGS_CLIENT | FLAGS_EXPORT | FLAGS_JSON, .act = command_export, .needs_weights = true},
    {"download", "JOB [NAME...]", "Save a job's result, by default in a folder named after the job",
     FLAGS_CLIENT | FLAGS_OUTPUT | FLAGS_JSON, .act = command_download, .needs_weights = true},
    {"rename", "JOB NAME", "Give a job another name", FLAGS_CLIENT | FLAGS_JSON, .act = command_rename},
    {"delete", "JOB...", "Remove jobs, with their records, checkpoints and results", FLAGS_CLIENT | FLAGS_JSON,
     .act = command_delete},
    {"doctor", "", "Check this machine's devices, collectives and disk", FLAGS_DATA | FLAGS_JSON,
     .run = command_doctor},
};

static void print_overview(FILE *out) {
    fprintf(out, "Usage: lockstep COMMAND [FLAG...]\n\nTrains and fine-tunes language models on several workers.\n\n");
    for (size_t i = 0; i < COUNT_OF(COMMANDS); i++)
        fprintf(out, "  %-8s %-22s %s\n", COMMANDS[i].name, COMMANDS[i].operands, COMMANDS[i].summary);
    fprintf(out, "\nA JOB is its id, the start of that (4 digits or more), or its name.\n");
    fprintf(out, "`lockstep COMMAND --help` lists a command's flags, and `lockstep --version` prints the version.\n");
}

// Nothing is done until every word is understood. Then, as with rm, one job that is refused does not stop the rest.
static ExitCode act_on_jobs(const CliCommand *command, Client *client, const CliSettings *settings) {
    static JobId ids[MAX_WORDS];
    size_t words = text_equals(command->operands, "JOB...") ? settings->operands.count : 1, count = 0;
    for (size_t i = 0; i < words; i++) {
        ExitCode code = lookup_job(client, settings->operands.items[i], command->needs_weights, &ids[count], NULL);
        if (code != EXIT_DONE)
            return code;
        size_t first = 0;
        while (!text_equals(ids[first].text, ids[count].text))
            first++;
        count += first == count;
    }
    ExitCode worst = EXIT_DONE;
    for (size_t i = 0; i < count && worst != EXIT_UNAVAILABLE; i++) {
        ExitCode code = command->act(client, ids[i].text, settings);
        worst = code > worst ? code : worst;
    }
    return worst;
}

static ExitCode ask_server(const CliCommand *command, const CliSettings *settings) {
    Client client;
    Error error;
    if (!client_open(&client, settings, &error))
        return display_error(&error);
    ExitCode code = command->ask ? command->ask(&client, settings) : act_on_jobs(command, &client, settings);
    client_close(&client);
    return code;
}

static ExitCode run_command(const CliCommand *command, char **words) {
    static CliSettings settings;
    Error error;
    if (!settings_parse(command, words, &settings, &error)) {
        display_error(&error);
        fprintf(stderr, "See `lockstep %s --help`.\n", command->name);
        return EXIT_USAGE;
    }
    if (settings.help) {
        settings_print_help(command);
        return EXIT_DONE;
    }
    return command->run ? command->run(&settings) : ask_server(command, &settings);
}

static ExitCode run(char **words) {
    const char *name = words[0];
    bool help = text_equals(name, "help") || text_equals(name, "--help") || text_equals(name, "-h");
    if (text_equals(name, "--version")) {
        printf("lockstep " LOCKSTEP_VERSION "\n");
        return EXIT_DONE;
    }
    for (size_t i = 0; i < COUNT_OF(COMMANDS); i++)
        if (text_equals(help ? words[1] : name, COMMANDS[i].name))
            return run_command(&COMMANDS[i], help ? (char *[]){"--help", NULL} : words + 1);
    if (name && !help)
        fprintf(stderr, "lockstep: there is no command \"%s\"\n\n", name);
    print_overview(help ? stdout : stderr);
    return help ? EXIT_DONE : EXIT_USAGE;
}

int main(int count, char **words) {
    ExitCode code = run(count ? words + 1 : words);
    if ((fflush(stdout) != 0 || ferror(stdout)) && code == EXIT_DONE) {
        fprintf(stderr, "lockstep: cannot write the output\n");
        return EXIT_UNAVAILABLE;
    }
    return (int)code;
}
