#include "runtime/data/remarks.h"

#include <stdio.h>
#include <string.h>

#include "runtime/data/sources/dataset_file.h"

void remarks_add(Remarks *remarks, size_t file, const char *text) {
    if (!*text)
        return;
    for (size_t i = 0; i < MOST_REMARKS; i++) {
        if (!remarks->kept[i].files) {
            remarks->kept[i].first_file = file;
            snprintf(remarks->kept[i].text, REMARK_BYTES, "%s", text);
        }
        if (strncmp(remarks->kept[i].text, text, REMARK_BYTES - 1) == 0) {
            remarks->kept[i].files++;
            return;
        }
    }
    remarks->other_files++;
}

void remarks_print(const Remarks *remarks, const FileList *files, Buffer *out) {
    for (size_t i = 0; i < MOST_REMARKS && remarks->kept[i].files; i++) {
        // The end of a long name is what tells the files apart.
        const char *name = files->names[remarks->kept[i].first_file];
        size_t length = strlen(name), cut = length > REMARK_NAME_BYTES ? length - REMARK_NAME_BYTES : 0;
        add_notice(out, "%s%s", cut ? "..." : "", name + cut);
        if (remarks->kept[i].files > 1)
            buffer_printf(out, " (and %zu more like it)", remarks->kept[i].files - 1);
        buffer_printf(out, ": %s", remarks->kept[i].text);
    }
    if (remarks->other_files)
        add_notice(out, "There were guesses in %zu more file(s).", remarks->other_files);
}
