CLUSTER_PACKAGES := slurmctld slurmd slurm-client munge iproute2
CLUSTER_OPTIONS ?= --quiet
# The tests get a network, mounts and process ids of their own, so they reach nothing else and leave nothing behind.
ISOLATED := unshare --net --mount --uts --pid --mount-proc --kill-child

.PHONY: test-cluster cluster-tests
test-cluster: ## Install Slurm and Open MPI and test jobs across hosts, in namespaces (needs root)
	@if $(ISOLATED) true; then $(MAKE) cluster-tests; \
	else echo "SKIPPED test-cluster: cannot create namespaces here; it needs root."; fi

# SYSTEMD_OFFLINE keeps the packages from starting their services. A new make then finds Open MPI.
cluster-tests: mpi-packages
	@SYSTEMD_OFFLINE=1 .ci/install-packages $(CLUSTER_PACKAGES)
	@$(MAKE) all
	PATH="$$PATH:/usr/sbin" $(ISOLATED) sh -c '"$$@"; exit $$?' - $(PYTHON) -m pytest $(CLUSTER_OPTIONS) tests/cluster
