#include "runtime/text/template/answers.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/text/tokenizer/internal.h"
#include "runtime/text/unicode.h"

typedef struct {
    const AnswerForm *form;
    const Tokenizer *tokenizer;
    const Rendering *rendering;
    const ChatText *chat;
    const TextRange *turns;
    Buffer *targets;
} TargetSearch;

void answer_form_free(AnswerForm *form) {
    for (size_t i = 0; i < 2; i++) {
        buffer_free(&form->prompts[i]);
        buffer_free(&form->trailers[i]);
    }
}

int32_t added_token_at(const Tokenizer *tokenizer, const Rendering *rendering, size_t at, TextRange *token) {
    at += python_strip_start(rendering->text + at, rendering->length - at);
    int32_t id = -1;
    *token = (TextRange){at, at};
    for (int32_t i = 0; i < tokenizer->added_texts.size; i++) {
        TokenText text = vocabulary_text(&tokenizer->added_texts, i);
        if (at + text.length > token->end && at + text.length <= rendering->length &&
            memcmp(rendering->text + at, text.bytes, text.length) == 0) {
            id = added_tokens(tokenizer)[i].id;
            token->end = at + text.length;
        }
    }
    return id;
}

// The index of the message that a visit was to, or the number of messages.
static size_t visited_message(const ChatText *chat, JinjaVisit visit) {
    size_t offset = (uintptr_t)visit.item - (uintptr_t)chat->json.start, low = 0, high = chat->count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        *(chat->turns[middle].offset <= offset ? &low : &high) = middle;
    }
    bool lies_within = offset > chat->turns[low].offset && offset < (size_t)(chat->json.end - chat->json.start);
    return offset == chat->turns[low].offset || (visit.is_rebuilt && lies_within) ? low : chat->count;
}

// A template may loop several times, as to find the last question. The visit that wrote most is the turn.
void find_turns(const Rendering *rendering, const ChatText *chat, Buffer *turns) {
    buffer_clear(turns);
    for (size_t i = 0; i < chat->count; i++)
        buffer_append(turns, &NO_TURN, sizeof(TextRange));
    for (size_t i = 0; !turns->failed && i < rendering->visit_count; i++) {
        JinjaVisit visit = rendering->visits[i];
        size_t message = visited_message(chat, visit);
        TextRange *turn = message < chat->count ? (TextRange *)turns->data + message : NULL;
        if (turn && visit.text.end - visit.text.start >= turn->end - turn->start)
            *turn = visit.text;
    }
}

static void add_target(const TargetSearch *search, size_t start, size_t end) {
    if (start < end)
        buffer_append(search->targets, &(TextRange){start, end}, sizeof(TextRange));
}

static bool refuse_hidden(size_t index, Error *error) {
    return fail(
        error, ERROR_BAD_DATASET,
        "the chat template does not write message %zu as it loops over `messages`, so that answer cannot be "
        "found. Put {%% generation %%} around each answer in the template, or set `assistant_only_loss` to false",
        index + 1);
}

// Templates without marks

// A turn may share only some of the prompt, as "<think>" of "<think>\n". Half of a word or tag is a coincidence.
static size_t shared_with_prompt(const TargetSearch *search, size_t index) {
    TextRange turn = search->turns[index];
    const Buffer *whole = &search->form->prompts[index && search->chat->turns[index - 1].is_result];
    const char *prompt = buffer_text(whole), *text = search->rendering->text + turn.start;
    size_t length = whole->length, shared = 0;
    while (shared < length && turn.start + shared < turn.end && prompt[shared] == text[shared])
        shared++;
    while (shared > 0 && shared < length && !strchr(">] \n", prompt[shared - 1]) && !strchr("<[ \n", prompt[shared]))
        shared--;
    return shared;
}

static size_t with_next_token(const TargetSearch *search, size_t end) {
    TextRange token;
    return added_token_at(search->tokenizer, search->rendering, end, &token) < 0 ? end : token.end;
}

static size_t end_of_answer(const TargetSearch *search, size_t start, size_t end) {
    if (search->form->ends_outside)
        return with_next_token(search, end);
    size_t longest = 0;
    for (size_t i = 0; i < COUNT_OF(search->form->trailers); i++) {
        const Buffer *trailer = &search->form->trailers[i];
        if (trailer->length > longest && trailer->length <= end - start &&
            memcmp(search->rendering->text + end - trailer->length, trailer->data, trailer->length) == 0)
            longest = trailer->length;
    }
    return end - longest;
}

static bool lies_within(TextRange inner, TextRange outer) {
    return outer.start <= inner.start && inner.start < inner.end && inner.end <= outer.end;
}

// Some templates write tools' results inside the turn that called them. The token that opens those ends the call.
static void add_answer(const TargetSearch *search, size_t index) {
    const TextRange *turns = search->turns;
    TextRange rest = {turns[index].start + shared_with_prompt(search, index), turns[index].end};
    for (size_t next = index + 1; next < search->chat->count && lies_within(turns[next], rest); next++) {
        add_target(search, rest.start,
                   next == index + 1 ? with_next_token(search, turns[next].start) : turns[next].start);
        rest.start = turns[next].end;
    }
    add_target(search, rest.start, end_of_answer(search, rest.start, rest.end));
}

static bool add_answers(const TargetSearch *search, Error *error) {
    for (size_t i = 0; i < search->chat->count; i++) {
        if (!search->chat->turns[i].is_target)
            continue;
        if (search->turns[i].start == NO_TURN.start)
            return refuse_hidden(i, error);
        add_answer(search, i);
    }
    return true;
}

// Templates with marks

// Adds the marked text, less that in the turns of answers that are no targets.
static bool add_marked(const TargetSearch *search, Error *error) {
    const TextRange *mark = search->rendering->generated, *end = mark + search->rendering->generated_count;
    for (size_t i = 0; i < search->chat->count; i++) {
        if (!search->chat->turns[i].is_answer || search->chat->turns[i].is_target)
            continue;
        TextRange turn = search->turns[i];
        if (turn.start == NO_TURN.start)
            return fail(error, ERROR_BAD_DATASET,
                        "the chat template does not write message %zu as it loops over `messages`, so that answer "
                        "cannot be left out of the loss",
                        i + 1);
        for (; mark < end && mark->start < turn.end; mark++)
            if (mark->end <= turn.start)
                add_target(search, mark->start, mark->end);
    }
    for (; mark < end; mark++)
        add_target(search, mark->start, mark->end);
    return true;
}

static int compare_starts(const void *left, const void *right) {
    size_t a = ((const TextRange *)left)->start, b = ((const TextRange *)right)->start;
    return (a > b) - (a < b);
}

bool find_targets(const AnswerForm *form, const Tokenizer *tokenizer, const Rendering *rendering, const ChatText *chat,
                  const TextRange *turns, Buffer *targets, Error *error) {
    buffer_clear(targets);
    TargetSearch search = {form, tokenizer, rendering, chat, turns, targets};
    if (!(form->is_marked ? add_marked : add_answers)(&search, error))
        return false;
    if (targets->length) // a template may write the messages in any order
        qsort(targets->data, targets->length / sizeof(TextRange), sizeof(TextRange), compare_starts);
    return !targets->failed || fail_memory(error);
}
