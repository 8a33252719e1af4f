#include "runtime/model/layers/prefix_tree.h"

#include <stddef.h>

#include "runtime/common/base/arithmetic.h"

// How many first tokens the example can take from the one before it.
static int shareable_tokens(TreeExamples examples, int example) {
    if (example == 0 || !examples.may_share || !examples.may_share(examples.context, example))
        return 0;
    const int32_t *start = examples.starts + example;
    const int32_t *before = examples.ids + start[-1], *own = examples.ids + start[0];
    int count = 0, most = (int)min_i64(start[1] - start[0] - 1, start[0] - start[-1]);
    while (count < most && own[count] == before[count])
        count++;
    return count < FEWEST_SHARED_TOKENS ? 0 : count;
}

static int assign_rows(PrefixTree tree, TreeExamples examples) {
    int rows = 0;
    for (int example = 0; example < examples.count; example++) {
        const int32_t *start = examples.starts + example;
        int shared = shareable_tokens(examples, example);
        for (int position = 0; position < start[1] - start[0]; position++)
            tree.row_of[start[0] + position] = position < shared ? tree.row_of[start[-1] + position] : rows++;
        tree.row_starts[example + 1] = rows;
    }
    return rows;
}

int prefix_tree_grow(PrefixTree tree, TreeExamples examples) {
    int rows = assign_rows(tree, examples);
    int64_t tokens = examples.starts[examples.count], spared = tokens - rows;
    if (spared == 0 || spared * SHARING_SPARES_ONE_IN >= tokens)
        return rows;
    examples.may_share = NULL;
    return assign_rows(tree, examples);
}
