// Whether a chat template wrote the text that it was given. Templates trim, split and quote it, so each text is looked
// for by a witness: a run of its plain words, which all of that leaves alone.
#pragma once

#include "runtime/text/template/chat.h"

// Adds to `witnesses` one for `text`, if it has any words. `name` must be static.
void witnesses_add(Buffer *witnesses, size_t message, const char *name, const char *text, size_t length);
// Appends to `names` those of the witnesses that `run` did not write, each with a NUL.
void witnesses_name_missing(const Buffer *witnesses, ChatRun *run, Buffer *names);
