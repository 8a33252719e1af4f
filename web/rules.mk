# The dashboard needs no build: server/rules.mk compiles these files in as they are.
LINT_PACKAGES += eslint node-typescript node-chart.js

.PHONY: lint-web
lint: lint-web

# Debian's ESLint finds its own modules only through NODE_PATH.
lint-web: lint-tools
	NODE_PATH=/usr/share/nodejs eslint --format unix --max-warnings 0 web
	tsc --project web
