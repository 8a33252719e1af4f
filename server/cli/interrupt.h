// SIGINT and SIGTERM. The first asks the program to wind down, and the second ends it at once.
// SIGHUP only asks.
#pragma once

#include <stdbool.h>

void interrupt_catch(void);
bool interrupt_requested(void);
// Goes on as if the request had not come, if it was a Ctrl+C. Says whether it was.
bool interrupt_dismiss(void);
void interrupt_wait(void);
