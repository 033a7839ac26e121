#!/usr/bin/env bash
# build_wheel.sh TOOLS OUTPUT: builds a wheel that carries the system's libraries, into OUTPUT.
# TOOLS is the bin folder of a venv with auditwheel and patchelf.
set -euo pipefail

tools=$(cd "$1" && pwd)
plain=$(mktemp -d)
trap 'rm -rf "$plain"' EXIT

"$tools/python" -m pip wheel --quiet --no-deps --wheel-dir "$plain" "$(dirname "$0")/.."
PATH="$tools:$PATH" auditwheel repair --wheel-dir "$2" "$plain"/*.whl
