#!/usr/bin/env bash
# Runs the tests of Ray in a network namespace that has only loopback. Run scripts/test first. It needs iproute2, and
# root or unprivileged user namespaces.
set -euo pipefail
cd "$(dirname "$0")/.."

unshare --net --map-root-user sh -c 'ip link set lo up && exec "$@"' - \
  .venv/bin/python -m pytest --disable-warnings tests/python/interface/test_ray.py "$@"
