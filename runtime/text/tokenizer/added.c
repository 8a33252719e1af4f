#include "runtime/text/tokenizer/added.h"

#include "runtime/text/unicode.h"

typedef struct {
    uint32_t child, sibling;
    char byte;
    bool complete;
    AddedToken token;
} Node;

static uint32_t find_child(const AddedFinder *finder, uint32_t parent, char byte) {
    if (!parent)
        return finder->first[(unsigned char)byte];
    const Node *nodes = (const void *)finder->nodes.data;
    uint32_t child = nodes[parent].child;
    while (child && nodes[child].byte != byte)
        child = nodes[child].sibling;
    return child;
}

bool added_finder_put(AddedFinder *finder, const char *text, size_t length, AddedToken token) {
    if (finder->nodes.length == 0)
        buffer_append(&finder->nodes, &(Node){0}, sizeof(Node));
    if (!buffer_reserve(&finder->nodes, length * sizeof(Node)))
        return false;
    Node *nodes = (void *)finder->nodes.data;
    uint32_t node = 0;
    for (size_t at = 0; at < length; at++) {
        uint32_t child = find_child(finder, node, text[at]);
        if (!child) {
            uint32_t *link = node ? &nodes[node].child : &finder->first[(unsigned char)text[at]];
            child = (uint32_t)(finder->nodes.length / sizeof(Node));
            buffer_append(&finder->nodes, &(Node){.sibling = *link, .byte = text[at]}, sizeof(Node));
            *link = child;
        }
        node = child;
    }
    nodes[node].complete = true;
    nodes[node].token = token;
    return true;
}

static const AddedToken *longest_at(const AddedFinder *finder, const char *text, size_t length, size_t at,
                                    size_t *end) {
    const Node *nodes = (const void *)finder->nodes.data;
    const AddedToken *longest = NULL;
    for (uint32_t node = 0; at < length && (node = find_child(finder, node, text[at++]));) {
        if (nodes[node].complete) {
            longest = &nodes[node].token;
            *end = at;
        }
    }
    return longest;
}

static bool touches_word(const char *text, size_t length, size_t start, size_t end) {
    return (start > 0 && unicode_is_word(unicode_previous(text, &start))) ||
           (end < length && unicode_is_word(unicode_next(text, &end)));
}

bool added_finder_next(const AddedFinder *finder, const char *text, size_t length, size_t from, AddedMatch *match) {
    if (finder->nodes.length == 0)
        return false;
    for (size_t start = from, end; start < length; start = end) {
        end = start + 1;
        const AddedToken *token =
            finder->first[(unsigned char)text[start]] ? longest_at(finder, text, length, start, &end) : NULL;
        if (!token || (token->single_word && touches_word(text, length, start, end)))
            continue;
        for (size_t at = start; token->lstrip && at > from && unicode_is_space(unicode_previous(text, &at));)
            start = at;
        for (size_t at = end; token->rstrip && at < length && unicode_is_space(unicode_next(text, &at));)
            end = at;
        *match = (AddedMatch){start, end, token->id};
        return true;
    }
    return false;
}

void added_finder_free(AddedFinder *finder) {
    buffer_free(&finder->nodes);
    *finder = (AddedFinder){0};
}
