// The input is a file of weights, of safetensors or of torch.save.
#include "runtime/model/weights/stored_nf4.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    TensorSet set = {0};
    Error error;
    if (tensor_set_add_bytes(&set, (const char *)data, size, &error) && stored_nf4_unite(&set, &error))
        for (size_t i = 0; i < set.count; i++) {
            const StoredTensor *tensor = tensor_set_find(&set, set.tensors[i].name);
            float last;
            if (tensor->is_float && tensor->rows * tensor->columns > 0)
                stored_tensor_read(tensor, tensor->rows * tensor->columns - 1, 1, &last);
        }
    tensor_set_free(&set);
    return 0;
}
