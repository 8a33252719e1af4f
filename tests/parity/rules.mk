# Live comparisons with PyTorch, Transformers and PEFT. Folders add what these need as prerequisites of
# `parity-programs`. Tests marked `full` use the Hub or large corpora.
PARITY_TOOLS := $(CACHE)/parity
PARITY_OPTIONS ?= --quiet
PARITY_TESTS ?= tests/parity

.PHONY: parity parity-full parity-programs parity-tools
parity: parity-programs parity-tools ## Compare with PyTorch, Transformers and PEFT on tiny models
	HF_HUB_OFFLINE=1 $(PARITY_TOOLS)/bin/python -m pytest $(PARITY_OPTIONS) --numprocesses=auto --maxprocesses=4 \
		--dist=loadfile -m "not full" $(PARITY_TESTS)

parity-full: parity-programs emulated-programs parity-tools ## The same, and on real Hub models and large corpora
	$(PARITY_TOOLS)/bin/python -m pytest $(PARITY_OPTIONS) $(PARITY_TESTS)

parity-programs: all

parity-tools: build-packages
	@.ci/install-packages python3-venv
	@.ci/python-environment $(PYTHON) $(PARITY_TOOLS) tests/parity/requirements.txt
