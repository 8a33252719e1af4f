TEST_PACKAGES += python3-jsonschema openssl

test-programs: $(CACHE)/promtool

# Unpacked rather than installed, since its package would start a Prometheus server.
$(CACHE)/promtool: | test-packages
	@echo "Taking promtool from its Debian package, into $(@D)"
	@rm -rf $@.new && mkdir -p $@.new
	@cd $@.new && { apt-get -qq download promtool 2>/dev/null || apt-get -qq download prometheus; } && dpkg-deb -x *.deb .
	@mv $@.new/usr/bin/promtool $@ && rm -rf $@.new

test-e2e: export PROMTOOL := $(CACHE)/promtool
