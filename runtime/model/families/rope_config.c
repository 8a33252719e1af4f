#include "runtime/model/families/rope_config.h"

#include <math.h>
#include <string.h>

#include "runtime/model/families/rope_settings.h"

// What each kind of scaling starts from. It changes `rope`, which has the unscaled frequencies.
typedef struct {
    ConfigReader reader; // on the resolved settings
    RopeConfig rope;
    double theta, original_context;
    int context;
} Scaling;

static double read_factor(Scaling *scaling, double fallback) {
    double factor = config_positive(&scaling->reader, (ConfigSetting){"factor", fallback});
    scaling->rope.factor = (float)factor;
    return factor;
}

static double read_optional(Scaling *scaling, const char *key, double fallback) {
    return config_optional(&scaling->reader, (ConfigSetting){key, fallback});
}

static void divide_frequencies(Scaling *scaling, double factor) {
    for (int pair = 0; pair < scaling->rope.size / 2; pair++)
        scaling->rope.frequencies[0][pair] /= (float)factor;
}

static void keep(Scaling *scaling) {
    scaling->rope.kind = ROPE_UNSCALED;
}

static void scale_linearly(Scaling *scaling) {
    scaling->rope.kind = ROPE_LINEAR;
    divide_frequencies(scaling, read_factor(scaling, 0));
}

// A frequency of which the share `kept` stays, while the rest is divided by the factor.
static float blend(float frequency, double kept, double factor) {
    kept = fmin(1, fmax(0, kept));
    return (float)(frequency * (kept + (1 - kept) / factor));
}

// Long waves are stretched, short ones are kept, and those between are blended.
static void scale_by_wavelength(Scaling *scaling) {
    double factor = read_factor(scaling, 0);
    double low = config_positive(&scaling->reader, (ConfigSetting){"low_freq_factor", 0});
    double high = config_positive(&scaling->reader, (ConfigSetting){"high_freq_factor", 0});
    if (high <= low)
        config_refuse(&scaling->reader, "the config's high_freq_factor must be above its low_freq_factor");
    for (float *at = scaling->rope.frequencies[0]; at < scaling->rope.frequencies[0] + scaling->rope.size / 2; at++)
        *at = blend(*at, (scaling->original_context * *at / (2 * M_PI) - low) / (high - low), factor);
}

// The pair that turns so many times within the original context.
static double pair_turning(const Scaling *scaling, double turns) {
    return scaling->rope.size * log(scaling->original_context / (2 * M_PI * turns)) / (2 * log(scaling->theta));
}

double rope_yarn_amplitude(double factor, double weight) {
    return factor > 1 ? 0.1 * weight * log(factor) + 1 : 1;
}

// The same blend, but by the pair's number.
static void scale_by_yarn(Scaling *scaling) {
    RopeConfig *rope = &scaling->rope;
    const cJSON *json = scaling->reader.json;
    double factor = read_factor(scaling, 0);
    // Transformers does not look for it in a layer type's object.
    bool truncates =
        scaling->reader.family->rope.by_layer_type || config_flag(&scaling->reader, (ConfigSetting){"truncate", true});
    double fast = read_optional(scaling, "beta_fast", 32), slow = read_optional(scaling, "beta_slow", 1);
    double low = pair_turning(scaling, fast), high = pair_turning(scaling, slow);
    if (truncates && fast == 32 && slow == 1)
        rope->kind = ROPE_YARN;
    low = fmax(truncates ? floor(low) : low, 0);
    high = fmin(truncates ? ceil(high) : high, rope->size - 1);
    for (int pair = 0; pair < rope->size / 2; pair++)
        rope->frequencies[0][pair] =
            blend(rope->frequencies[0][pair], 1 - (pair - low) / (high == low ? 0.001 : high - low), factor);
    double above = json_number(json, "mscale", 0), below = json_number(json, "mscale_all_dim", 0);
    double usual = above != 0 && below != 0 ? rope_yarn_amplitude(factor, above) / rope_yarn_amplitude(factor, below)
                                            : rope_yarn_amplitude(factor, 1);
    rope->amplitude = (float)read_optional(scaling, "attention_factor", usual);
    scaling->context = (int)fmin(MAX_CONTEXT, fmax(scaling->context, factor * scaling->original_context));
}

static void divide_by_list(Scaling *scaling, const char *key, const float *from, float *to) {
    const cJSON *list = json_get(scaling->reader.json, key);
    int pairs = scaling->rope.size / 2, pair = 0;
    for (const cJSON *item = cJSON_IsArray(list) && cJSON_GetArraySize(list) == pairs ? list->child : NULL;
         item && cJSON_GetNumberValue(item) > 0; item = item->next, pair++)
        to[pair] = from[pair] / (float)item->valuedouble;
    if (pair < pairs)
        config_refuse(&scaling->reader, "the config's %s must list %d positive numbers", key, pairs);
}

static void scale_by_lists(Scaling *scaling) {
    RopeConfig *rope = &scaling->rope;
    double factor = read_factor(scaling, scaling->context / scaling->original_context);
    divide_by_list(scaling, "long_factor", rope->frequencies[0], rope->frequencies[1]);
    divide_by_list(scaling, "short_factor", rope->frequencies[0], rope->frequencies[0]);
    double usual = factor > 1 ? sqrt(1 + log(factor) / log(scaling->original_context)) : 1;
    rope->amplitude = (float)read_optional(scaling, "attention_factor", usual);
    rope->long_after = (int)scaling->original_context;
    if (scaling->reader.family->rope.by_layer_type)
        config_decline(&scaling->reader, "longrope is not implemented for %s", scaling->reader.family->type);
}

// The pairs span the whole head, and only the first of them turn.
static void scale_proportionally(Scaling *scaling) {
    double turning = fmin(1, read_optional(scaling, ROPE_SHARE, 1)) * scaling->rope.size / 2;
    for (int pair = (int)turning; pair < scaling->rope.size / 2; pair++)
        scaling->rope.frequencies[0][pair] = 0;
    divide_frequencies(scaling, read_factor(scaling, 1));
}

typedef void Scale(Scaling *scaling);

static Scale *find_scale(ConfigReader *reader) {
    static const struct {
        const char *name;
        Scale *scale;
    } KINDS[] = {{"default", keep},       {"linear", scale_linearly},   {"llama3", scale_by_wavelength},
                 {"yarn", scale_by_yarn}, {"longrope", scale_by_lists}, {"proportional", scale_proportionally}};
    const char *name = json_string(reader->json, ROPE_TYPE, "");
    for (size_t i = 0; i < COUNT_OF(KINDS); i++)
        if (strcmp(name, KINDS[i].name) == 0)
            return KINDS[i].scale;
    config_decline(reader,
                   "the config's rope_type \"%.100s\" is not implemented; default, linear, llama3, yarn, longrope and "
                   "proportional are",
                   name);
    return keep;
}

static int read_rotated_size(ConfigReader *reader, int head_size, bool spans_head) {
    double share = spans_head ? 1 : config_positive(reader, (ConfigSetting){ROPE_SHARE, 1});
    if (share != 1 && !reader->family->rope.share.key)
        config_decline(reader, "with rope_type \"%.100s\", %s is implemented only for a " ROPE_SHARE " of 1",
                       json_string(reader->json, ROPE_TYPE, ""), reader->family->type);
    int size = share <= 1 ? (int)(head_size * share) : 0;
    if (size == 0 || size % 2 != 0)
        config_refuse(reader, "rotary positions turn %g of the config's head_dim (%d), which must be positive and even",
                      share, head_size);
    return size;
}

float rope_unscaled_frequency(const RopeConfig *rope, int pair) {
    return 1 / powf(rope->theta, (float)(2 * pair) / (float)rope->size);
}

RopeConfig rope_config_read(ConfigReader *reader, LayerType type, int head_size, int *context) {
    cJSON *resolved = rope_settings_resolve(reader, type);
    if (!resolved && !reader->failed)
        reader->failed = !fail_memory(reader->error);
    Scaling scaling = {config_enter(reader, resolved, ""), .rope = {.amplitude = 1, .kind = ROPE_OTHER},
                       .context = *context};
    Scale *scale = find_scale(&scaling.reader);
    int size = scaling.rope.size = read_rotated_size(&scaling.reader, head_size, scale == scale_proportionally);
    scaling.theta = config_positive(&scaling.reader, (ConfigSetting){ROPE_THETA, 0});
    scaling.original_context =
        config_count(&scaling.reader, (ConfigSetting){ROPE_ORIGINAL_CONTEXT, *context}, 2, MAX_CONTEXT);
    scaling.rope.theta = (float)scaling.theta;
    scaling.rope.original_context = (int)scaling.original_context;
    for (int pair = 0; pair < size / 2; pair++)
        scaling.rope.frequencies[0][pair] = rope_unscaled_frequency(&scaling.rope, pair);
    scale(&scaling);
    config_leave(reader, &scaling.reader);
    cJSON_Delete(resolved);
    *context = scaling.context;
    return scaling.rope;
}
