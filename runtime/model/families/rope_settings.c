#include "runtime/model/families/rope_settings.h"

#include <string.h>

#define PARAMETERS "rope_parameters"
#define SCALING "rope_scaling"

static bool is(const char *key, const char *other) {
    return other && strcmp(key, other) == 0;
}

static ConfigSetting theta_setting(const Family *family, LayerType type) {
    return type == LAYER_SLIDING ? family->rope.sliding_theta : family->rope.theta;
}

static LayerType last_type(const Family *family) {
    return family->rope.by_layer_type ? LAYER_SLIDING : LAYER_FULL;
}

static const cJSON *part_for(const cJSON *parameters, const Family *family, LayerType type) {
    return family->rope.by_layer_type ? json_get(parameters, layer_type_name(type)) : parameters;
}

// `from` may be NULL. The older name of the type's key becomes the newer.
static bool add_members(cJSON *to, const cJSON *from) {
    bool added = to;
    for (const cJSON *member = from && cJSON_IsObject(from) ? from->child : NULL; added && member;
         member = member->next)
        if (!is(member->string, "type") || !json_get(from, ROPE_TYPE))
            added =
                json_set(to, is(member->string, "type") ? ROPE_TYPE : member->string, cJSON_Duplicate(member, true));
    return added;
}

// Reading

static const cJSON *read_parameters(ConfigReader *reader, LayerType type) {
    const cJSON *parameters = config_look_up(reader, PARAMETERS);
    bool typed = reader->family->rope.by_layer_type;
    config_enter(reader, parameters, PARAMETERS);
    for (const cJSON *member = parameters && !reader->failed ? parameters->child : NULL; member; member = member->next)
        if (typed ? !cJSON_IsObject(member) && !cJSON_IsNull(member) : cJSON_IsObject(member))
            config_refuse(reader, "for %s, the config's " PARAMETERS " must %shave an object for each layer type",
                          reader->family->type, typed ? "" : "not ");
    return part_for(parameters, reader->family, type);
}

static bool set_default(cJSON *object, const char *key, double value) {
    return json_get(object, key) || json_set(object, key, cJSON_CreateNumber(value));
}

// For text, the three axes of mrope have the same positions.
static bool name_type(cJSON *resolved, const Family *family) {
    const char *name = json_string(resolved, ROPE_TYPE, "default");
    if (is(name, "su") || (is(name, "yarn") && family->rope.yarn_means_longrope))
        name = "longrope";
    return json_set(resolved, ROPE_TYPE, cJSON_CreateString(is(name, "mrope") ? "default" : name));
}

static bool add_original_context(ConfigReader *reader, cJSON *resolved) {
    const Family *family = reader->family;
    const char *name = json_string(resolved, ROPE_TYPE, "");
    if (!is(name, "llama3") && !is(name, "yarn") && !is(name, "longrope"))
        return true;
    ConfigSetting setting = {family->rope.by_layer_type ? NULL : ROPE_ORIGINAL_CONTEXT, family->rope.original_context};
    int outer = config_count(reader, setting, 2, MAX_CONTEXT);
    return outer ? json_set(resolved, ROPE_ORIGINAL_CONTEXT, cJSON_CreateNumber(outer))
                 : set_default(resolved, ROPE_ORIGINAL_CONTEXT, config_count(reader, family->context, 2, MAX_CONTEXT));
}

static bool add_defaults(ConfigReader *reader, LayerType type, cJSON *resolved) {
    const Family *family = reader->family;
    double share =
        config_positive(reader, family->rope.share.key ? family->rope.share : (ConfigSetting){ROPE_SHARE, 1});
    return name_type(resolved, family) &&
           set_default(resolved, ROPE_THETA, config_positive(reader, theta_setting(family, type))) &&
           ((share == 1 && !family->rope.share.key) || set_default(resolved, ROPE_SHARE, share)) &&
           add_original_context(reader, resolved);
}

// Where layers have types, `rope_scaling` adds to the full ones' parameters. Elsewhere it takes the place of them all.
cJSON *rope_settings_resolve(ConfigReader *reader, LayerType type) {
    const RopeSettings *rope = &reader->family->rope;
    const cJSON *scaling = type == LAYER_FULL ? config_look_up(reader, SCALING) : NULL;
    const cJSON *parameters = read_parameters(reader, type);
    config_enter(reader, scaling, SCALING);
    cJSON *resolved = cJSON_CreateObject();
    bool complete = add_members(resolved, scaling && scaling->child && !rope->by_layer_type ? NULL : parameters);
    if (!parameters && type == LAYER_FULL && rope->proportional_share > 0)
        complete = complete && json_set(resolved, ROPE_TYPE, cJSON_CreateString("proportional")) &&
                   set_default(resolved, ROPE_SHARE, rope->proportional_share);
    if (complete && add_members(resolved, scaling) && add_defaults(reader, type, resolved))
        return resolved;
    cJSON_Delete(resolved);
    return NULL;
}

// Writing

// Leaves everything in `rope_parameters`. Settings that are malformed stay as they are, for the parser to name.
static bool gather(cJSON *settings, const Family *family) {
    ConfigReader reader = {.json = settings, .family = family, .error = &(Error){0}};
    cJSON *parameters = family->rope.by_layer_type ? cJSON_CreateObject() : rope_settings_resolve(&reader, LAYER_FULL);
    bool complete = parameters;
    for (LayerType type = LAYER_FULL; family->rope.by_layer_type && type <= LAYER_SLIDING; type++)
        complete = complete && json_set(parameters, layer_type_name(type), rope_settings_resolve(&reader, type));
    if (!complete || reader.failed) {
        cJSON_Delete(parameters);
        return complete;
    }
    const char *const older[] = {SCALING, ROPE_SHARE, family->rope.share.key, family->rope.theta.key,
                                 family->rope.sliding_theta.key};
    for (size_t i = 0; i < COUNT_OF(older); i++)
        if (older[i])
            cJSON_DeleteItemFromObjectCaseSensitive(settings, older[i]);
    return json_set(settings, PARAMETERS, parameters);
}

static cJSON *gathered(cJSON *settings, const Family *family, LayerType type) {
    return (cJSON *)part_for(json_get(settings, PARAMETERS), family, type);
}

static bool is_scaling(const cJSON *member) {
    return !is(member->string, ROPE_THETA) && !is(member->string, ROPE_SHARE) && !strstr(member->string, "mrope");
}

static bool replace_scaling(cJSON *object, const cJSON *scaling) {
    for (cJSON *member = object->child, *next; member; member = next) {
        next = member->next;
        if (is_scaling(member))
            cJSON_Delete(cJSON_DetachItemViaPointer(object, member));
    }
    return add_members(object, scaling);
}

bool rope_settings_include(const Family *family, const char *key) {
    return !family->anatomy->position_embedding &&
           (is(key, PARAMETERS) || is(key, SCALING) || is(key, ROPE_THETA) || is(key, ROPE_SHARE) ||
            is(key, family->rope.theta.key) || is(key, family->rope.sliding_theta.key) ||
            is(key, family->rope.share.key));
}

// Whether the parser would take the value under that key.
static bool is_well_formed(const Family *family, const char *key, const cJSON *value) {
    if (cJSON_IsNull(value) || !(is(key, PARAMETERS) || is(key, SCALING)))
        return true;
    bool fits = cJSON_IsObject(value), typed = is(key, PARAMETERS) && family->rope.by_layer_type;
    for (const cJSON *member = value->child; fits && member; member = member->next)
        fits = !cJSON_IsObject(member) == !typed;
    return fits;
}

bool rope_settings_override(cJSON *settings, const Family *family, const char *key, const cJSON *value) {
    if (!gather(settings, family))
        return false;
    cJSON *full = gathered(settings, family, LAYER_FULL), *sliding = gathered(settings, family, LAYER_SLIDING);
    if (!cJSON_IsObject(full) || !cJSON_IsObject(sliding) || !is_well_formed(family, key, value))
        return json_set(settings, key, cJSON_Duplicate(value, true));
    if (is(key, SCALING))
        return replace_scaling(full, value);
    if (!is(key, PARAMETERS))
        return json_set(is(key, family->rope.sliding_theta.key) ? sliding : full,
                        is(key, ROPE_SHARE) || is(key, family->rope.share.key) ? ROPE_SHARE : ROPE_THETA,
                        cJSON_Duplicate(value, true));
    bool replaced = true;
    for (LayerType type = LAYER_FULL; type <= last_type(family); type++)
        if (part_for(value, family, type))
            replaced = replaced && replace_scaling(gathered(settings, family, type), part_for(value, family, type));
    return replaced;
}

static bool copy_out(const cJSON *object, const char *key, cJSON *settings, const char *older_key) {
    return !older_key || json_set(settings, older_key, cJSON_Duplicate(json_get(object, key), true));
}

// With LongRoPE, Transformers 4 takes only the lists, and the type under its older key.
static bool add_older_scaling(cJSON *settings, const cJSON *full) {
    const char *name = json_string(full, ROPE_TYPE, "");
    if (is(name, "default") && !json_get(full, "mrope_section"))
        return true;
    cJSON *scaling = cJSON_Duplicate(full, true);
    cJSON_DeleteItemFromObjectCaseSensitive(scaling, ROPE_THETA);
    cJSON_DeleteItemFromObjectCaseSensitive(scaling, ROPE_SHARE);
    if (!json_set(settings, SCALING, scaling))
        return false;
    if (!is(name, "longrope"))
        return true;
    cJSON_DeleteItemFromObjectCaseSensitive(scaling, ROPE_TYPE);
    return json_set(scaling, "type", cJSON_CreateString(name)) &&
           json_set(settings, ROPE_ORIGINAL_CONTEXT,
                    cJSON_DetachItemFromObjectCaseSensitive(scaling, ROPE_ORIGINAL_CONTEXT));
}

// A family whose theta has no key came after Transformers 4.
bool rope_settings_complete(cJSON *settings, const Family *family) {
    if (family->anatomy->position_embedding)
        return true;
    if (!gather(settings, family))
        return false;
    const cJSON *full = gathered(settings, family, LAYER_FULL);
    const char *share_key =
        family->rope.share.key ? family->rope.share.key : (json_get(full, ROPE_SHARE) ? ROPE_SHARE : NULL);
    return !family->rope.theta.key || !json_get(full, ROPE_THETA) ||
           (copy_out(full, ROPE_THETA, settings, family->rope.theta.key) &&
            copy_out(full, ROPE_SHARE, settings, share_key) &&
            copy_out(gathered(settings, family, LAYER_SLIDING), ROPE_THETA, settings, family->rope.sliding_theta.key) &&
            add_older_scaling(settings, full));
}
