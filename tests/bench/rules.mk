# Folders add their targets to BENCHMARKS. They run one after another, so that none disturbs another's timings.
BENCHMARKS += bench-training bench-products bench-tokenizer bench-server

.PHONY: bench
bench: ## Run every benchmark beside its peer; needs a quiet machine
	@failed=; for part in $(sort $(BENCHMARKS)); do echo "== make $$part"; $(MAKE) $$part || failed="$$failed $$part"; done; \
		[ -z "$$failed" ] || { echo "Failed, or missed a target:$$failed"; exit 1; }
