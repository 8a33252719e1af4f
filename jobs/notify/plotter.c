#include "jobs/notify/plotter.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "jobs/common/threads.h"
#include "jobs/notify/event_format.h"
#include "jobs/store/event_file_rows.h"
#include "jobs/store/records.h"
#include "runtime/common/base/clock.h"
#include "runtime/common/base/log.h"

// Readers take a folder's files in the order of their names.
#define FILE_NAME(time) "events.out.tfevents." time ".lockstep"

enum { PAGE_RECORDS = 1000, ROUND_MS = 1000, PARTING_SECONDS = 2 };

typedef struct {
    EventFileRow row;
    double begun_at;      // Unix time, which names it; 0 until the earlier editions are emptied
    int64_t after, bytes; // the last record in it, and where that ends
    bool complained;
} EventFile;

struct Plotter {
    Ledger *ledger;
    Buffer files;           // of EventFile
    _Atomic double stop_at; // monotonic; 0 until it is stopped
    pthread_t thread;
};

// It is not removed, since a running TensorBoard that loses the file which it is reading may never go on to the next.
static bool empty_earlier(void *context, const char *folder, const char *name, Error *error) {
    (void)context;
    Path path;
    if (fnmatch(FILE_NAME("*"), name, 0) != 0)
        return true;
    return path_format(&path, error, "%s/%s", folder, name) &&
           (truncate(path.text, 0) == 0 || fail_errno(error, ERROR_IO, "cannot empty %s", path.text));
}

static bool begin(EventFile *file, const Path *folder, Error *error) {
    PathKind kind;
    if (!path_inspect(folder->text, &kind, error) ||
        (kind != PATH_ABSENT && !folder_visit(folder->text, empty_earlier, NULL, error)))
        return false;
    file->begun_at = clock_unix();
    return true;
}

// Writes at `bytes`, and so over what a failure left. The job's own folder is never made, or a deleted one could
// return.
static bool append(EventFile *file, const Path *folder, const Buffer *events, bool is_last, Error *error) {
    Path path;
    if (!path_format(&path, error, "%s/" FILE_NAME("%.6f"), folder->text, file->begun_at))
        return false;
    if (!file->bytes && mkdir(folder->text, 0777) != 0 && errno != EEXIST)
        return fail_errno(error, ERROR_IO, "cannot create %s", folder->text);
    int descriptor = open(path.text, O_WRONLY | O_CLOEXEC | (file->bytes ? 0 : O_CREAT), 0666);
    if (descriptor < 0 && errno == ENOENT) // someone has removed it
        file->after = file->bytes = 0;
    if (descriptor < 0)
        return fail_errno(error, ERROR_IO, "cannot open %s", path.text);
    bool written =
        (lseek(descriptor, file->bytes, SEEK_SET) >= 0 || fail_errno(error, ERROR_IO, "cannot write %s", path.text)) &&
        file_write(descriptor, buffer_text(events), events->length, path.text, error);
    if (written && is_last)
        return file_finish(descriptor, path.text, error) && folder_sync(folder->text, error);
    close(descriptor);
    return written;
}

typedef struct {
    Buffer events;
    int64_t after;
} Page;

static void add_record(void *context, const Record *record) {
    Page *page = context;
    if (!page->after)
        events_print_start(&page->events);
    events_print_record(&page->events, record);
    page->after = record->id;
}

static bool copy_page(Store *store, EventFile *file, bool *has_more, Error *error) {
    Path folder = store_path(store, "jobs/%s/tensorboard", file->row.id.text);
    RecordQuery query = {.kinds = RECORD_METRICS | RECORD_EVALUATION, .after = file->after, .limit = PAGE_RECORDS};
    Page page = {.after = file->after};
    RecordPage rest = {0};
    bool read = (file->begun_at > 0 || begin(file, &folder, error)) &&
                records_page(store, file->row.id.text, &query, add_record, &page, &rest, error) &&
                (!page.events.failed || fail_memory(error));
    bool is_last = !file->row.running && !rest.has_more;
    bool has_work = page.events.length || (is_last && file->bytes);
    bool copied = read && (!has_work || append(file, &folder, &page.events, is_last, error));
    if (copied) {
        file->after = page.after;
        file->bytes += (int64_t)page.events.length;
        *has_more |= rest.has_more;
    }
    buffer_free(&page.events);
    if (!copied || !is_last)
        return copied;
    if (!event_file_row_remove(store, file->row, error))
        return false;
    file->row.edition = 0; // the job's next row counts from 1 again
    return true;
}

static void advance(Store *store, EventFile *file, bool *has_more) {
    Error error;
    if (copy_page(store, file, has_more, &error) || error.code == ERROR_NOT_FOUND)
        return;
    if (!file->complained)
        log_line("%s: %s; its TensorBoard file is behind until that is mended", file->row.id.text, error.message);
    file->complained = true;
}

static EventFile recall(const Buffer *files, const EventFileRow *row) {
    const EventFile *known = (const EventFile *)files->data;
    EventFile file = {0};
    for (size_t i = 0; i < files->length / sizeof *known; i++)
        if (known[i].row.job == row->job && known[i].row.edition == row->edition)
            file = known[i];
    file.row = *row;
    return file;
}

// Gives each file a page, and returns the milliseconds until the next round, or -1 if it must be woken for that.
static int do_round(Plotter *plotter) {
    Buffer rows = {0}, files = {0};
    bool has_more = false, read = event_file_rows_read(plotter->ledger->store, &rows, &(Error){0});
    size_t count = read ? rows.length / sizeof(EventFileRow) : 0;
    for (size_t i = 0; i < count; i++) {
        EventFile file = recall(&plotter->files, (const EventFileRow *)rows.data + i);
        advance(plotter->ledger->store, &file, &has_more);
        buffer_append(&files, &file, sizeof file);
    }
    if (read) {
        buffer_free(&plotter->files);
        plotter->files = files;
    }
    buffer_free(&rows);
    return has_more ? 0 : count || !read ? ROUND_MS : -1;
}

static void *run_plotter(void *argument) {
    Plotter *plotter = argument;
    struct pollfd wake = {.fd = plotter->ledger->wake_plotter, .events = POLLIN};
    for (;;) {
        eventfd_read(wake.fd, &(eventfd_t){0});
        double stop_at = plotter->stop_at;
        int rest = do_round(plotter);
        if (stop_at > 0 && (rest != 0 || clock_monotonic() >= stop_at))
            return NULL;
        poll(&wake, 1, rest);
    }
}

Plotter *plotter_start(Ledger *ledger, Error *error) {
    Plotter *plotter = malloc(sizeof *plotter);
    if (plotter)
        *plotter = (Plotter){.ledger = ledger};
    if (plotter ? thread_start(&plotter->thread, "plotter", run_plotter, plotter, error) : fail_memory(error))
        return plotter;
    free(plotter);
    return NULL;
}

void plotter_stop(Plotter *plotter) {
    if (!plotter)
        return;
    plotter->stop_at = clock_monotonic() + PARTING_SECONDS;
    eventfd_write(plotter->ledger->wake_plotter, 1);
    pthread_join(plotter->thread, NULL);
    buffer_free(&plotter->files);
    free(plotter);
}
