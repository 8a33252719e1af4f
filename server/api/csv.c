#include "server/api/csv.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/common/base/json_view.h"
#include "server/api/handlers.h"

enum { MAX_COLUMNS = 1000, SURVEY_RECORDS = 10000, BLOCK_BYTES = 16 << 10 };

typedef struct {
    char *key;   // as JSON, with its quotes
    bool nested; // a member of an evaluation's `metrics`
    JsonView cell;
} Column;

typedef struct {
    Jobs *jobs;
    char job_id[sizeof((Request *)NULL)->id];
    RecordQuery query; // `after` is the last record read
    const char *loss_alias;
    Column columns[MAX_COLUMNS];
    int column_count, guess;
    bool too_wide, has_more;
    int64_t last_id, rows_left; // as the survey found them
    Buffer page;
    size_t sent; // bytes of the page
} CsvTable;

// Records list their members in one order, so the search starts after the last that was found.
static Column *column_of(CsvTable *table, JsonView key, bool nested) {
    size_t length = (size_t)(key.end - key.start);
    for (int tried = 0; tried < table->column_count; tried++) {
        Column *column = &table->columns[table->guess = (table->guess + 1) % table->column_count];
        if (column->nested == nested && strncmp(column->key, key.start, length) == 0)
            return column;
    }
    table->too_wide |= table->column_count == MAX_COLUMNS;
    char *copy = table->too_wide ? NULL : strndup(key.start, length);
    if (!copy) {
        table->page.failed = true;
        return NULL;
    }
    table->columns[table->guess = table->column_count++] = (Column){copy, nested, {0}};
    return &table->columns[table->guess];
}

static void fill_cells(CsvTable *table, JsonView object, bool nested) {
    for (JsonItems items = json_items(object); json_items_next(&items);) {
        JsonKind kind = json_view_kind(items.value);
        if (kind == JSON_OBJECT && !nested && json_view_is(items.key, "metrics"))
            fill_cells(table, items.value, true);
        if ((kind != JSON_NUMBER && kind != JSON_NULL) || (!nested && json_view_is(items.key, "id")))
            continue;
        Column *column = column_of(table, items.key, nested);
        if (column && kind == JSON_NUMBER)
            column->cell = items.value;
    }
}

static JsonView view_of(const char *json, size_t length) {
    return (JsonView){json, json + length};
}

static void survey_record(void *context, const Record *record) {
    CsvTable *table = context;
    fill_cells(table, view_of(record->json, record->length), false);
    table->last_id = table->query.after = record->id;
    table->rows_left++;
}

// A spreadsheet takes a cell that does not start as a word does for a formula, a number or a date.
static void print_name(Buffer *out, const Column *column) {
    Buffer name = {0};
    buffer_append_text(&name, column->nested ? "metrics." : "");
    json_view_append(view_of(column->key, strlen(column->key)), &name);
    const char *text = buffer_text(&name), *quote = strpbrk(text, ",;\t\"\r\n") ? "\"" : "";
    buffer_printf(out, "%s%s", quote, isalpha((unsigned char)*text) || *text == '_' ? "" : "'");
    for (; *text; text++)
        buffer_append(out, *text == '"' ? "\"\"" : text, *text == '"' ? 2 : 1);
    buffer_append_text(out, quote);
    out->failed |= name.failed;
    buffer_free(&name);
}

static void print_cell(Buffer *out, JsonView cell) {
    if (cell.start)
        buffer_append(out, cell.start, (size_t)(cell.end - cell.start));
}

static void print_row(void *context, const Record *record) {
    CsvTable *table = context;
    table->query.after = record->id;
    if (record->id > table->last_id)
        return;
    table->rows_left--;
    for (int i = 0; i < table->column_count; i++)
        table->columns[i].cell = (JsonView){0};
    JsonView object = view_of(record->json, record->length);
    fill_cells(table, object, false);
    for (int i = 0; i < table->column_count; i++) {
        buffer_append_text(&table->page, i ? "," : "");
        print_cell(&table->page, table->columns[i].cell);
    }
    if (table->loss_alias) {
        JsonView loss = json_view_member(object, "loss");
        buffer_append_text(&table->page, ",");
        print_cell(&table->page, json_view_kind(loss) == JSON_NUMBER ? loss : (JsonView){0});
    }
    buffer_append_text(&table->page, "\r\n");
}

static bool read_records(CsvTable *table, RecordVisitor *visit, int limit, Error *error) {
    RecordQuery query = table->query;
    RecordPage rest;
    query.limit = limit;
    if (!jobs_records(table->jobs, table->job_id, &query, visit, table, &rest, error))
        return false;
    table->has_more = rest.has_more;
    if (table->too_wide)
        return fail(error, ERROR_CONFLICT, "%s has more than the %d names that a CSV may have: read it as JSON",
                    table->job_id, MAX_COLUMNS);
    return !table->page.failed || fail_memory(error);
}

// Finds the columns, and leaves their names as the first page.
static bool survey(CsvTable *table, const Request *request, Error *error) {
    static const char FIRST[] = "\"step\"";
    int64_t after = table->query.after;
    column_of(table, view_of(FIRST, strlen(FIRST)), false);
    do
        if (!request_is_awaited(request, error) || !read_records(table, survey_record, SURVEY_RECORDS, error))
            return false;
    while (table->has_more);
    table->query.after = after;
    for (int i = 0; i < table->column_count; i++) {
        buffer_append_text(&table->page, i ? "," : "");
        print_name(&table->page, &table->columns[i]);
    }
    buffer_printf(&table->page, "%s%s\r\n", table->loss_alias ? "," : "", table->loss_alias ? table->loss_alias : "");
    return !table->page.failed || fail_memory(error);
}

static void table_free(void *context) {
    CsvTable *table = context;
    for (int i = 0; i < table->column_count; i++)
        free(table->columns[i].key);
    buffer_free(&table->page);
    free(table);
}

static CsvTable *table_create(const Request *request, const CsvSource *source, Error *error) {
    CsvTable *table = calloc(1, sizeof *table);
    if (!table) {
        fail_memory(error);
        return NULL;
    }
    table->jobs = request->jobs;
    table->query = source->query;
    table->loss_alias = source->loss_alias;
    snprintf(table->job_id, sizeof table->job_id, "%s", source->job_id);
    if (survey(table, request, error))
        return table;
    table_free(table);
    return NULL;
}

// There must be rows left.
static bool turn_page(CsvTable *table, Error *error) {
    buffer_clear(&table->page);
    table->sent = 0;
    return read_records(table, print_row, INSTANT_RECORDS, error) &&
           (table->page.length || fail(error, ERROR_CONFLICT, "%s went back while it was read", table->job_id));
}

static ssize_t send_more(void *context, uint64_t position, char *out, size_t room) {
    (void)position;
    CsvTable *table = context;
    if (table->sent == table->page.length && !table->rows_left)
        return MHD_CONTENT_READER_END_OF_STREAM;
    if (table->sent == table->page.length && !turn_page(table, &(Error){0}))
        return MHD_CONTENT_READER_END_WITH_ERROR;
    return reply_copy_out(&table->page, &table->sent, out, room);
}

void csv_print_filename(const CsvSource *source, Buffer *out) {
    buffer_printf(out, "%s-%s.csv", source->job_id, source->query.kinds == RECORD_METRICS ? "metrics" : "evaluations");
}

bool csv_reply(Request *request, const CsvSource *source, Error *error) {
    CsvTable *table =
        connection_claim(request->client, USE_LASTING, 0, error) ? table_create(request, source, error) : NULL;
    if (!table)
        return false;
    Buffer filename = {0};
    csv_print_filename(source, &filename);
    reply_header(request, "Content-Disposition", "attachment; filename=\"%s\"", buffer_text(&filename));
    buffer_free(&filename);
    request->reply.media_type = "text/csv; charset=utf-8";
    request->reply.source =
        MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, BLOCK_BYTES, send_more, table, table_free);
    if (!request->reply.source)
        table_free(table);
    return request->reply.source || fail_memory(error);
}

bool csv_measure(Request *request, const CsvSource *source, int64_t *bytes, Error *error) {
    CsvTable *table = table_create(request, source, error);
    if (!table)
        return false;
    bool read = true;
    for (*bytes = (int64_t)table->page.length; read && table->rows_left; *bytes += (int64_t)table->page.length)
        read = request_is_awaited(request, error) && turn_page(table, error);
    table_free(table);
    return read;
}
