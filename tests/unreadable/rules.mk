# A Lockstep whose preparation fails, on request, to look at one of the user's files.
UNREADABLE := $(BUILD)/unreadable

$(UNREADABLE)/lockstep-prepare: $(BUILD)/obj/tests/unreadable/calls.o $(BUILD)/obj/runtime/prepare/main.o $(ARCHIVE)
	@mkdir -p $(@D)
	$(call say,LINK,$@) $(LINK) -Wl,--wrap=open,--wrap=stat,--wrap=realpath

$(UNREADABLE)/lockstep $(UNREADABLE)/lockstep-worker-cpu: $(UNREADABLE)/%: $(BUILD)/%
	@mkdir -p $(@D)
	@ln -f $< $@

test-programs: $(addprefix $(UNREADABLE)/,lockstep lockstep-prepare lockstep-worker-cpu)
