# The operation cases, for the programs that run them on a back end.
OP_CASE_SOURCES := $(wildcard tests/ops/*.c)

$(addprefix $(BUILD)/asan/tests/unit/,test_cpu_operations test_bf16_models): $(OP_CASE_SOURCES:%.c=$(BUILD)/asan/%.o)
