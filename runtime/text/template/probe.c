#include "runtime/text/template/probe.h"

#include <stdio.h>
#include <string.h>

#include "runtime/text/unicode.h"

const char *const REASONING_KEYS[] = {"reasoning_content", "thinking", "reasoning", NULL};

// Digits pass through trimming, quoting and changes of case.
#define SYSTEM "70419101"
#define QUESTION "70419202"
#define ANSWER "70419303"
#define THOUGHT "70419404"
#define TOOL "70419505"
#define ARGUMENT "70419606"
#define RESULT "70419707"
// Shows that an object was printed as Python prints it, by a template that expected JSON text.
#define PYTHON_KEY "{'key': "
#define FUNCTION                                                                                                       \
    "{\"name\": \"find\", \"description\": \"" TOOL "\", \"parameters\": {\"type\": \"object\", \"required\": "        \
    "[\"key\"], \"properties\": {\"key\": {\"type\": \"string\", \"description\": \"A key\"}}}}"

enum { MAX_PROBE_TURNS = 6 };

typedef struct {
    Renderer *renderer;
    ChatDialect *dialect;
    bool needs_system, with_parts, with_text_arguments, with_flat_tools;

    Buffer json;
    ChatTurn turns[MAX_PROBE_TURNS];
    ChatText chat;
    Rendering rendering;
    Buffer ranges, earlier_text;
    Error error; // of the last rendering that failed
    bool lacked_memory;
} TemplateProbe;

bool renderer_render(Renderer *renderer, const ChatText *chat, Rendering *rendering, Error *error) {
    renderer->scopes[SCOPE_CONVERSATION] = chat->json;
    return jinja_render(renderer->run, renderer->scopes, SCOPE_COUNT, rendering, error) ||
           fail_within(error, ERROR_BAD_DATASET, "the chat template fails");
}

// Rendering a probe

static void add_content(TemplateProbe *probe, const char *text) {
    buffer_printf(
        &probe->json,
        probe->with_parts ? ", \"content\": [{\"type\": \"text\", \"text\": \"%s\"}]" : ", \"content\": \"%s\"", text);
}

static void add_call(TemplateProbe *probe) {
    buffer_printf(&probe->json,
                  ", \"tool_calls\": [{\"id\": \"123456789\", \"type\": \"function\", \"function\": {\"name\": "
                  "\"find\", \"arguments\": %s}}]",
                  probe->with_text_arguments ? "\"{\\\"key\\\": \\\"" ARGUMENT "\\\"}\""
                                             : "{\"key\": \"" ARGUMENT "\"}");
}

// Probes are spelled with a letter for each message.
typedef struct {
    char letter;
    const char *role, *content;
} ProbeMessage;

static const ProbeMessage MESSAGES[] = {
    {'s', "system", SYSTEM},    {'q', "user", QUESTION},
    {'a', "assistant", ANSWER}, {'r', "assistant", ANSWER}, // with reasoning
    {'c', "assistant", NULL},                               // with a call
    {'R', "assistant", NULL},                               // with both
    {'o', "tool", RESULT},      {'O', "tool", NULL},        // with an object
};

static void add_message(TemplateProbe *probe, char letter) {
    const ProbeMessage *message = MESSAGES;
    while (message->letter != letter)
        message++;
    Buffer *json = &probe->json;
    buffer_append_text(json, probe->chat.count ? ", " : "");
    probe->turns[probe->chat.count++] = (ChatTurn){.offset = json->length};
    buffer_printf(json, "{\"role\": \"%s\"", message->role);
    if (message->content)
        add_content(probe, message->content);
    if (letter == 'r' || letter == 'R')
        buffer_printf(json, ", \"%s\": \"" THOUGHT "\"", probe->dialect->reasoning_key);
    bool calls = letter == 'c' || letter == 'R';
    if (calls && probe->dialect->no_content)
        buffer_printf(json, ", \"content\": %s", probe->dialect->no_content);
    if (calls)
        add_call(probe);
    if (letter == 'O')
        buffer_append_text(json, ", \"content\": {\"key\": \"" RESULT "\"}");
    if (letter == 'o' || letter == 'O')
        buffer_append_text(json, ", \"name\": \"find\", \"tool_call_id\": \"123456789\"");
    buffer_append_text(json, "}");
}

// One that ends with a question or a result gets the generation prompt.
static bool render(TemplateProbe *probe, const char *letters) {
    Buffer *json = &probe->json;
    buffer_clear(json);
    buffer_printf(json, "{\"add_generation_prompt\": %s, ",
                  strchr("qo", letters[strlen(letters) - 1]) ? "true" : "false");
    if (probe->renderer->has_tools)
        buffer_printf(json, "\"tools\": [%s], ",
                      probe->with_flat_tools ? FUNCTION : "{\"type\": \"function\", \"function\": " FUNCTION "}");
    buffer_append_text(json, "\"messages\": [");
    probe->chat = (ChatText){.turns = probe->turns};
    if (probe->needs_system && *letters != 's')
        add_message(probe, 's');
    for (const char *letter = letters; *letter; letter++)
        add_message(probe, *letter);
    buffer_append_text(json, "]}");
    probe->chat.json = json_view_of(json);
    bool rendered = json->failed ? fail_memory(&probe->error)
                                 : renderer_render(probe->renderer, &probe->chat, &probe->rendering, &probe->error);
    probe->lacked_memory |= !rendered && probe->error.code == ERROR_OUT_OF_MEMORY;
    return rendered;
}

// Just past the first `mark` in the last rendering, or 0.
static size_t end_of(const TemplateProbe *probe, const char *mark) {
    const char *found = memmem(probe->rendering.text, probe->rendering.length, mark, strlen(mark));
    return found ? (size_t)(found - probe->rendering.text) + strlen(mark) : 0;
}

static bool shows(TemplateProbe *probe, const char *letters, const char *mark) {
    return render(probe, letters) && end_of(probe, mark);
}

// A template that fails drops nothing: on a row, it will say what it does not allow.
static bool drops(TemplateProbe *probe, const char *letters, const char *mark) {
    return render(probe, letters) && !end_of(probe, mark);
}

// `*way` is the spelling that has just rendered `letters` rightly. The other is right too if it gives the same text.
static bool other_way_agrees(TemplateProbe *probe, const char *letters, bool *way) {
    Buffer *text = &probe->earlier_text;
    buffer_clear(text);
    buffer_append(text, probe->rendering.text, probe->rendering.length);
    *way = !*way;
    bool agrees = render(probe, letters) && probe->rendering.length == text->length &&
                  memcmp(probe->rendering.text, text->data, text->length) == 0;
    *way = !*way;
    return agrees;
}

// The dialect

static bool learn_content(TemplateProbe *probe, Error *error) {
    for (int way = 0; way < 4; way++) {
        probe->with_parts = way & 1;
        probe->needs_system = way & 2;
        bool rendered = render(probe, "qa");
        if (rendered && end_of(probe, QUESTION) && end_of(probe, ANSWER)) {
            bool both = other_way_agrees(probe, "qa", &probe->with_parts);
            probe->dialect->content = (Spellings){!probe->with_parts || both, probe->with_parts || both};
            return true;
        }
        if (way == 0 && rendered)
            error_set(error, ERROR_BAD_DATASET, "the chat template does not write the `content` of `messages`");
        else if (way == 0)
            *error = probe->error;
    }
    return false;
}

static void learn_system(TemplateProbe *probe) {
    ChatDialect *dialect = probe->dialect;
    dialect->drops_system[false] = drops(probe, "sqa", SYSTEM);
    dialect->drops_system[true] = drops(probe, "sq", SYSTEM);
    dialect->drops_later_system = !probe->needs_system && drops(probe, "qasqa", SYSTEM);
}

static void learn_tools(TemplateProbe *probe) {
    bool drops_wrapped = drops(probe, "qa", TOOL);
    probe->with_flat_tools = true;
    bool shows_flat = shows(probe, "qa", TOOL);
    probe->dialect->drops_tools = drops_wrapped && !shows_flat;
    probe->dialect->wraps_tools = !drops_wrapped && !shows_flat;
}

static bool find_way_to_call(TemplateProbe *probe) {
    static const char *const NO_CONTENT[] = {NULL, "\"\"", "null"};
    for (size_t way = 0; way < 2 * COUNT_OF(NO_CONTENT); way++) {
        probe->dialect->no_content = NO_CONTENT[way % COUNT_OF(NO_CONTENT)];
        probe->with_text_arguments = way >= COUNT_OF(NO_CONTENT);
        if (shows(probe, "qc", ARGUMENT) && !end_of(probe, PYTHON_KEY))
            return true;
    }
    probe->dialect->no_content = "\"\"";
    probe->with_text_arguments = false;
    return false;
}

static void learn_calls(TemplateProbe *probe) {
    ChatDialect *dialect = probe->dialect;
    bool both = find_way_to_call(probe) && other_way_agrees(probe, "qc", &probe->with_text_arguments);
    dialect->arguments = (Spellings){probe->with_text_arguments || both, !probe->with_text_arguments || both};
    dialect->drops_calls = drops(probe, "qc", ARGUMENT);
    dialect->drops_results[false] = drops(probe, "qaoa", RESULT);
    dialect->drops_results[true] = drops(probe, "qcoa", RESULT);
    dialect->takes_result_objects = shows(probe, "qcOa", RESULT) && !end_of(probe, PYTHON_KEY);
}

static void learn_reasoning(TemplateProbe *probe) {
    ChatDialect *dialect = probe->dialect;
    const char *const *key = REASONING_KEYS;
    while ((dialect->reasoning_key = *key++) && !shows(probe, "qr", THOUGHT) && !shows(probe, "qRo", THOUGHT))
        continue;
}

// By the names that the template has, since many variables are read only for a generation prompt.
static void list_unused_variables(const Renderer *renderer, Buffer *names) {
    for (int scope = SCOPE_JOB; scope <= SCOPE_ROW; scope++)
        for (JsonItems variables = json_items(renderer->scopes[scope]); json_items_next(&variables);) {
            size_t start = names->length;
            json_view_append(variables.key, names);
            buffer_append(names, "", 1);
            if (!names->failed && jinja_mentions(renderer->jinja, names->data + start))
                names->length = start;
        }
}

// The form of an answer

// The first answer's turn, or with marks its marked part. NO_TURN if its text lies in neither.
static TextRange find_answer(TemplateProbe *probe, bool is_marked) {
    const TextRange *ranges = probe->rendering.generated;
    size_t count = probe->rendering.generated_count, inside = end_of(probe, ANSWER);
    if (!is_marked) {
        find_turns(&probe->rendering, &probe->chat, &probe->ranges);
        ranges = (const TextRange *)probe->ranges.data;
        count = probe->ranges.length / sizeof *ranges;
    }
    for (size_t i = 0; i < count; i++)
        if (ranges[i].start < inside && inside <= ranges[i].end)
            return ranges[i];
    return NO_TURN;
}

static TurnEnd turn_end(const TemplateProbe *probe, TextRange text, int32_t id) {
    TurnEnd end = {.id = id};
    if (text.end - text.start < sizeof end.text)
        memcpy(end.text, probe->rendering.text + text.start, text.end - text.start);
    return end;
}

// What closes the first answer's turn: its EOS, else its last token, else all that is not white space.
static TurnEnd learn_closing(const TemplateProbe *probe, TextRange turn, Buffer *trailer) {
    const Tokenizer *tokenizer = probe->renderer->tokenizer;
    const char *text = probe->rendering.text;
    size_t start = end_of(probe, ANSWER);
    TextRange closing = {.end = start + python_strip_end(text + start, turn.end - start)}, token;
    closing.start = start + python_strip_start(text + start, closing.end - start);
    int32_t id = -1, eos = tokenizer_special_id(tokenizer, "eos_token");
    for (size_t at = start; at < turn.end && at < start + TURN_END_BYTES && (id < 0 || id != eos);) {
        int32_t found = added_token_at(tokenizer, &probe->rendering, at, &token);
        if (found < 0 || token.end > turn.end) {
            unicode_next(text, &at);
            continue;
        }
        id = found;
        closing = token;
        at = token.end;
    }
    buffer_append(trailer, text + closing.end, turn.end - closing.end);
    return turn_end(probe, closing, id);
}

// For a turn that does not close itself.
static TurnEnd learn_next_token(const TemplateProbe *probe, TextRange turn) {
    TextRange token;
    int32_t id = added_token_at(probe->renderer->tokenizer, &probe->rendering, turn.end, &token);
    return turn_end(probe, token, id);
}

// What lies between the last `mark` of a conversation and the turn of the answer that follows is no part of that turn.
// What the generation prompt has beyond it, is.
static void learn_prompt(TemplateProbe *probe, const char *asking, const char *answered, const char *mark,
                         Buffer *prompt) {
    if (!shows(probe, answered, mark))
        return;
    size_t asked = end_of(probe, mark), start = find_answer(probe, false).start;
    if (start == NO_TURN.start || start < asked)
        return;
    Buffer *lead = &probe->earlier_text;
    buffer_clear(lead);
    buffer_append(lead, probe->rendering.text + asked, start - asked);
    if (lead->failed || !shows(probe, asking, mark))
        return;
    const char *text = probe->rendering.text + end_of(probe, mark);
    size_t length = probe->rendering.length - end_of(probe, mark);
    if (length > lead->length && memcmp(text, lead->data, lead->length) == 0)
        buffer_append(prompt, text + lead->length, length - lead->length);
}

static void learn_answers(TemplateProbe *probe, ChatHabits *habits) {
    AnswerForm *form = &habits->answers;
    form->is_marked = jinja_marks_generation(probe->renderer->jinja);
    if (!render(probe, "qa"))
        return;
    buffer_append(&habits->exchange, probe->rendering.text, probe->rendering.length);
    TextRange turn = find_answer(probe, form->is_marked);
    if (turn.start == NO_TURN.start || habits->exchange.failed)
        return;
    form->end = learn_closing(probe, turn, &form->trailers[0]);
    if (form->is_marked)
        return;
    if ((form->ends_outside = !*form->end.text))
        form->end = learn_next_token(probe, turn);
    learn_prompt(probe, "q", "qa", QUESTION, &form->prompts[false]);
    learn_prompt(probe, "qco", "qcoa", RESULT, &form->prompts[true]);
    if (!render(probe, "qaqa") || (turn = find_answer(probe, false)).start == NO_TURN.start)
        return;
    learn_closing(probe, turn, &form->trailers[1]);
    if (!*form->end.text) {
        form->end = learn_next_token(probe, turn);
        form->end.is_next_turn = form->end.id >= 0;
    }
}

static bool lacks_memory(const TemplateProbe *probe, const ChatHabits *habits) {
    const AnswerForm *form = &habits->answers;
    return probe->lacked_memory || probe->ranges.failed || habits->exchange.failed || probe->earlier_text.failed ||
           form->prompts[0].failed || form->prompts[1].failed || form->trailers[0].failed || form->trailers[1].failed ||
           habits->dialect.unused_variables.failed;
}

bool probe_habits(Renderer *renderer, ChatHabits *habits, Error *error) {
    *habits = (ChatHabits){.answers.end.id = -1};
    TemplateProbe probe = {.renderer = renderer, .dialect = &habits->dialect};
    bool renders = learn_content(&probe, error);
    if (renders) {
        learn_system(&probe);
        learn_calls(&probe);
        learn_reasoning(&probe);
        learn_answers(&probe, habits);
        list_unused_variables(renderer, &habits->dialect.unused_variables);
        if (renderer->has_tools)
            learn_tools(&probe);
    }
    renders = lacks_memory(&probe, habits) ? fail_memory(error) : renders;
    buffer_free(&probe.json);
    buffer_free(&probe.ranges);
    buffer_free(&probe.earlier_text);
    return renders;
}

void chat_habits_free(ChatHabits *habits) {
    buffer_free(&habits->dialect.unused_variables);
    answer_form_free(&habits->answers);
    buffer_free(&habits->exchange);
}
