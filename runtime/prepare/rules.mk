PROGRAMS += $(BUILD)/lockstep-prepare

$(BUILD)/lockstep-prepare: $(BUILD)/obj/runtime/prepare/main.o $(ARCHIVE)
	$(call say,LINK,$@) $(LINK)
