#include "runtime/text/template/outline.h"

#include <string.h>

#include "runtime/text/template/internal.h"

// The text of every message. Conversations are spelled with the first letter of each one's role.
#define MARK "Zq7xMark"

static bool render(Renderer *renderer, const char *roles, Rendering *rendering, Buffer *json, Error *error) {
    buffer_clear(json);
    buffer_append_text(json, "{\"add_generation_prompt\": true, \"messages\": [");
    for (const char *role = roles; *role; role++)
        buffer_printf(json, "{\"role\": \"%s\", \"content\": \"" MARK "%c\"}%s",
                      *role == 's' ? "system" : (*role == 'u' ? "user" : "assistant"), *role, role[1] ? ", " : "]}");
    return (!json->failed || fail_memory(error)) &&
           renderer_render(renderer, &(ChatText){.json = json_view_of(json)}, rendering, error);
}

// Gives the text before each message, and that after the last, to the part that `uses` has for it. A part that has its
// text already is compared with it.
static bool take_parts(Renderer *renderer, const char *roles, const OutlinePart *uses, ChatOutline *outline,
                       Error *error) {
    Buffer json = {0};
    Rendering rendering = {0};
    bool taken = render(renderer, roles, &rendering, &json, error);
    const char *at = rendering.text;
    for (size_t i = 0; taken && i <= strlen(roles); i++) {
        const char *end = rendering.text + rendering.length;
        const char *mark = memmem(at, (size_t)(end - at), MARK, strlen(MARK));
        if (mark ? mark + strlen(MARK) == end || mark[strlen(MARK)] != roles[i] : roles[i]) {
            taken = fail(error, ERROR_BAD_DATASET, "the chat template does not write each message once and in order");
            break;
        }
        size_t length = (size_t)((mark ? mark : end) - at);
        Buffer *part = &outline->parts[uses[i]];
        if (part->data)
            outline->is_exact &= part->length == length && memcmp(part->data, at, length) == 0;
        else
            buffer_printf(part, "%.*s", (int)length, at);
        taken = !part->failed || fail_memory(error);
        at = mark ? mark + sizeof MARK : end;
    }
    buffer_free(&json);
    return taken;
}

// Where a template takes no system message, one goes before the first question, as many templates put it.
static bool take_system(Renderer *renderer, ChatOutline *outline, Error *error) {
    static const OutlinePart USES[] = {OUTLINE_BEFORE_SYSTEM, OUTLINE_AFTER_SYSTEM, OUTLINE_CLOSING};
    static const OutlinePart LONGER[] = {OUTLINE_BEFORE_SYSTEM, OUTLINE_AFTER_SYSTEM, OUTLINE_BEFORE_ANSWER,
                                         OUTLINE_AFTER_ANSWER, OUTLINE_CLOSING};
    if (take_parts(renderer, "su", USES, outline, error)) {
        bool is_in_order = take_parts(renderer, "suau", LONGER, outline, error);
        outline->is_exact &= is_in_order;
        return is_in_order || !error_blames_machine(error);
    }
    Buffer *before = &outline->parts[OUTLINE_BEFORE_SYSTEM], *after = &outline->parts[OUTLINE_AFTER_SYSTEM];
    buffer_clear(before);
    buffer_clear(after);
    buffer_append_text(before, buffer_text(&outline->parts[OUTLINE_OPENING]));
    buffer_append_text(after, "\n\n");
    return !error_blames_machine(error) && ((!before->failed && !after->failed) || fail_memory(error));
}

bool chat_outline_find(const ChatTemplate *chat, ChatOutline *outline, Error *error) {
    static const OutlinePart QUESTION[] = {OUTLINE_OPENING, OUTLINE_CLOSING};
    static const OutlinePart TURNS[] = {OUTLINE_OPENING,       OUTLINE_BEFORE_ANSWER, OUTLINE_AFTER_ANSWER,
                                        OUTLINE_BEFORE_ANSWER, OUTLINE_AFTER_ANSWER,  OUTLINE_CLOSING};
    *outline = (ChatOutline){.is_exact = true};
    Renderer renderer = chat_template_renderer(chat, false);
    bool found = (renderer.run = jinja_run_create(renderer.jinja, error)) &&
                 take_parts(&renderer, "u", QUESTION, outline, error) &&
                 take_parts(&renderer, "uauau", TURNS, outline, error) && take_system(&renderer, outline, error);
    jinja_run_free(renderer.run);
    return found;
}

void chat_outline_free(ChatOutline *outline) {
    for (int part = 0; part < OUTLINE_PARTS; part++)
        buffer_free(&outline->parts[part]);
}
