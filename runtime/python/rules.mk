# The agent finds these in the folder python/ beside it.
PYTHON_MODULES := $(wildcard runtime/python/*.py)
TYPED_PYTHON += $(PYTHON_MODULES)
INSTALLED_FILES += $(foreach module,$(PYTHON_MODULES),libexec/lockstep/python/$(notdir $(module))=$(module))

all: $(PYTHON_MODULES:runtime/%=$(BUILD)/%)

$(BUILD)/python/%.py: runtime/python/%.py
	@install -D -m 644 $< $@
