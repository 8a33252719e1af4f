# The operation cases, for the programs that run them on a back end.
OP_CASE_SOURCES := $(wildcard tests/ops/*.c)

$(BUILD)/asan/tests/unit/test_cpu_operations: $(OP_CASE_SOURCES:%.c=$(BUILD)/asan/%.o)
