// What a program's agents send: its reports, their own beats, stacks, and its end.
#pragma once

#include "jobs/kinds/command/program.h"

extern const ReportHandler AGENT_MESSAGES[];
