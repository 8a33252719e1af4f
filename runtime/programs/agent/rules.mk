PROGRAMS += $(BUILD)/lockstep-agent

$(BUILD)/lockstep-agent: $(BUILD)/obj/runtime/programs/agent/main.o $(ARCHIVE)
	$(call say,LINK,$@) $(LINK)
