# Ubuntu's `chromium-driver` only installs a snap, which a container cannot run. Elsewhere these tests never skip.
ifeq ($(UBUNTU_RELEASE),)

TEST_PACKAGES += chromium chromium-driver python3-selenium
PYTEST_FOLDERS += tests/browser

else

.PHONY: browser-skipped
test-e2e: browser-skipped
browser-skipped: test-programs
	@echo "Skipping the dashboard's tests: they need Chromium, which Ubuntu has only as a snap. They run on Debian."

endif
