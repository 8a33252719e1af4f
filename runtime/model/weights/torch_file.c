// Since PyTorch 1.6 the file is a zip of FOLDER/data.pkl and a FOLDER/data/KEY for each storage. Before, it was a
// stream of five pickles (a magic number, a version, facts of the machine, the object, the storages' keys) and then
// each storage after its number of elements.
#include "runtime/model/weights/torch_file.h"

#include <stdio.h>
#include <string.h>

#include "runtime/model/weights/state_dict.h"
#include "runtime/model/weights/zip_directory.h"

enum { STREAM_VERSION = 1001 };

typedef struct {
    PickleReader reader;
    StateDict dict;
    const PickleValue *root;
} TorchFile;

// A safetensors file starts with its header's length, which could be these four bytes, and then has a brace.
static bool is_zip(const char *bytes, size_t size) {
    return size > 8 && memcmp(bytes, "PK\3\4", 4) == 0 && bytes[8] != '{';
}

// The magic number follows the pickle's protocol, and from protocol 4 on its frame's length too.
static bool is_stream(const char *bytes, size_t size) {
    static const char MAGIC[] = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
    enum { WITHIN = 24 };
    return size >= WITHIN && memmem(bytes, WITHIN, MAGIC, strlen(MAGIC));
}

bool torch_file_matches(const char *bytes, size_t size) {
    return is_zip(bytes, size) || is_stream(bytes, size);
}

static bool place_storage(TorchStorage *storage, ByteCursor contents, Error *error) {
    if (contents.overrun)
        return fail(error, ERROR_BAD_MODEL, "the file is cut short, in the storage %s", storage->key);
    if (storage->data || contents.end - contents.at != storage->bytes)
        return fail(error, ERROR_BAD_MODEL, "the storage %s is there twice, or lacks the size that its tensors give",
                    storage->key);
    storage->data = contents.at;
    return true;
}

// The zip format

// If the member is FOLDER/`prefix`REST, gives REST. The folder has whatever name the file was first saved under.
static bool name_after(ZipMember member, const char *prefix, ByteCursor *rest) {
    *rest = member.name;
    const char *slash = memchr(rest->at, '/', (size_t)(rest->end - rest->at));
    rest->at = slash ? slash + 1 : rest->end;
    const char *start = byte_cursor_take(rest, strlen(prefix));
    return start && memcmp(start, prefix, strlen(prefix)) == 0;
}

static bool is_named(ZipMember member, const char *name) {
    ByteCursor rest;
    return name_after(member, name, &rest) && rest.at == rest.end;
}

static bool read_description(void *context, ZipMember member, Error *error) {
    TorchFile *file = context;
    if (is_named(member, "byteorder")) {
        const char *order = byte_cursor_take(&member.contents, strlen("little"));
        return (order && memcmp(order, "little", strlen("little")) == 0) ||
               fail(error, ERROR_BAD_MODEL, "its byteorder is not little-endian, and no other is implemented");
    }
    if (!is_named(member, "data.pkl"))
        return true;
    if (file->root)
        return fail(error, ERROR_BAD_MODEL, "the zip has two members named data.pkl");
    return (file->root = pickle_read(&file->reader, &member.contents, error));
}

static bool read_storage(void *context, ZipMember member, Error *error) {
    TorchFile *file = context;
    ByteCursor rest;
    char key[256];
    if (!name_after(member, "data/", &rest))
        return true;
    snprintf(key, sizeof key, "%.*s", (int)(rest.end - rest.at), rest.at);
    TorchStorage *storage = state_dict_storage(&file->dict, key);
    return !storage || place_storage(storage, member.contents, error);
}

static bool read_zip(TorchFile *file, ByteCursor bytes, Error *error) {
    return zip_directory_visit(bytes, read_description, file, error) &&
           (file->root || fail(error, ERROR_BAD_MODEL, "this zip has no data.pkl, so torch.save did not write it")) &&
           state_dict_read(&file->dict, file->root, error) && zip_directory_visit(bytes, read_storage, file, error);
}

// The older format, whose values are little-endian whatever the machine was

static bool read_storages(TorchFile *file, ByteCursor *bytes, Error *error) {
    const PickleValue *keys = pickle_read(&file->reader, bytes, error);
    if (!keys)
        return false;
    for (size_t i = 0; i < keys->count; i++) {
        const PickleValue *key = keys->items[i];
        TorchStorage *storage = key->kind == PICKLE_STRING ? state_dict_storage(&file->dict, key->text) : NULL;
        if (!storage)
            return fail(error, ERROR_BAD_MODEL, "it lists a storage that no tensor of its state dict has");
        if (byte_cursor_number(bytes, 8) != (uint64_t)storage->elements && !bytes->overrun)
            return fail(error, ERROR_BAD_MODEL, "the storage %s lacks the size that its tensors give", storage->key);
        if (!place_storage(storage, byte_cursor_part(bytes, (uint64_t)storage->bytes), error))
            return false;
    }
    // Bytes that a transfer added to the last storage would show only here.
    return bytes->at == bytes->end ||
           fail(error, ERROR_BAD_MODEL, "the file is damaged: bytes follow its last storage");
}

static bool read_stream(TorchFile *file, ByteCursor bytes, Error *error) {
    enum { MAGIC, VERSION, MACHINE, OBJECT, PICKLES };
    const PickleValue *pickles[PICKLES];
    for (int i = 0; i < PICKLES; i++)
        if (!(pickles[i] = pickle_read(&file->reader, &bytes, error)))
            return false;
    if (pickles[VERSION]->integer != STREAM_VERSION)
        return fail(error, ERROR_BAD_MODEL, "it has another version of torch.save's format than %d", STREAM_VERSION);
    return state_dict_read(&file->dict, pickles[OBJECT], error) && read_storages(file, &bytes, error);
}

bool torch_file_visit(const char *bytes, size_t size, TensorVisitor *visit, void *context, Error *error) {
    TorchFile file = {.reader.allows = state_dict_allows};
    bool read =
        (is_zip(bytes, size) ? read_zip : read_stream)(&file, (ByteCursor){bytes, bytes + size, false}, error) &&
        state_dict_visit(&file.dict, visit, context, error);
    state_dict_free(&file.dict);
    pickle_reader_free(&file.reader);
    return read;
}
