#include "jobs/common/question.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/common/protocol/channel.h"

struct Question {
    char id[32];
    cJSON *request;
    QuestionListener listener;

    pthread_mutex_t lock;
    cJSON *answers; // an array of those not yet read
    bool closed, released;
    bool failed;
    Error failure; // which follows the answers, and is kept apart so that failing needs no memory
};

static void destroy(Question *question) {
    cJSON_Delete(question->request);
    cJSON_Delete(question->answers);
    free(question);
}

Question *question_create(const char *id, cJSON *request, QuestionListener listener, Error *error) {
    Question *question = malloc(sizeof *question);
    cJSON *answers = cJSON_CreateArray();
    if (!question || !answers || !request) {
        free(question);
        cJSON_Delete(answers);
        cJSON_Delete(request);
        fail_memory(error);
        return NULL;
    }
    *question =
        (Question){.request = request, .listener = listener, .lock = PTHREAD_MUTEX_INITIALIZER, .answers = answers};
    snprintf(question->id, sizeof question->id, "%s", id);
    return question;
}

const char *question_id(const Question *question) {
    return question->id;
}

cJSON *question_message(const Question *question) {
    cJSON *message = channel_message("question");
    if (cJSON_AddStringToObject(message, "id", question->id) &&
        json_set(message, "request", cJSON_Duplicate(question->request, true)))
        return message;
    cJSON_Delete(message);
    return NULL;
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
