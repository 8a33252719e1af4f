# `make help` lists the targets. Each folder's rules.mk adds its own programs and checks.
.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDARY:
MAKEFLAGS += --no-builtin-rules --no-print-directory $(if $(filter 0,$(MAKELEVEL)),-j$(shell nproc))

VERSION := 0.1.0
BUILD := build
CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla -Wformat=2 $(WERROR)
SANITIZE := -O1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer

# Debian's own Python is the one that sees Debian's Python packages.
PYTHON ?= /usr/bin/python3
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/lockstep

# Such as jammy or noble, on Ubuntu and what derives from it. Empty elsewhere.
UBUNTU_RELEASE := $(shell sed -n 's/^UBUNTU_CODENAME=//p' /etc/os-release 2>/dev/null)

# Debian packages, by what needs them. Layout and findings differ between versions of LLVM, so the lint keeps to one.
BUILD_PACKAGES := gcc libc6-dev pkg-config libmicrohttpd-dev libcjson-dev libsqlite3-dev libopenblas-pthread-dev \
	libcurl4-openssl-dev libssl-dev libpcre2-dev libutf8proc-dev libxxhash-dev zlib1g-dev libarchive-dev libicu-dev \
	libyaml-dev ca-certificates
TEST_PACKAGES := libcmocka-dev python3-pytest python3-pytest-timeout python3-pytest-xdist curl zstd
LINT_PACKAGES := clang-format-14 clang-tidy-14 python3-venv

# Expanded on first use, which is after the packages are installed.
LIBRARIES := libmicrohttpd libcjson sqlite3 libcurl libcrypto libpcre2-8 libutf8proc libxxhash zlib libarchive icu-i18n \
	yaml-0.1
once = $(eval $1 := $2)$($1)
LIBRARY_CFLAGS = $(call once,LIBRARY_CFLAGS,$(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(LIBRARIES))))
LIBRARY_LIBS = $(call once,LIBRARY_LIBS,$(shell pkg-config --libs $(LIBRARIES)))

# No implicit fused multiply-adds, so that results do not depend on the compiler's choices.
C_OPTIONS = -std=c11 -D_GNU_SOURCE -DPCRE2_CODE_UNIT_WIDTH=8 -DLOCKSTEP_VERSION='"$(VERSION)"' -I. -pthread \
	-ffp-contract=off -fno-math-errno $(LIBRARY_CFLAGS) $(WARNINGS)
COMPILE = $(CC) $(C_OPTIONS) $(CPPFLAGS) $(CFLAGS) $(FILE_CFLAGS) -MMD -MP -c $< -o $@
LINK = $(CC) $(CFLAGS) $(LDFLAGS) -pthread -o $@ -Wl,--as-needed -Wl,--start-group $(filter %.o %.a,$^) \
	-Wl,--end-group $(LIBRARY_LIBS) $(PROGRAM_LIBS) -lm
EMBED := runtime/common/base/embed
say = $(if $(V),,@echo "  $1 $2";)
tree = $(foreach entry,$(wildcard $(addsuffix /*,$1)),$(filter $2,$(entry)) $(call tree,$(entry),$2))

# Everything but programs' entry points goes into one archive; a program links only what it calls.
# Folders that need optional libraries add themselves to OPTIONAL_SOURCES and have rules of their own.
SOURCES = $(filter-out %main.c $(OPTIONAL_SOURCES),$(call tree,server jobs runtime,%.c)) $(GENERATED_SOURCES)
ARCHIVE := $(BUILD)/obj/liblockstep.a
SANITIZED_ARCHIVE := $(BUILD)/asan/liblockstep.a

# The back ends come first, since the collectives and the workers ask what was found for them.
DEVICE_RULES := $(sort $(call tree,runtime/device,%/rules.mk))
include $(DEVICE_RULES)
include $(filter-out $(DEVICE_RULES),$(sort $(call tree,server jobs runtime migrations web,%/rules.mk)))
include $(sort $(call tree,tests,%/rules.mk))

.PHONY: all help clean build-packages
all: $(PROGRAMS) ## Build the server and its workers

build-packages:
	@.ci/install-packages $(BUILD_PACKAGES)

$(BUILD)/obj/%.o: %.c | build-packages
	@mkdir -p $(@D)
	$(call say,CC,$<) $(COMPILE)

$(BUILD)/asan/%.o: %.c | build-packages
	@mkdir -p $(@D)
	$(call say,CC,$< [sanitized]) $(COMPILE) $(SANITIZE)

$(ARCHIVE): $(SOURCES:%.c=$(BUILD)/obj/%.o)
$(SANITIZED_ARCHIVE): $(SOURCES:%.c=$(BUILD)/asan/%.o)
$(ARCHIVE) $(SANITIZED_ARCHIVE):
	$(call say,AR,$@) rm -f $@ && $(AR) qcs $@ $^

clean: ## Remove what was built
	rm -rf $(BUILD)

help:
	@grep -hE '^[a-z-]+:.*## ' $(filter-out %.d,$(MAKEFILE_LIST)) | sed 's/:.*## /\t/' | sort | expand -t 16

-include $(call tree,$(BUILD),%.d)
