#include "runtime/data/sources/foreign.h"

#include <string.h>

#include "runtime/common/base/buffer.h"

#define PYTHON(module, call) "python -c \"import " module ", sys; " module "." call "\""
#define FROM_EXCEL                                                                                                     \
    PYTHON("pandas", "read_excel(sys.argv[1], dtype=str, na_filter=False)"                                             \
                     ".to_json('data.jsonl', orient='records', lines=True)")
#define MAGIC(bytes) bytes, sizeof(bytes) - 1

static const struct {
    const char *magic;
    size_t size;
    const char *also; // must appear further on, if not NULL
    const char *kind, *command;
} FORMATS[] = {
    {MAGIC("ARROW1\0"), NULL, "an Arrow file",
     PYTHON("pandas", "read_feather(sys.argv[1]).to_parquet('data.parquet')")},
    {MAGIC("\xff\xff\xff\xff"), NULL, "an Arrow stream",
     PYTHON("datasets", "Dataset.from_file(sys.argv[1]).to_parquet('data.parquet')")},
    {MAGIC("PK\3\4"), "xl/workbook.", "an Excel workbook", FROM_EXCEL},
    {MAGIC("\xd0\xcf\x11\xe0"), NULL, "an Excel or other Office file", FROM_EXCEL},
    // What libarchive has passed through, having too little of it to go by.
    {MAGIC("PK\3\4"), NULL, "a zip archive that is cut short, damaged or packed again", "unzip"},
    {MAGIC("\x28\xb5\x2f\xfd"), NULL, "Zstandard data that is cut short or packed again", "zstd -d"},
    {MAGIC("\3757zXZ"), NULL, "xz data that is cut short or packed again", "xz -dk"},
    {MAGIC("BZh"), "1AY&SY", "bzip2 data that is cut short or packed again", "bzip2 -dk"},
    {MAGIC("%PDF-"), "endobj", "a PDF document", "pdftotext"},
    {MAGIC("version https://git-lfs"), "\noid sha256:", "a Git LFS pointer, not the data", "git lfs pull --include"},
};

static bool refuse(const char *subject, const char *name, const char *kind, const char *command, Error *error) {
    Buffer quoted = {0};
    buffer_append_text(&quoted, name[0] == '-' ? "./" : "");
    for (const char *c = name; *c; c++)
        buffer_append(&quoted, *c == '\'' ? "'\\''" : c, *c == '\'' ? 4 : 1);
    error_set(error, ERROR_BAD_DATASET,
              "%s is %s. Lockstep reads text, JSON Lines, JSON, CSV, TSV and Parquet; first run: %s '%s'", subject,
              kind, command, buffer_text(&quoted));
    buffer_free(&quoted);
    return false;
}

bool foreign_format_check(const char *name, const char *head, size_t size, Error *error) {
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++) {
        const char *also = FORMATS[i].also;
        if (size >= FORMATS[i].size && memcmp(head, FORMATS[i].magic, FORMATS[i].size) == 0 &&
            (!also || memmem(head, size, also, strlen(also))))
            return refuse(name, name, FORMATS[i].kind, FORMATS[i].command, error);
    }
    if (size >= 5 && memcmp(head, "PAR1\x15", 5) == 0)
        return fail(error, ERROR_BAD_DATASET,
                    "%s is a compressed or zipped Parquet file. Parquet is read from its end, and has its own "
                    "compression; unpack the file, and name what comes out",
                    name);
    enum { TAR_MAGIC_OFFSET = 257 };
    if (size >= 512 && head[TAR_MAGIC_OFFSET - 1] == '\0' && memcmp(head + TAR_MAGIC_OFFSET, "ustar", 5) == 0)
        return refuse(name, name, "a tar archive", "tar -xf", error);
    return true;
}

bool foreign_member_check(const char *name, const char *member, Error *error) {
    return strncmp(member, "xl/workbook.", strlen("xl/workbook.")) != 0 ||
           refuse("it", name, "an Excel workbook", FROM_EXCEL, error);
}
