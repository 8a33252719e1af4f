# Transformers 4, as a folder that PYTHONPATH lays over the parity environment. The two share one PyTorch.
TRANSFORMERS4 = $(PARITY_TOOLS)-transformers4

.PHONY: transformers4-tools
transformers4-tools: parity-tools
	@tests/parity/install-overlay $(PARITY_TOOLS)/bin/python $(TRANSFORMERS4) tests/parity/transformers4/requirements.txt

parity-programs: transformers4-tools
