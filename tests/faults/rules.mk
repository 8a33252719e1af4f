# build/sanitized/ is the Lockstep that tests start: its server runs under the sanitizers, and its children are the
# real ones. In build/faulty/ the children are sanitized too, and the CPU worker fails on request.
# Their bf16 is that of tests/bf16/.
SANITIZED := $(BUILD)/sanitized
FAULTY := $(BUILD)/faulty
SANITIZED_LINKS := $(patsubst $(BUILD)/%,$(SANITIZED)/%,$(HELPER_PROGRAMS))

$(SANITIZED)/lockstep: $(BUILD)/asan/server/cli/main.o $(SANITIZED_ARCHIVE)
$(FAULTY)/lockstep-prepare: $(BUILD)/asan/runtime/programs/prepare/main.o $(SANITIZED_ARCHIVE)
$(FAULTY)/lockstep-worker-cpu: $(BUILD)/asan/tests/faults/faulty_worker.o $(SANITIZED_ARCHIVE)
$(SANITIZED)/lockstep $(FAULTY)/lockstep-prepare $(FAULTY)/lockstep-worker-cpu:
	@mkdir -p $(@D)
	$(call say,LINK,$@) $(LINK) $(SANITIZE)

$(SANITIZED_LINKS): $(SANITIZED)/%: | $(BUILD)/%
	@mkdir -p $(@D)
	@ln -sf ../$* $@

$(FAULTY)/lockstep: $(SANITIZED)/lockstep
	@mkdir -p $(@D)
	@ln -f $< $@

$(BUILD)/failing-calls.so: tests/faults/failing_calls.c | build-packages
	@mkdir -p $(@D)
	$(call say,CC,$<) $(CC) $(C_OPTIONS) $(CFLAGS) -shared -fPIC -o $@ $<

.PHONY: sanitized-programs
sanitized-programs: all $(SANITIZED)/lockstep $(SANITIZED_LINKS) $(BUILD)/failing-calls.so
test-programs parity-programs test-mpi test-cluster chaos: sanitized-programs
test-programs: $(addprefix $(FAULTY)/,lockstep lockstep-prepare lockstep-worker-cpu)
