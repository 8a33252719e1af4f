// Waits for something on a server, through restarts of that too, and keeps a line that says how it stands.
#pragma once

#include <stdio.h>

#include "runtime/common/base/buffer.h"
#include "server/cli/exit_code.h"

typedef struct {
    FILE *out;     // NULL for no line
    bool terminal; // where the line is redrawn; elsewhere one follows another
    Buffer line;   // the last that was printed
    double start_time, line_time, contact_time;
} Follower;

// One look at the server, which sets `done` at the end.
typedef bool FollowerLook(Follower *follower, void *context, bool *done, Error *error);

// EXIT_DONE once a look says so. Otherwise the user interrupted, or the error has been printed.
ExitCode follow(FILE *out, FollowerLook *look, void *context);

// For a look that lasts: the server has just answered.
void follower_note_contact(Follower *follower);
// Makes the line say this, sooner or later.
void follower_show(Follower *follower, const char *status);
// Prints a line that stays, in its place.
void follower_keep(const Follower *follower, const char *status);
// Comes before printing anything else.
void follower_erase(const Follower *follower);
// How wide a progress bar in the line may be, or 0.
int follower_bar_width(const Follower *follower);
