# A Lockstep whose CPU worker runs under the sanitizers and fails on request.
FAULTY := $(BUILD)/faulty

$(FAULTY)/lockstep-worker-cpu: $(BUILD)/asan/tests/faults/faulty_worker.o $(SANITIZED_ARCHIVE)
	@mkdir -p $(@D)
	$(call say,LINK,$@) $(LINK) $(SANITIZE) -Wl,--wrap=write,--wrap=fsync,--wrap=rename

$(FAULTY)/lockstep $(FAULTY)/lockstep-prepare: $(FAULTY)/%: $(BUILD)/%
	@mkdir -p $(@D)
	@ln -f $< $@

test-programs: $(addprefix $(FAULTY)/,lockstep lockstep-prepare lockstep-worker-cpu)
