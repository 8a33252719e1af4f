# Folders add targets of their own to `lint`, and typed Python source to TYPED_PYTHON.
C_FILES = $(call tree,server jobs runtime tests,%.c %.h %.cu %.cuh %.cpp %.hpp)
UNTIDIED_SOURCES += tests/parity/llama_cpp/score.c # only parity-full installs llama.cpp's header
TIDY_FILES = $(filter-out $(UNTIDIED_SOURCES),$(filter %.c,$(C_FILES)))
LINT_TOOLS := $(CACHE)/lint
TYPED_PYTHON += $(filter-out tests/lint/test_%,$(wildcard tests/lint/*.py))
PYTEST_FOLDERS += tests/lint

.PHONY: lint lint-tools lint-format lint-tidy lint-python lint-layers format
lint: lint-format lint-tidy lint-python lint-layers ## Run the formatters' checks, linters and type checkers

lint-tools: build-packages
	@.ci/install-packages $(LINT_PACKAGES) $(TEST_PACKAGES)
	@.ci/python-environment $(PYTHON) $(LINT_TOOLS) .ci/lint-requirements.txt

lint-format: lint-tools
	$(call say,FORMAT,check) clang-format-14 --dry-run --Werror $(C_FILES)

lint-tidy: $(TIDY_FILES:%.c=$(BUILD)/tidy/%.ok)

$(BUILD)/tidy/%.ok: %.c .clang-tidy | lint-tools
	@mkdir -p $(@D)
	@$(CC) $(C_OPTIONS) $(FILE_CFLAGS) -MM -MP -MT $@ -MF $(@:.ok=.d) $<
	$(call say,TIDY,$<) clang-tidy-14 --quiet $< -- $(C_OPTIONS) $(FILE_CFLAGS) >$@.log 2>&1 || { cat $@.log; exit 1; }
	@mv $@.log $@

lint-python: lint-tools
	$(LINT_TOOLS)/bin/ruff check .
	$(LINT_TOOLS)/bin/ruff format --check .
	$(if $(TYPED_PYTHON),$(LINT_TOOLS)/bin/mypy $(TYPED_PYTHON))

lint-layers: all
	$(call say,LAYERS,check) PYTHONPATH=tests $(PYTHON) -B -m lint.structure $(BUILD)/obj

format: lint-tools ## Format the C and Python sources
	clang-format-14 -i $(C_FILES)
	$(LINT_TOOLS)/bin/ruff format .
