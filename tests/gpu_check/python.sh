#!/bin/sh
# Usage: python.sh PYTHON BUNDLE ARGUMENTS...
# Runs PYTHON, with the bundle's wheels if it has any. Nothing is installed outside the bundle.
set -eu
python=$1 bundle=$2
shift 2
if [ -d "$bundle/wheels" ]; then
    if [ ! -d "$bundle/site" ]; then
        for wheel in "$bundle"/wheels/*.whl; do "$python" -m zipfile --extract "$wheel" "$bundle/site.partial"; done
        mv "$bundle/site.partial" "$bundle/site"
    fi
    export PYTHONPATH="$bundle/site${PYTHONPATH:+:$PYTHONPATH}"
fi
missing=$("$python" -c 'from importlib.util import find_spec
print(*(name for name in ("transformers", "accelerate", "peft", "pytest_timeout") if not find_spec(name)))')
[ -z "$missing" ] ||
    echo "$python lacks: $missing. If this stage needs them, make the bundle with GPU_BUNDLE_WHEELS=1." >&2
exec "$python" "$@"
