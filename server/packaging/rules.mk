PREFIX ?= /usr/local

# Each entry is PLACE=FILE, with PLACE below PREFIX. Other folders may add their own.
INSTALLED_FILES += share/man/man1/lockstep.1=$(BUILD)/packaging/lockstep.1 \
	lib/systemd/system/lockstep.service=$(BUILD)/packaging/lockstep.service \
	$(foreach page,$(wildcard README.md docs/*.*),share/doc/lockstep/$(page)=$(page))
HELPER_PROGRAMS = $(filter-out $(BUILD)/lockstep,$(PROGRAMS))

$(BUILD)/packaging/%: server/packaging/% FORCE
	@mkdir -p $(@D)
	@sed -e 's|@PREFIX@|$(PREFIX)|g' -e 's|@VERSION@|$(VERSION)|g' $< >$@

.PHONY: install uninstall deb
install: all $(BUILD)/packaging/lockstep.1 $(BUILD)/packaging/lockstep.service ## Install below DESTDIR and PREFIX
	install -D -t "$(DESTDIR)$(PREFIX)/bin" $(BUILD)/lockstep
	install -D -t "$(DESTDIR)$(PREFIX)/libexec/lockstep" $(HELPER_PROGRAMS)
	@for entry in $(INSTALLED_FILES); do install -D -m 644 "$${entry#*=}" "$(DESTDIR)$(PREFIX)/$${entry%%=*}" || exit; done

uninstall: ## Remove what `make install` installed
	cd "$(DESTDIR)$(PREFIX)" && rm -rf bin/lockstep libexec/lockstep share/doc/lockstep
	@cd "$(DESTDIR)$(PREFIX)" && for entry in $(INSTALLED_FILES); do rm -f "$${entry%%=*}"; done

deb: all ## Build a Debian package in build/
	@.ci/install-packages dpkg-dev
	@rm -rf $(BUILD)/deb
	@$(MAKE) install DESTDIR=$(BUILD)/deb/debian/lockstep PREFIX=/usr
	server/packaging/make-deb $(BUILD)/deb $(VERSION)
