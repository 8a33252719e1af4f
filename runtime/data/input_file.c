#include "runtime/data/input_file.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "runtime/common/base/pulse.h"

bool input_file_open(InputFile *input, FileList *files, size_t index, Error *error) {
    *input = (InputFile){.name = files->names[index], .descriptor = -1};
    Path path;
    if (!files->fetch(files, index, &path, error))
        return false;
    pulse_advance();
    // Without O_NONBLOCK, opening a pipe would wait for a writer.
    input->descriptor = open(path.text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (input->descriptor < 0 || fstat(input->descriptor, &input->status) != 0)
        error_set_errno(error, ERROR_BAD_DATASET, "cannot open %s", input->name);
    else if (!S_ISREG(input->status.st_mode))
        error_set(error, ERROR_BAD_DATASET, "%s is not a regular file", input->name);
    else
        return true;
    input_file_close(input);
    return false;
}

void input_file_close(InputFile *input) {
    if (input->descriptor >= 0)
        close(input->descriptor);
    input->descriptor = -1;
}

static bool refuse_changed(const InputFile *input, Error *error) {
    return fail(error, ERROR_BAD_DATASET,
                "%s changed while it was being read; submit the job again once it is complete", input->name);
}

// Goes by the descriptor, since the path may name another file by now.
bool input_file_digest(const InputFile *input, Digest *digest, Error *error) {
    if (digest->hex[0])
        return true;
    Hasher hasher;
    hasher_start(&hasher);
    char piece[1 << 16];
    for (off_t offset = 0; offset < input->status.st_size;) {
        ssize_t size = pread(input->descriptor, piece, sizeof piece, offset);
        if (size <= 0)
            return size == 0 ? refuse_changed(input, error)
                             : fail_errno(error, ERROR_IO, "cannot read %s", input->name);
        hasher_add(&hasher, piece, (size_t)size);
        offset += size;
    }
    *digest = hasher_digest(&hasher);
    return true;
}

bool input_file_unchanged(const InputFile *input, const Digest *digest, Error *error) {
    struct stat now;
    const struct stat *then = &input->status;
    if (fstat(input->descriptor, &now) != 0)
        return fail_errno(error, ERROR_IO, "cannot read %s", input->name);
    if (now.st_size != then->st_size || now.st_mtim.tv_sec != then->st_mtim.tv_sec ||
        now.st_mtim.tv_nsec != then->st_mtim.tv_nsec)
        return refuse_changed(input, error);
    Digest after = {0};
    return !digest || (input_file_digest(input, &after, error) &&
                       (strcmp(after.hex, digest->hex) == 0 || refuse_changed(input, error)));
}
