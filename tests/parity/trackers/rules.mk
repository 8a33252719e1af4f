# Weights & Biases and MLflow, in an environment of their own: they need nothing of the parity one.
.PHONY: tracker-tools
tracker-tools: parity-tools
	@.ci/python-environment $(PYTHON) $(PARITY_TOOLS)-trackers tests/parity/trackers/requirements.txt

parity-full: tracker-tools
