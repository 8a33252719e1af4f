# Each NNN_name.sql becomes one string of MIGRATIONS (jobs/store/store.h), in the order of their numbers.
GENERATED_SOURCES += $(BUILD)/generated/migrations.c

$(BUILD)/generated/migrations.c: $(sort $(wildcard migrations/*.sql)) migrations/rules.mk
	@mkdir -p $(@D)
	$(call say,EMBED,migrations) { \
		echo '#include "jobs/store/store.h"'; \
		echo 'const char *const MIGRATIONS[] = {'; \
		for file in $(filter %.sql,$^); do sed 's/[\\"?]/\\&/g; s/.*/"&\\n"/' $$file; echo ,; done; \
		echo '};'; \
		echo 'const int MIGRATION_COUNT = COUNT_OF(MIGRATIONS);'; \
	} >$@
