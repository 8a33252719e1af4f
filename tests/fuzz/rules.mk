# Each fuzz_NAME.c is a libFuzzer target, seeded from seeds/NAME/.
FUZZ_SECONDS ?= 180
FUZZ_NAMES := $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))

.PHONY: fuzz fuzz-packages
fuzz: $(FUZZ_NAMES:%=fuzz-%) ## Fuzz every parser for FUZZ_SECONDS each; `make fuzz-spec` fuzzes one

# Ubuntu 22.04's clang comes with its run-time libraries.
fuzz-packages: build-packages
	@.ci/install-packages clang $(if $(filter jammy,$(UBUNTU_RELEASE)),,libclang-rt-dev)

$(BUILD)/fuzz/%: override CC := clang
$(BUILD)/fuzz/%.o: %.c | fuzz-packages
	@mkdir -p $(@D)
	$(call say,CC,$< [fuzzing]) $(COMPILE) $(SANITIZE) -fsanitize=fuzzer-no-link

$(BUILD)/fuzz/liblockstep.a: $(SOURCES:%.c=$(BUILD)/fuzz/%.o)
	$(call say,AR,$@) rm -f $@ && $(AR) qcs $@ $^

$(FUZZ_NAMES:%=$(BUILD)/fuzz/fuzz_%): $(BUILD)/fuzz/%: $(BUILD)/fuzz/tests/fuzz/%.o $(BUILD)/fuzz/liblockstep.a
	$(call say,LINK,$@) $(LINK) $(SANITIZE) -fsanitize=fuzzer

$(BUILD)/fuzz/fuzz_reports: PROGRAM_LIBS += -Wl,--wrap=launch_on_this_host

fuzz-%: $(BUILD)/fuzz/fuzz_%
	@mkdir -p $(BUILD)/fuzz/corpus/$*
	$< -max_total_time=$(FUZZ_SECONDS) -timeout=20 -verbosity=0 -print_final_stats=1 \
		-artifact_prefix=$(BUILD)/fuzz/$*- $(BUILD)/fuzz/corpus/$* tests/fuzz/seeds/$*
