#!/usr/bin/env bash
# Usage: stages.sh "STAGES" PYTEST...
# Runs tests/gpu_check/test_STAGE.py for each stage in a process of its own, whatever became of those before.
set -u
stages=$1 limit_seconds=450 summary=() passed=0 failed=0
shift
export PYTHONUNBUFFERED=1 HF_HUB_OFFLINE=1
trap 'exit 130' INT
for stage in $stages; do
    began=$SECONDS
    timeout --verbose --foreground --signal=INT --kill-after=20 $limit_seconds \
        "$@" --verbose --capture=no --tb=short --no-summary "tests/gpu_check/test_$stage.py"
    case $? in
    0) verdict=passed passed=1 ;;
    5) verdict="nothing selected" ;; # pytest's status when -k leaves no test
    *) verdict=FAILED failed=1 ;;
    esac
    summary+=("$stage: $verdict in $((SECONDS - began)) s")
done
printf '%s\n' "${summary[@]}"
((passed && !failed))
