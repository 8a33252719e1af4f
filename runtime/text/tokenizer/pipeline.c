#include "runtime/text/tokenizer/pipeline.h"

#include <string.h>

#include "runtime/text/tokenizer/bert_characters.h"

#define BYTE_LEVEL_PATTERN "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
// The library's Digits knows Unicode 17, which adds these two ranges.
#define DIGIT_PATTERN "[\\p{N}\\x{11de0}-\\x{11de9}\\x{16ff4}-\\x{16ff6}]"

// How to read one type of normalizer, pre-tokenizer, post-processor or decoder. A NULL `read` has no effect.
typedef struct {
    const char *type;
    bool (*read)(TextPipeline *pipeline, const cJSON *part, Error *error);
} PartType;

typedef struct {
    const char *name, *sequence_key;
    PartType types[8];
} Section;

static bool is(const char *text, const char *other) {
    return strcmp(text, other) == 0;
}

static bool add_step(TextPipeline *pipeline, TextStep step, Error *error) {
    if (pipeline->byte_level)
        return fail(error, ERROR_BAD_MODEL, "a step after ByteLevel is not implemented");
    if (pipeline->step_count == MAX_STEPS)
        return fail(error, ERROR_BAD_MODEL, "more than %d steps are not implemented", MAX_STEPS);
    pipeline->steps[pipeline->step_count++] = step;
    return true;
}

static bool add_split(TextPipeline *pipeline, TextStep step, const char *pattern, Error *error) {
    step.kind = STEP_SPLIT;
    return add_step(pipeline, step, error) &&
           pattern_compile(&pipeline->steps[pipeline->step_count - 1].pattern, pattern, error);
}

static bool read_nfc(TextPipeline *pipeline, const cJSON *part, Error *error) {
    (void)part;
    return add_step(pipeline, (TextStep){.kind = STEP_NFC}, error);
}

static bool add_map_if(bool wanted, TextPipeline *pipeline, CharacterMap *map, Error *error) {
    return !wanted || add_step(pipeline, (TextStep){.kind = STEP_CHARACTERS, .map = map}, error);
}

static bool read_bert_normalizer(TextPipeline *pipeline, const cJSON *part, Error *error) {
    bool lowers = json_bool(part, "lowercase", true), strips = json_bool(part, "strip_accents", lowers);
    return add_map_if(json_bool(part, "clean_text", true), pipeline, bert_clean, error) &&
           add_map_if(json_bool(part, "handle_chinese_chars", true), pipeline, bert_space_chinese, error) &&
           (!strips || add_step(pipeline, (TextStep){.kind = STEP_NFD}, error)) &&
           add_map_if(strips, pipeline, bert_strip_accent, error) &&
           add_map_if(lowers, pipeline, bert_lower_case, error);
}

static bool read_bert_words(TextPipeline *pipeline, const cJSON *part, Error *error) {
    (void)part;
    return add_step(pipeline, (TextStep){.kind = STEP_BERT_WORDS}, error);
}

static bool read_prepend(TextPipeline *pipeline, const cJSON *part, Error *error) {
    return add_step(pipeline, (TextStep){.kind = STEP_PREPEND, .new_text = json_string(part, "prepend", "")}, error);
}

static bool read_replacement(const cJSON *part, const char **old_text, const char **new_text, Error *error) {
    *old_text = json_string(json_get(part, "pattern"), "String", "");
    *new_text = json_string(part, "content", "");
    if (!**old_text)
        return fail(error, ERROR_BAD_MODEL, "Replace with anything but a String pattern is not implemented");
    // Chained replacements multiply the text's size.
    return strlen(*new_text) <= 4 * strlen(*old_text) ||
           fail(error, ERROR_BAD_MODEL, "Replace with more than four times the text is not implemented");
}

static bool read_replace(TextPipeline *pipeline, const cJSON *part, Error *error) {
    TextStep step = {.kind = STEP_REPLACE};
    return read_replacement(part, &step.old_text, &step.new_text, error) && add_step(pipeline, step, error);
}

static bool read_byte_level(TextPipeline *pipeline, const cJSON *part, Error *error) {
    if (pipeline->byte_level)
        return fail(error, ERROR_BAD_MODEL, "a step after ByteLevel is not implemented");
    if (json_bool(part, "add_prefix_space", true) &&
        !add_step(pipeline, (TextStep){.kind = STEP_PREPEND, .new_text = " ", .unless_present = true}, error))
        return false;
    if (json_bool(part, "use_regex", true) && !add_split(pipeline, (TextStep){0}, BYTE_LEVEL_PATTERN, error))
        return false;
    pipeline->byte_level = true;
    return true;
}

static bool read_digits(TextPipeline *pipeline, const cJSON *part, Error *error) {
    bool singly = json_bool(part, "individual_digits", false);
    return add_split(pipeline, (TextStep){0}, singly ? DIGIT_PATTERN : DIGIT_PATTERN "+", error);
}

static bool read_split(TextPipeline *pipeline, const cJSON *part, Error *error) {
    const char *behavior = json_string(part, "behavior", "none");
    bool removes = is(behavior, "Removed"), inverted = json_bool(part, "invert", false);
    bool joins = is(behavior, "MergedWithPrevious") && !inverted;
    if (!removes && !joins && !is(behavior, "Isolated"))
        return fail(error, ERROR_BAD_MODEL, "Split with %sthe behavior %s is not implemented",
                    inverted ? "invert and " : "", behavior);
    const cJSON *pattern = json_get(part, "pattern");
    TextStep step = {.drop_matches = removes && !inverted, .drop_gaps = removes && inverted, .match_ends_gap = joins};
    Buffer literal = {0};
    pattern_quote(&literal, json_string(pattern, "String", ""));
    bool ok = literal.failed ? fail_memory(error)
                             : add_split(pipeline, step, json_string(pattern, "Regex", buffer_text(&literal)), error);
    buffer_free(&literal);
    return ok;
}

// Old files have add_prefix_space in place of a scheme.
static const char *prepend_scheme(const cJSON *part) {
    return json_bool(part, "add_prefix_space", true) ? json_string(part, "prepend_scheme", "always") : "never";
}

static bool read_metaspace(TextPipeline *pipeline, const cJSON *part, Error *error) {
    const char *mark = json_string(part, "replacement", ""), *scheme = prepend_scheme(part);
    if (!*mark || strlen(mark) > 4)
        return fail(error, ERROR_BAD_MODEL, "Metaspace needs one character as its replacement");
    if (!is(scheme, "always") && !is(scheme, "first") && !is(scheme, "never"))
        return fail(error, ERROR_BAD_MODEL, "the prepend_scheme %s is not implemented", scheme);
    TextStep prepend = {
        .kind = STEP_PREPEND, .new_text = mark, .only_first = is(scheme, "first"), .unless_present = true};
    if (!add_step(pipeline, (TextStep){.kind = STEP_REPLACE, .old_text = " ", .new_text = mark}, error) ||
        (!is(scheme, "never") && !add_step(pipeline, prepend, error)))
        return false;
    if (!json_bool(part, "split", true))
        return true;
    Buffer word = {0};
    pattern_quote(&word, mark);
    buffer_append_text(&word, "[^");
    pattern_quote(&word, mark);
    buffer_append_text(&word, "]*");
    bool ok = word.failed ? fail_memory(error) : add_split(pipeline, (TextStep){0}, word.data, error);
    buffer_free(&word);
    return ok;
}

static bool read_framing(TextPipeline *pipeline, const cJSON *part, Error *error) {
    return framing_read(&pipeline->framing, part, error);
}

static bool read_bytes_decoder(TextPipeline *pipeline, const cJSON *part, Error *error) {
    (void)error;
    bool byte_level = is(json_string(part, "type", ""), "ByteLevel");
    *(byte_level ? &pipeline->decoder.byte_level : &pipeline->decoder.byte_fallback) = true;
    return true;
}

static bool read_replace_decoder(TextPipeline *pipeline, const cJSON *part, Error *error) {
    Decoder *decoder = &pipeline->decoder;
    if (decoder->old_text)
        return fail(error, ERROR_BAD_MODEL, "a second Replace decoder is not implemented");
    return read_replacement(part, &decoder->old_text, &decoder->new_text, error);
}

static bool read_metaspace_decoder(TextPipeline *pipeline, const cJSON *part, Error *error) {
    Decoder *decoder = &pipeline->decoder;
    decoder->old_text = json_string(part, "replacement", "");
    decoder->new_text = " ";
    decoder->strip_space = !is(prepend_scheme(part), "never");
    return *decoder->old_text || fail(error, ERROR_BAD_MODEL, "Metaspace needs one character as its replacement");
}

static bool read_strip_decoder(TextPipeline *pipeline, const cJSON *part, Error *error) {
    int64_t leading = json_integer(part, "start", 0);
    pipeline->decoder.strip_space = leading == 1;
    return (is(json_string(part, "content", ""), " ") && leading <= 1 && json_integer(part, "stop", 0) == 0) ||
           fail(error, ERROR_BAD_MODEL, "a Strip decoder of more than one leading space is not implemented");
}

static bool read_wordpiece_decoder(TextPipeline *pipeline, const cJSON *part, Error *error) {
    (void)error;
    pipeline->decoder.join_with_spaces = true;
    pipeline->decoder.joining_prefix = json_string(part, "prefix", "##");
    pipeline->decoder.join_punctuation = json_bool(part, "cleanup", true);
    return true;
}

static const Section normalizer = {"normalizer",
                                   "normalizers",
                                   {{"NFC", read_nfc},
                                    {"Prepend", read_prepend},
                                    {"Replace", read_replace},
                                    {"BertNormalizer", read_bert_normalizer}}};
static const Section pre_tokenizer = {"pre_tokenizer",
                                      "pretokenizers",
                                      {{"ByteLevel", read_byte_level},
                                       {"Split", read_split},
                                       {"Digits", read_digits},
                                       {"Metaspace", read_metaspace},
                                       {"BertPreTokenizer", read_bert_words}}};
static const Section post_processor = {"post_processor",
                                       "processors",
                                       {{"ByteLevel", NULL},
                                        {"TemplateProcessing", read_framing},
                                        {"BertProcessing", read_framing},
                                        {"RobertaProcessing", read_framing}}};
static const Section decoder = {"decoder",
                                "decoders",
                                {{"ByteLevel", read_bytes_decoder},
                                 {"ByteFallback", read_bytes_decoder},
                                 {"Replace", read_replace_decoder},
                                 {"Metaspace", read_metaspace_decoder},
                                 {"Fuse", NULL},
                                 {"Strip", read_strip_decoder},
                                 {"WordPiece", read_wordpiece_decoder}}};

static bool read_part(TextPipeline *pipeline, const Section *section, const cJSON *part, Error *error) {
    const char *type = json_string(part, "type", "without a type");
    if (is(type, "Sequence")) {
        const cJSON *parts = json_get(part, section->sequence_key), *inner;
        cJSON_ArrayForEach(inner, parts) {
            if (!read_part(pipeline, section, inner, error))
                return false;
        }
        return true;
    }
    for (const PartType *known = section->types; known->type; known++)
        if (is(type, known->type))
            return !known->read || known->read(pipeline, part, error);
    return fail(error, ERROR_BAD_MODEL, "the %s %s is not implemented", section->name, type);
}

static bool read_section(TextPipeline *pipeline, const Section *section, const cJSON *document, Error *error) {
    const cJSON *part = json_get(document, section->name);
    return !part || read_part(pipeline, section, part, error);
}

bool pipeline_read(TextPipeline *pipeline, const cJSON *document, Error *error) {
    pipeline->framing = framing_plain();
    pipeline->decoder.join_with_spaces = !json_get(document, decoder.name);
    return add_step(pipeline, (TextStep){.kind = STEP_ADDED_TOKENS}, error) &&
           read_section(pipeline, &normalizer, document, error) &&
           add_step(pipeline, (TextStep){.kind = STEP_NORMALIZED_TOKENS}, error) &&
           read_section(pipeline, &pre_tokenizer, document, error) &&
           read_section(pipeline, &post_processor, document, error) &&
           read_section(pipeline, &decoder, document, error);
}

void pipeline_free(TextPipeline *pipeline) {
    for (size_t i = 0; i < pipeline->step_count; i++)
        pattern_free(&pipeline->steps[i].pattern);
}

bool step_rewrite(const TextStep *step, Rewrite *rewrite, TextSpan *span) {
    if (step->kind == STEP_NFC || step->kind == STEP_NFD)
        return rewrite_normal_form(rewrite, span, step->kind == STEP_NFC);
    if (step->kind == STEP_CHARACTERS)
        return rewrite_characters(rewrite, span, step->map);
    if (step->kind == STEP_REPLACE)
        return rewrite_replace(rewrite, span, step->old_text, step->new_text);
    size_t length = strlen(step->new_text);
    bool present = span->length >= length && memcmp(span->text, step->new_text, length) == 0;
    if (span->length == 0 || (step->only_first && !span->first) || (step->unless_present && present))
        return true;
    return rewrite_prepend(rewrite, span, step->new_text);
}
