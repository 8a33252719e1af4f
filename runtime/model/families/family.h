// A family of models, as data: what its modules are called, and what its config.json may set.
#pragma once

#include "runtime/device/backend.h"

enum { MAX_MERGED_MODULES = 4, MAX_SUBLAYERS = 4, MAX_DEFAULT_TARGETS = 4, MAX_ALIASES = 4, MAX_GLOBS = 4 };

// Lists in this file end at their first empty entry, and a module that is NULL is one that the family lacks.

// The modules that one product covers: one for each of its parts (query, key, value; gate, up), or one for all.
typedef const char *ModuleNames[MAX_MERGED_MODULES];

typedef enum { SUBLAYER_ATTENTION, SUBLAYER_DELTA_NET, SUBLAYER_MLP, SUBLAYER_LAYER_INPUT } SublayerKind;

// A sublayer reads the residual stream through `norm`, and adds its output to the stream through `output_norm`. In an
// encoder it reads the stream as it is, and `norm` comes after the sum.
typedef struct {
    SublayerKind kind;
    const char *norm, *output_norm;
    ModuleNames input, output;
    bool is_undropped; // its output has no residual dropout
} SublayerPlan;

// Each kind at most once, since a kind has one set of dropout sites in a layer.
typedef struct {
    SublayerPlan sublayers[MAX_SUBLAYERS];
    const char *scalar; // a stored constant that multiplies the stream at the end; only without residual dropout
} BlockPlan;

// How the outputs of attention's projection are ordered.
typedef enum {
    QKV_BY_KIND,   // all queries, all keys, all values
    QKV_BY_HEAD,   // each head's query, key and value
    QKV_WITH_GATES // by kind, but after each query comes the gate of that head's result
} QkvOrder;

// A classifier's head, by its modules' full names. An encoder's has a dense layer before its output, with an activation
// and then dropout.
typedef struct {
    const char *dense, *output;
    ActivationKind activation;
    bool drops_input; // of the dense layer too
} ClassifierPlan;

// How the network is put together, under Transformers' names. Families may share one.
typedef struct {
    const char *prefix;      // of every module but the head
    const char *stored_head; // the head's name in files, if that is not its module's
    const char *embedding;
    const char *position_embedding; // NULL for rotary positions
    const char *type_embedding;     // tells the two texts of a pair apart
    const char *embedding_norm;     // an encoder's; dropout comes after it
    const char *layers;
    const BlockPlan *block, *linear_block; // the second is for layers of linear attention
    const char *final_norm;
    NormKind norm;
    float norm_offset; // added to the weights of every norm but the delta net's
    QkvOrder qkv_order;
    bool is_encoder;          // tokens see both ways, and norms lie on the stream
    bool counts_from_padding; // the padding token has the position of its own id, and the others those after it
    bool normalizes_values;
    bool gated;            // the MLP
    bool scales_embedding; // by the root of the width
    bool input_major;      // matrices are stored as [inputs, outputs]
    bool shrinks_outputs;  // a fresh sublayer's output matrix is divided by the root of twice the number of layers
    struct {
        const char *convolution, *norm, *log_rate, *step_bias;
    } delta_net;
    struct {
        const char *embedding, *projection, *norm;
    } layer_inputs;
    ClassifierPlan classifier;                     // a decoder leaves it empty
    const char *lora_targets[MAX_DEFAULT_TARGETS]; // PEFT's default, where it has one
} Anatomy;

// A multimodal model that has one of the family as its text model, with those settings under `text_config`.
typedef struct {
    const char *type, *architecture, *classifier;
    const char *prefix;                      // of the text model's modules
    const char *stored_prefix, *stored_head; // what published files have in their place, if they differ
    bool tied;                               // the default of its own tie_word_embeddings
    bool may_be_flat;                        // the text model's settings may also lie among its own
    bool ignores_soft_cap;
} Wrapper;

// A member of config.json, with Transformers' default. Without a key, the default always holds.
typedef struct {
    const char *key;
    double fallback;
} ConfigSetting;

enum { NO_TOKEN = -1, AS_RESIDUAL = -1 };

// Transformers' `layer_types`. The first two may each have their own heads and rotary positions.
typedef enum { LAYER_FULL, LAYER_SLIDING, LAYER_LINEAR } LayerType;
enum { ATTENTION_TYPES = LAYER_SLIDING + 1 };

typedef struct {
    bool by_layer_type; // `rope_parameters` has an object for full layers and one for sliding ones
    ConfigSetting theta, sliding_theta;
    ConfigSetting share;       // of a head that turns; without a key, all of it does
    int original_context;      // a default for the setting of that name, which comes before the scaling's
    double proportional_share; // if not 0, full layers have proportional positions by default
    bool yarn_means_longrope;
    const char *layers_key; // lists 1 for each layer that has positions; only one without may slide
    ConfigSetting gap;      // without that list, every so many layers lack them
} RopeSettings;

// How llama.cpp runs the family. Its code for each architecture fixes much that a config may set.
typedef struct {
    const char *architecture; // NULL if it does not
    ActivationKind activation;
    const char *mlp_norm;   // the name of that tensor, if it is not the usual one
    bool needs_head;        // even a tied one
    bool heads_fill_width;  // it takes the heads together to be as wide as the stream
    bool takes_any_bias;    // otherwise only those that the family has by default
    bool has_unit_scale;    // of attention's scores, which is otherwise one over the root of the head's size
    int width_scale_layers; // but in a model of so many layers, of the width over the query heads
    // What it is told of the layers' types. With nothing, it ignores any window.
    enum { GGUF_TYPES_IGNORED, GGUF_TYPES_BY_PERIOD, GGUF_TYPES_LISTED } layer_types;
    struct {
        bool pairs_neighbours; // where Transformers pairs the halves of a head
        bool takes_two_sets;   // of divisors, as LongRoPE has
        enum { GGUF_DIVISORS_IGNORED, GGUF_DIVISORS_OPTIONAL, GGUF_DIVISORS_REQUIRED } divisors; // one for each pair
        enum { GGUF_ONE_AXIS, GGUF_AXES_IN_RUNS, GGUF_AXES_INTERLEAVED } axes; // time, and an image's rows and columns
        int gap;                                                               // every so many layers lack positions
    } rope;
} GgufFacts;

typedef struct {
    const char *type;
    const char *architecture, *classifier; // Transformers' classes, where it has them
    const Anatomy *anatomy;
    Wrapper wrapper;
    GgufFacts gguf;
    const char *query_norm, *key_norm; // modules that normalize each head
    const char *carried[MAX_GLOBS];    // globs for tensors that the text model does not use, and an export keeps
    const char *discarded[MAX_GLOBS];  // and for those of pretraining's heads, which a classifier leaves behind

    ConfigSetting vocabulary, context, width, layers, query_heads;
    ConfigSetting key_value_heads; // 0: as many as query heads
    ConfigSetting head_size;       // 0: the width over the query heads
    ConfigSetting mlp_width;       // 0: four times the width
    ConfigSetting norm_epsilon, tied, qkv_bias, output_bias, mlp_bias;
    ConfigSetting embedding_dropout, attention_dropout, residual_dropout;
    ConfigSetting head_dropout; // of a classifier; AS_RESIDUAL for the residual dropout
    ConfigSetting token_types;
    ConfigSetting sinusoids; // a fresh table of positions starts as those
    ConfigSetting padding;   // names a token whose embedding row does not train
    ConfigSetting parallel;  // every sublayer reads the stream as it entered the block
    struct {
        const char *key, *fallback;
    } activation;
    const char *soft_cap_key;      // on the logits
    const char *experts_key;       // refused
    const char *bidirectional_key; // refused, unless only images see ahead

    ConfigSetting score_divisor;    // attention's scores are divided by its root; 0: the head's size
    const char *scale_key;          // can turn that off
    const char *scale_by_layer_key; // can divide them by the layer's number as well
    RopeSettings rope;

    // The types of layers. `layer_types` comes first, in a family that has either of the next two or a `rope.gap`.
    ConfigSetting first_window_layer;
    ConfigSetting full_interval; // every so many layers are full; the rest are linear if they can be, or else slide
    bool ends_with_full_layer;
    ConfigSetting uses_window, window;

    struct {
        ConfigSetting head_size;       // with a key, `per_layer_config` comes first
        ConfigSetting key_value_heads; // only where keys are values
        ConfigSetting keys_are_values;
    } full_layers;
    struct {
        ConfigSetting count; // the last layers, which take the keys and values of the last other layer of their type
        ConfigSetting double_mlp;
    } borrowing_layers;
    struct {
        ConfigSetting key_heads, value_heads, key_size, value_size, taps;
    } delta_net;
    struct {
        ConfigSetting width, vocabulary;
    } layer_inputs;

    // Transformers' attribute_map: a config that has the alias uses it in place of the key.
    struct {
        const char *key, *alias;
    } aliases[MAX_ALIASES];
} Family;

static inline const char *layer_type_name(LayerType type) {
    static const char *const NAMES[] = {"full_attention", "sliding_attention", "linear_attention"};
    return NAMES[type];
}
