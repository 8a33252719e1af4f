# LLaMA-Factory, as a folder that PYTHONPATH lays over the parity environment. The two share one PyTorch.
LLAMAFACTORY = $(PARITY_TOOLS)-llamafactory

.PHONY: llamafactory-tools
llamafactory-tools: parity-tools
	@tests/parity/install-overlay $(PARITY_TOOLS)/bin/python $(LLAMAFACTORY) tests/parity/llamafactory/requirements.txt

parity-full: llamafactory-tools
