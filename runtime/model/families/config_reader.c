#include "runtime/model/families/config_reader.h"

#include <math.h>
#include <string.h>

ConfigReader config_enter(ConfigReader *reader, const cJSON *object, const char *name) {
    if (object && !cJSON_IsObject(object))
        config_refuse(reader, "the config's %s must be an object", name);
    return (ConfigReader){.json = object, .family = reader->family, .error = reader->error, .failed = reader->failed};
}

void config_leave(ConfigReader *reader, const ConfigReader *inner) {
    reader->failed |= inner->failed;
}

const cJSON *config_look_up(ConfigReader *reader, const char *key) {
    if (key && reader->watched && strcmp(key, reader->watched) == 0)
        reader->watched = NULL;
    return key ? json_get(reader->json, key) : NULL;
}

bool config_is_null(const ConfigReader *reader, const char *key) {
    return key && cJSON_IsNull(cJSON_GetObjectItemCaseSensitive(reader->json, key));
}

// The setting's value or NULL, with its key changed to the spelling that the config uses.
static const cJSON *find(ConfigReader *reader, ConfigSetting *setting) {
    const Family *family = reader->family;
    for (int i = 0; setting->key && i < MAX_ALIASES && family->aliases[i].key; i++)
        if (strcmp(setting->key, family->aliases[i].key) == 0 && config_look_up(reader, family->aliases[i].alias))
            setting->key = family->aliases[i].alias;
    return config_look_up(reader, setting->key);
}

int config_count(ConfigReader *reader, ConfigSetting setting, int least, int most) {
    const cJSON *value = find(reader, &setting);
    if (value && json_is_integer(value) && value->valuedouble >= least && value->valuedouble <= most)
        return (int)value->valuedouble;
    if (value)
        config_refuse(reader, "the config's %s must be a whole number from %d to %d", setting.key, least, most);
    return (int)setting.fallback;
}

int config_size(ConfigReader *reader, ConfigSetting setting, int derived) {
    int size = config_count(reader, setting, 1, MAX_DIMENSION);
    return size ? size : derived;
}

// NaN for what is no number.
static double read_number(ConfigReader *reader, ConfigSetting *setting) {
    const cJSON *value = find(reader, setting);
    return value ? cJSON_GetNumberValue(value) : setting->fallback;
}

double config_positive(ConfigReader *reader, ConfigSetting setting) {
    double value = read_number(reader, &setting);
    if (value > 0 && isfinite(value))
        return value;
    config_refuse(reader, "the config's %s must be a positive number", setting.key);
    return 1;
}

double config_optional(ConfigReader *reader, ConfigSetting setting) {
    return find(reader, &setting) ? config_positive(reader, setting) : setting.fallback;
}

float config_fraction(ConfigReader *reader, ConfigSetting setting) {
    double value = read_number(reader, &setting);
    if (value >= 0 && value < 1 && (float)value < 1)
        return (float)value;
    config_refuse(reader, "the config's %s must be at least 0 and below 1", setting.key);
    return 0;
}

bool config_flag(ConfigReader *reader, ConfigSetting setting) {
    const cJSON *value = find(reader, &setting);
    if (value && !cJSON_IsBool(value))
        config_refuse(reader, "the config's %s must be true or false", setting.key);
    return value ? cJSON_IsTrue(value) : setting.fallback != 0;
}
