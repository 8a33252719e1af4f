# The agent finds these in the folder python/ beside it.
PYTHON_MODULES := $(wildcard runtime/programs/python/*.py)
TYPED_PYTHON += $(PYTHON_MODULES)
INSTALLED_FILES += $(foreach module,$(PYTHON_MODULES),libexec/lockstep/python/$(notdir $(module))=$(module))

all: $(PYTHON_MODULES:runtime/programs/%=$(BUILD)/%)

$(BUILD)/python/%.py: runtime/programs/python/%.py
	@install -D -m 644 $< $@
