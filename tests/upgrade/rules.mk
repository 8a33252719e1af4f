PYTEST_FOLDERS += tests/upgrade

# In namespaces of its own, where the release sees a made-up host name and an empty /srv to work in.
.PHONY: upgrade-folder
upgrade-folder: test-packages ## Have RELEASE=COMMIT write a data folder, which make test then opens
	$(if $(RELEASE),,$(error Name a commit, as in: make $@ RELEASE=eefc637))
	CACHE=$(CACHE) PYTHONPATH=tests unshare --map-root-user --mount --uts sh -c \
		'hostname example && mount -t tmpfs tmpfs /srv && $(PYTHON) -m upgrade.write_folder $(RELEASE)'
