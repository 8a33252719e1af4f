#!/bin/sh
# Usage: python.sh PYTHON BUNDLE ARGUMENTS...
# Runs PYTHON, with the bundle's wheels if it lacks Trainer or pytest. Nothing is installed outside the bundle.
set -eu
python=$1 bundle=$2
shift 2
has_all='import importlib.util as u; exit(not all(map(u.find_spec, ["transformers", "accelerate", "pytest_timeout"])))'
if ! "$python" -c "$has_all"; then
    if [ ! -d "$bundle/site" ]; then
        for wheel in "$bundle"/wheels/*.whl; do "$python" -m zipfile --extract "$wheel" "$bundle/site.partial"; done
        mv "$bundle/site.partial" "$bundle/site"
    fi
    export PYTHONPATH="$bundle/site${PYTHONPATH:+:$PYTHONPATH}"
fi
exec "$python" "$@"
