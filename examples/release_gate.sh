#!/bin/sh
# The release gate, for any CI system: sh release_gate.sh MODEL ALIAS [OPTIONS OF AUDIT]
# It leaves the report, summary.md and junit.xml in privacy/, and moves the alias only on a pass.
model=$1 alias=$2
shift 2

rm -f privacy/summary.md privacy/junit.xml
privaudit audit "$model" --out privacy --summary privacy/summary.md --junit privacy/junit.xml "$@"
status=$?
if [ -n "${GITHUB_STEP_SUMMARY:-}" ] && [ -f privacy/summary.md ]; then
  cat privacy/summary.md >>"$GITHUB_STEP_SUMMARY"
fi
[ "$status" -eq 0 ] || exit "$status"
privaudit promote "$model" --alias "$alias"
