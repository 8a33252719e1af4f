#include <stdio.h>

#include "server/cli/commands.h"
#include "server/text.h"

static const Command COMMANDS[] = {
    {"serve", "", "Start the server and its dashboard", command_serve,
     FLAGS_LISTEN | FLAGS_DATA | FLAGS_ENGINE | FLAGS_TOKEN},
};

static void print_overview(FILE *out) {
    fprintf(out, "Usage: lockstep COMMAND [FLAG...]\n\nTrains and fine-tunes language models on several workers.\n\n");
    for (size_t i = 0; i < COUNT_OF(COMMANDS); i++)
        fprintf(out, "  %-8s %-14s %s\n", COMMANDS[i].name, COMMANDS[i].operands, COMMANDS[i].summary);
    fprintf(out, "\n`lockstep COMMAND --help` lists a command's flags, and `lockstep --version` prints the version.\n");
}

static ExitCode run_command(const Command *command, char **words) {
    static Settings settings;
    Error error;
    if (!settings_parse(command, words, &settings, &error)) {
        report_error(&error);
        fprintf(stderr, "See `lockstep %s --help`.\n", command->name);
        return EXIT_USAGE;
    }
    if (settings.help)
        settings_print_help(command);
    return settings.help ? EXIT_DONE : command->run(&settings);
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
