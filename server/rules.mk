PROGRAMS += $(BUILD)/lockstep
BUILD_PACKAGES += libjs-chart.js

$(BUILD)/lockstep: $(BUILD)/obj/server/cli/main.o $(ARCHIVE)
	$(call say,LINK,$@) $(LINK)

# The dashboard: web/NAME is served as /NAME. An entry of the form NAME=FILE serves a file from elsewhere.
WEB_ASSETS ?= $(call tree,web,%.html %.css %.js %.svg) vendor/chart.js=/usr/share/javascript/chart.js/chart.min.js
WEB_ENTRIES = $(foreach entry,$(WEB_ASSETS),$(if $(findstring =,$(entry)),,$(entry:web/%=%)=)$(entry))
GENERATED_SOURCES += $(BUILD)/generated/web_files.c $(BUILD)/generated/api_files.c

# Replaced only when it differs, which also catches files that were removed, and a new Chart.js. The draft has a name
# of its own, since even a make with nothing to build comes here, and several may run at once.
$(BUILD)/generated/web_files.c: FORCE | build-packages
	@mkdir -p $(@D)
	@draft=$@.$$$$; trap 'rm -f $$draft' EXIT; \
		$(EMBED) WEB_FILES $(WEB_ENTRIES) >$$draft && { cmp -s $$draft $@ || mv $$draft $@; }

$(BUILD)/generated/api_files.c: server/api/openapi.json $(EMBED)
	@mkdir -p $(@D)
	@$(EMBED) API_FILES openapi.json=$< >$@

.PHONY: FORCE
