# Each test_*.c is a cmocka program, built under ASan and UBSan. Other sources here are helpers that any may use.
UNIT_TESTS := $(patsubst %.c,$(BUILD)/asan/%,$(wildcard tests/unit/test_*.c))
UNIT_HELPERS := $(patsubst %.c,$(BUILD)/asan/%.o,$(filter-out tests/unit/test_%,$(wildcard tests/unit/*.c)))

$(BUILD)/asan/tests/unit/libhelpers.a: $(UNIT_HELPERS)
	$(call say,AR,$@) rm -f $@ && $(AR) qcs $@ $^

$(UNIT_TESTS:=.o) $(UNIT_HELPERS): | test-packages
$(UNIT_TESTS): %: %.o $(BUILD)/asan/tests/unit/libhelpers.a $(SANITIZED_ARCHIVE)
	$(call say,LINK,$@) $(LINK) $(SANITIZE) -lcmocka

$(BUILD)/asan/tests/unit/test_store: PROGRAM_LIBS += -Wl,--wrap=supervisor_start

.PHONY: test-unit
test-unit: $(UNIT_TESTS:$(BUILD)/asan/tests/unit/test_%=unit-%) ## Run the unit tests; `make unit-json` runs one

unit-%: $(BUILD)/asan/tests/unit/test_%
	@output=$$($< 2>&1) && echo "$*: $$(echo "$$output" | tail -n 1)" || { echo "$$output"; exit 1; }
