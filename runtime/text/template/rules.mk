# Each named/NAME.jinja is a template that a spec may ask for by that name.
NAMED_TEMPLATES := $(sort $(wildcard runtime/text/template/named/*.jinja))
GENERATED_SOURCES += $(BUILD)/generated/named_templates.c

$(BUILD)/generated/named_templates.c: $(NAMED_TEMPLATES) $(EMBED)
	@mkdir -p $(@D)
	$(call say,EMBED,templates) $(EMBED) NAMED_TEMPLATES $(foreach file,$(NAMED_TEMPLATES),$(basename $(notdir $(file)))=$(file)) >$@
