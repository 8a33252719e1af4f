#include "server/cli/display.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/common/base/clock.h"
#include "runtime/common/base/utf8.h"
#include "server/cli/scores.h"
#include "server/text.h"

Short short_bytes(double bytes) {
    static const char *const UNITS[] = {"B", "kB", "MB", "GB", "TB"};
    size_t unit = 0;
    while (bytes >= 1000 && unit + 1 < COUNT_OF(UNITS)) {
        bytes /= 1000;
        unit++;
    }
    Short result;
    snprintf(result.text, sizeof result.text, "%.*f %s", unit > 0, bytes, UNITS[unit]);
    return result;
}

Short short_duration(double seconds) {
    int whole = (int)fmin(fmax(round(seconds), 0), 1e9), minutes = whole / 60, hours = minutes / 60;
    Short result;
    if (hours >= 24)
        snprintf(result.text, sizeof result.text, "%dd%02dh", hours / 24, hours % 24);
    else if (hours)
        snprintf(result.text, sizeof result.text, "%dh%02dm", hours, minutes % 60);
    else if (minutes)
        snprintf(result.text, sizeof result.text, "%dm%02ds", minutes, whole % 60);
    else
        snprintf(result.text, sizeof result.text, "%ds", whole);
    return result;
}

void display_line_on(FILE *out, const char *format, ...) {
    char *line;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&line, format, arguments);
    va_end(arguments);
    if (length < 0)
        return;
    utf8_make_printable(line);
    if (out != stdout)
        fflush(stdout);
    fprintf(out, "%s\n", line);
    free(line);
}

void display_text(const char *text) {
    while (*text) {
        size_t length = strcspn(text, "\n\t"), kept = strspn(text + length, "\n\t");
        char *run = strndup(text, length);
        if (!run)
            return;
        utf8_make_printable(run);
        printf("%s%.*s", run, (int)kept, text + length);
        free(run);
        text += length + kept;
    }
}

static int count_characters(const char *text) {
    int count = 0;
    for (; *text; text++)
        count += (*text & 0xc0) != 0x80;
    return count;
}

static int width_of(const cJSON *column) {
    int width = 0;
    for (const cJSON *cell = column->child; cell; cell = cell->next)
        width = count_characters(cell->valuestring) > width ? count_characters(cell->valuestring) : width;
    return width;
}

void display_columns(const cJSON *columns) {
    for (int row = 0; row < cJSON_GetArraySize(cJSON_GetArrayItem(columns, 0)); row++) {
        Buffer line = {0};
        for (const cJSON *column = columns->child; column; column = column->next) {
            const cJSON *cell = cJSON_GetArrayItem(column, row);
            const char *text = cell ? cell->valuestring : "";
            buffer_printf(&line, "%s%*s", text, column->next ? width_of(column) + 2 - count_characters(text) : 0, "");
        }
        display_line("%s", buffer_text(&line));
        buffer_free(&line);
    }
}

void display_json(const cJSON *value) {
    Buffer text = {0};
    json_print(&text, value);
    puts(buffer_text(&text));
    buffer_free(&text);
}

bool display_flush(Error *error) {
    return fflush(stdout) == 0 || fail_errno(error, ERROR_IO, "cannot write the output");
}

ExitCode display_error(const Error *error) {
    display_note("%s", error->message);
    ErrorCode code = error->code;
    bool machine = error_blames_machine(error) || code == ERROR_INTERNAL || code == ERROR_QUEUE_FULL ||
                   code == ERROR_WORKER_DIED || code == ERROR_WORKER_STALLED || code == ERROR_DEVICE_FAILED;
    return machine ? EXIT_UNAVAILABLE : EXIT_USAGE;
}

ExitCode display_outcome(const cJSON *job) {
    const char *state = json_string(job, "state", "");
    const cJSON *failure = json_get(job, "error");
    if (!text_equals(state, "failed"))
        return text_equals(state, "cancelled") ? EXIT_JOB_CANCELLED : EXIT_DONE;
    display_note("%s failed with %s: %s", json_string(job, "id", ""), json_string(failure, "code", ""),
                 json_string(failure, "message", ""));
    return EXIT_JOB_FAILED;
}

static long long count_of(const cJSON *object, const char *key) {
    return json_integer(object, key, 0);
}

// A job that runs the user's own program has no plan, and reports its total itself, if at all.
static long long total_steps(const cJSON *job) {
    return json_integer(json_get(job, "plan"), "total_steps", count_of(json_get(job, "progress"), "total_steps"));
}

void describe_phase(Buffer *out, const char *activity, const cJSON *job) {
    const cJSON *measure = json_get(job, "phase_progress");
    const char *reason = json_string(job, "queue_reason", json_string(job, "phase", NULL));
    const char *unit = json_string(measure, "unit", NULL);
    double done = json_number(measure, "done", 0), total = json_number(measure, "total", 0);
    buffer_printf(out, "%s%s%s", activity, reason ? ": " : "", reason ? reason : "");
    if (text_equals(unit, "bytes"))
        buffer_printf(out, " %s", short_bytes(done).text);
    else if (unit)
        buffer_printf(out, " %.0f %s", done, unit);
    if (total > 0)
        buffer_printf(out, " (%.0f%%)", floor(100 * done / total));
}

static bool stopped_early(const cJSON *job) {
    long long step = count_of(json_get(job, "progress"), "step");
    return text_equals(json_string(job, "state", ""), "succeeded") && step > 0 && step < total_steps(job);
}

void describe_progress(Buffer *out, const cJSON *job, const cJSON *last_step, int bar_width) {
    const cJSON *progress = json_get(job, "progress");
    const char *state = json_string(job, "state", "");
    long long step = count_of(progress, "step"), total = total_steps(job);
    bool running = text_equals(state, "running"), early = stopped_early(job);
    if (step == 0 || text_equals(state, "queued")) {
        describe_phase(out, state, job);
        return;
    }
    if (bar_width && total) {
        for (int cell = 0; cell < bar_width; cell++)
            buffer_append_text(out, early || cell < step * bar_width / total ? "█" : "░");
        buffer_append_text(out, " ");
    }
    buffer_printf(out, "%s%sstep %lld", running ? "" : state, running ? "" : " at ", step);
    if (total)
        buffer_printf(out, early ? ", stopping early (%lld planned)" : "/%lld", total);
    describe_training_scores(out, job);
    if (running && json_get(progress, "tokens_per_second"))
        buffer_printf(out, "  %.0f tokens/s", json_number(progress, "tokens_per_second", 0));
    if (running && json_get(progress, "eta_seconds"))
        buffer_printf(out, "  %s left", short_duration(json_number(progress, "eta_seconds", 0)).text);
    describe_step_scores(out, job, last_step);
}

// Keeps the text's own lines, each under the first.
static void display_field(const char *label, const char *text) {
    do {
        int length = (int)strcspn(text, "\n");
        display_line("%-11s %.*s", label, length, text);
        text += length + (text[length] == '\n');
        label = "";
    } while (*text);
}

static void display_evaluation(const char *label, const cJSON *job, const cJSON *evaluation) {
    if (!evaluation)
        return;
    Buffer scores = {0};
    describe_evaluation_scores(&scores, job, evaluation);
    display_line("%-11s step %lld%s", label, count_of(evaluation, "step"), buffer_text(&scores));
    buffer_free(&scores);
}

void display_record(const cJSON *job, const cJSON *record) {
    const char *type = json_string(record, "type", "");
    if (text_equals(type, "evaluation"))
        display_evaluation(type, job, record);
    else
        display_field(type, json_string(record, "message", ""));
}

void display_warnings(const cJSON *reply, cJSON *shown) {
    const cJSON *warning;
    cJSON_ArrayForEach(warning, json_get(reply, "warnings")) {
        if (!cJSON_IsString(warning) || json_has_string(shown, warning->valuestring))
            continue;
        display_note("warning: %s", warning->valuestring);
        if (shown)
            cJSON_AddItemToArray(shown, cJSON_Duplicate(warning, false));
    }
}

void display_submitted(const cJSON *job, bool json) {
    if (json) {
        display_json(job);
        return;
    }
    display_warnings(job, NULL);
    display_line("%s", json_string(job, "id", ""));
}

static void display_mixture(const cJSON *given, const cJSON *counted) {
    const cJSON *dataset = cJSON_IsArray(given) ? given->child : NULL, *counts = counted ? counted->child : NULL;
    for (; dataset && counts; dataset = dataset->next, counts = counts->next)
        display_line("dataset     %lld examples, %lld tokens from %s", count_of(counts, "num_examples"),
                     count_of(counts, "num_tokens"), json_string(dataset, "path", ""));
}

static void display_labels(const cJSON *plan) {
    enum { MOST_NAMED = 20 };
    const cJSON *labels = json_get(plan, "labels"), *counts = json_get(plan, "label_counts");
    int total = cJSON_GetArraySize(labels);
    Buffer list = {0};
    for (int i = 0; i < total && i < MOST_NAMED; i++) {
        const char *label = cJSON_GetStringValue(cJSON_GetArrayItem(labels, i));
        const cJSON *examples = cJSON_GetArrayItem(counts, i);
        buffer_printf(&list, "%s%s (%.0f)", i ? ", " : "", label ? label : "", examples ? examples->valuedouble : 0);
    }
    if (total > MOST_NAMED)
        buffer_printf(&list, " and %d more", total - MOST_NAMED);
    if (total)
        display_line("labels      %s; %s head", buffer_text(&list),
                     json_bool(plan, "fresh_head", false) ? "a new" : "the model's own");
    buffer_free(&list);
}

static void display_memory(const cJSON *execution) {
    Buffer kinds = {0};
    const cJSON *kind, *memory = json_get(execution, "memory"), *fits = json_get(execution, "fits");
    cJSON_ArrayForEach(kind, memory) {
        buffer_printf(&kinds, "%s%s %s", kinds.length ? ", " : "", kind->string, short_bytes(kind->valuedouble).text);
    }
    if (memory)
        display_line("memory      %s; sharding %s", buffer_text(&kinds), json_string(execution, "sharding", ""));
    if (fits)
        display_line("calculated  it %s in %s each", cJSON_IsTrue(fits) ? "fits" : "does not fit",
                     short_bytes(json_number(execution, "memory_limit_bytes", 0)).text);
    else if (json_bool(execution, "calculated", false))
        display_line("calculated  for GPUs of any size");
    buffer_free(&kinds);
}

static void display_setup(const cJSON *job) {
    const cJSON *spec = json_get(job, "spec"), *plan = json_get(job, "plan"), *execution = json_get(job, "execution");
    if (json_get(spec, "model"))
        display_line("model       %s%s%s", json_string(spec, "model", "fresh weights"),
                     json_get(spec, "quantization") ? ", in 4 bits" : "", json_get(spec, "lora") ? ", with LoRA" : "");
    const char *task = json_string(spec, "task", "causal_lm");
    if (!text_equals(task, "causal_lm"))
        display_line("task        %s", task);
    if (plan)
        display_line("plan        %lld %s, %lld tokens, %lld steps of %lld; %lld of %lld parameters train",
                     count_of(plan, "num_examples"), text_equals(task, "dpo") ? "pairs" : "examples",
                     count_of(plan, "num_tokens"), count_of(plan, "total_steps"),
                     count_of(plan, "effective_batch_size"), count_of(plan, "trainable_parameters"),
                     count_of(plan, "parameters"));
    display_labels(plan);
    display_mixture(json_get(spec, "train_dataset"), json_get(plan, "datasets"));
    if (execution && !json_get(execution, "memory_bytes")) // a command's
        display_line("workers     %lld on %s", count_of(execution, "workers"), json_string(execution, "device", ""));
    else if (execution)
        display_line("workers     %lld on %s in %s, with micro-batches of %lld and %s each",
                     count_of(execution, "workers"), json_string(execution, "device", ""),
                     json_string(execution, "precision", ""), count_of(execution, "micro_batch_size"),
                     short_bytes(json_number(execution, "memory_bytes", 0)).text);
    display_memory(execution);
    const cJSON *shares = json_get(execution, "shared_prefixes");
    if (shares)
        display_line("prefixes    %s", cJSON_IsTrue(shares) ? "computed once for examples that begin alike"
                                                            : "not shared, because of dropout or the model's layers");
}

void display_job(const cJSON *job) {
    const cJSON *item, *progress = json_get(job, "progress"), *failure = json_get(job, "error");
    Buffer status = {0};
    describe_progress(&status, job, NULL, 0);
    display_line("job         %s  %s", json_string(job, "id", ""), json_string(job, "name", ""));
    display_line("state       %s", json_string(job, "state", ""));
    if (!text_equals(status.data, json_string(job, "state", "")))
        display_field("progress", buffer_text(&status));
    buffer_free(&status);
    display_setup(job);
    if (count_of(progress, "examples_seen"))
        display_line("seen        %lld examples, %lld tokens, %.2f epochs", count_of(progress, "examples_seen"),
                     count_of(progress, "tokens_seen"), json_number(progress, "epoch", 0));
    display_evaluation("evaluation", job, json_get(job, "last_evaluation"));
    display_evaluation("best", job, json_get(job, "best_evaluation"));
    cJSON_ArrayForEach(item, json_get(job, "ranks")) {
        display_line("rank %-6lld %s%s, idle for %.1f s (pid %lld, %s on %s)", count_of(item, "rank"),
                     json_string(item, "phase", ""), json_bool(item, "waiting", false) ? ", waiting for others" : "",
                     json_number(item, "idle_seconds", 0), count_of(item, "pid"), json_string(item, "device", ""),
                     json_string(item, "host", ""));
    }
    cJSON_ArrayForEach(item, json_get(job, "warnings")) {
        display_field("warning", cJSON_IsString(item) ? item->valuestring : "");
    }
    if (failure) {
        display_field("error", json_string(failure, "code", ""));
        display_field("", json_string(failure, "message", ""));
    }
    if (json_get(job, "pending_export"))
        display_line("export      of step %lld is under way", count_of(json_get(job, "pending_export"), "step"));
    if (json_get(job, "artifacts_path"))
        display_field("artifacts", json_string(job, "artifacts_path", ""));
    if (json_get(job, "artifacts_step")) {
        char step[48];
        snprintf(step, sizeof step, "the weights of step %lld", count_of(job, "artifacts_step"));
        display_field("", step);
    }
}

void display_job_table(const cJSON *jobs) {
    static const char ROW[] = "%-17s %-10s %15s %9s %7s %7s  %s";
    display_line(ROW, "JOB", "STATE", "STEP", "LOSS", "LEFT", "AGE", "NAME");
    const cJSON *job;
    cJSON_ArrayForEach(job, jobs) {
        const cJSON *progress = json_get(job, "progress");
        const char *state = json_string(job, "state", "");
        char steps[48] = "-", loss[32] = "-";
        if (stopped_early(job))
            snprintf(steps, sizeof steps, "%lld (early)", count_of(progress, "step"));
        else if (total_steps(job))
            snprintf(steps, sizeof steps, "%lld/%lld", count_of(progress, "step"), total_steps(job));
        if (json_get(progress, "loss"))
            snprintf(loss, sizeof loss, "%.4f", json_number(progress, "loss", 0));
        bool timed = text_equals(state, "running") && json_get(progress, "eta_seconds");
        display_line(ROW, json_string(job, "id", ""), state, steps, loss,
                     timed ? short_duration(json_number(progress, "eta_seconds", 0)).text : "-",
                     short_duration(clock_unix() - json_number(job, "created_at", 0)).text,
                     json_string(job, "name", ""));
    }
}
