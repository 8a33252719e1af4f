PROGRAMS += $(BUILD)/lockstep-prepare

$(BUILD)/lockstep-prepare: $(BUILD)/obj/runtime/programs/prepare/main.o $(ARCHIVE)
	$(call say,LINK,$@) $(LINK)
