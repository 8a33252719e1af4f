.PHONY: test-install
test-install: test-packages ## Install from a fresh clone and from its package, delete the clone, and run a job
	@.ci/install-packages git dpkg-dev
	$(PYTHON) -m pytest --quiet --timeout=1800 tests/install
