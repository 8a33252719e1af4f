# Folders add what their end-to-end tests need as prerequisites of `test-programs`.
PYTEST_FOLDERS += tests/e2e tests/chaos
# One more than there are cores, since many tests spend their time waiting.
PYTEST_OPTIONS ?= --quiet --numprocesses=$(shell expr $$(nproc) + 1) --maxprocesses=4

.PHONY: test test-packages test-programs test-e2e test-slow
test: test-programs test-unit ## Run the unit and end-to-end tests
	@$(MAKE) test-e2e

test-packages: build-packages
	@.ci/install-packages $(TEST_PACKAGES)

test-programs: all test-packages

test-e2e: test-programs
	$(PYTHON) -m pytest $(PYTEST_OPTIONS) -m "not slow" $(PYTEST_FOLDERS)

test-slow: test-programs ## Run the end-to-end tests that are exhaustive, or wait out a long time limit
	$(PYTHON) -m pytest $(PYTEST_OPTIONS) -m slow $(PYTEST_FOLDERS)
