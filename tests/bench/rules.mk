# Folders add their targets to BENCHMARKS. They run one after another, so that none disturbs another's timings.
BENCHMARKS += bench-training bench-products bench-tokenizer bench-server

.PHONY: bench
bench: ## Run every benchmark beside its peer; needs a quiet machine
	@failed=; for part in $(sort $(BENCHMARKS)); do echo "== make $$part"; $(MAKE) $$part || failed="$$failed $$part"; done; \
		[ -z "$$failed" ] || { echo "Failed, or missed a target:$$failed"; exit 1; }

# With BESIDE=commit, bench-training and bench-server take that commit's Lockstep as their peer.
BESIDE_BUILD = $(if $(BESIDE),$(BUILD)/beside/$(shell git rev-parse --short $(BESIDE))/build)
BESIDE_OPTION = $(if $(BESIDE),--beside $(BESIDE_BUILD))

.PHONY: beside
beside:
ifdef BESIDE
	@mkdir -p $(dir $(BESIDE_BUILD))
	git archive $(BESIDE) | tar -x -C $(dir $(BESIDE_BUILD))
	$(MAKE) -C $(dir $(BESIDE_BUILD)) BUILD=build NVCC= all
endif
