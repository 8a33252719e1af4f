# Folders add their targets to BENCHMARKS. They run one after another, so that none disturbs another's timings.
BENCHMARKS += bench-training bench-products bench-tokenizer bench-server

.PHONY: bench
bench: ## Run every benchmark beside its peer; needs a quiet machine
	@for part in $(sort $(BENCHMARKS)); do echo "== make $$part"; $(MAKE) $$part || exit; done
