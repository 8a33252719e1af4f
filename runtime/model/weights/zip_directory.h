// Says where the members of a zip or zip64 file lie in it. libarchive only streams them, and tensors are read in place.
#pragma once

#include "runtime/common/base/error.h"
#include "runtime/model/weights/byte_cursor.h"

typedef struct {
    ByteCursor name, contents;
} ZipMember;

typedef bool ZipVisitor(void *context, ZipMember member, Error *error);

// Damage, and a member that is compressed or encrypted, are ERROR_BAD_MODEL.
bool zip_directory_visit(ByteCursor file, ZipVisitor *visit, void *context, Error *error);
