// Reads a config's settings. It keeps the first error and gives fallbacks from then on, so that settings read as a
// plain list.
#pragma once

#include "runtime/common/base/json.h"
#include "runtime/model/families/family.h"

enum { MAX_DIMENSION = 1 << 20, MAX_CONTEXT = 1 << 30 };

#define TEXT_CONFIG "text_config"
#define COMMAND_JOB_ADVICE ". A command job can train it with another program: see docs/commands.md"

typedef struct {
    const cJSON *json; // the config, or an object in it
    const Family *family;
    const char *watched; // a key of the config that becomes NULL when it is looked for
    Error *error;
    bool failed;
} ConfigReader;

// For a config that is wrong, and for a sound one that asks for what Lockstep lacks.
#define config_refuse(reader, ...)                                                                                     \
    ((reader)->failed ? (void)0 : ((reader)->failed = true, error_set((reader)->error, ERROR_BAD_MODEL, __VA_ARGS__)))
#define config_decline(reader, format, ...) config_refuse(reader, format COMMAND_JOB_ADVICE, __VA_ARGS__)

// A reader of an object within the config, which may be NULL. Leaving it passes on its failure.
ConfigReader config_enter(ConfigReader *reader, const cJSON *object, const char *name);
void config_leave(ConfigReader *reader, const ConfigReader *inner);

// NULL for a NULL key, and for a value that is null.
const cJSON *config_look_up(ConfigReader *reader, const char *key);
bool config_is_null(const ConfigReader *reader, const char *key);

int config_count(ConfigReader *reader, ConfigSetting setting, int least, int most);
// `derived` stands for a default of 0.
int config_size(ConfigReader *reader, ConfigSetting setting, int derived);
double config_positive(ConfigReader *reader, ConfigSetting setting);
// 0 if it is not set and has no default.
double config_optional(ConfigReader *reader, ConfigSetting setting);
// For a probability or a deviation.
float config_fraction(ConfigReader *reader, ConfigSetting setting);
bool config_flag(ConfigReader *reader, ConfigSetting setting);
