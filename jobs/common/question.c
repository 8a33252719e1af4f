#include "jobs/common/question.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/common/protocol/channel.h"

struct Question {
    char id[32];
    Buffer message; // as text, since a list of token ids is forty times its size as a tree
    QuestionListener listener;

    pthread_mutex_t lock;
    cJSON *answers; // an array of those not yet read
    bool closed, released;
    bool failed;
    Error failure; // which follows the answers, and is kept apart so that failing needs no memory
};

static void destroy(Question *question) {
    buffer_free(&question->message);
    cJSON_Delete(question->answers);
    free(question);
}

static bool encode(const char *id, cJSON *request, Buffer *out) {
    cJSON *message = channel_message("question");
    bool made = json_set(message, "request", request) && cJSON_AddStringToObject(message, "id", id);
    if (made)
        channel_encode(out, message);
    cJSON_Delete(message);
    return made && !out->failed;
}

Question *question_create(const char *id, cJSON *request, QuestionListener listener, Error *error) {
    Buffer message = {0};
    Question *question = malloc(sizeof *question);
    cJSON *answers = cJSON_CreateArray();
    if (!encode(id, request, &message) || !question || !answers) {
        free(question);
        cJSON_Delete(answers);
        buffer_free(&message);
        fail_memory(error);
        return NULL;
    }
    *question =
        (Question){.message = message, .listener = listener, .lock = PTHREAD_MUTEX_INITIALIZER, .answers = answers};
    snprintf(question->id, sizeof question->id, "%s", id);
    return question;
}

const char *question_id(const Question *question) {
    return question->id;
}

const Buffer *question_message(const Question *question) {
    return &question->message;
}

bool question_read(Question *question, cJSON **answer, Error *error) {
    pthread_mutex_lock(&question->lock);
    *answer = cJSON_DetachItemFromArray(question->answers, 0);
    bool failed = !*answer && question->failed;
    if (failed)
        *error = question->failure;
    pthread_mutex_unlock(&question->lock);
    return !failed;
}

static void wake_and_unlock(Question *question) {
    if (!question->closed)
        question->listener.wake(question->listener.context);
    pthread_mutex_unlock(&question->lock);
}

void question_answer(Question *question, cJSON *answer) {
    pthread_mutex_lock(&question->lock);
    cJSON_AddItemToArray(question->answers, answer);
    wake_and_unlock(question);
}

void question_fail(Question *question, const Error *error) {
    pthread_mutex_lock(&question->lock);
    question->failed = true;
    question->failure = *error;
    wake_and_unlock(question);
}

bool question_is_closed(Question *question) {
    pthread_mutex_lock(&question->lock);
    bool closed = question->closed;
    pthread_mutex_unlock(&question->lock);
    return closed;
}

static void let_go(Question *question, bool *side) {
    pthread_mutex_lock(&question->lock);
    *side = true;
    bool is_last = question->closed && question->released;
    pthread_mutex_unlock(&question->lock);
    if (is_last)
        destroy(question);
}

void question_close(Question *question) {
    let_go(question, &question->closed);
}

void question_release(Question *question) {
    let_go(question, &question->released);
}
