#!/usr/bin/env bash
# Installs fusible in each of the ways that users do, outside the checkout, and runs the example's LSTM there. Run
# scripts/test first. The git URL gives the last commit, without later changes.
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
python=$root/.venv/bin/python
outside=$(mktemp -d)
trap 'rm -rf "$outside"' EXIT
cd "$outside"
"$python" "$root/examples/lstm.py" lstm.onnx > /dev/null
unset PYTHONPATH

echo "== cmake --install, moved elsewhere, and the examples built against it"
cmake -S "$root" -B "$root/build/cpp" -G Ninja --log-level=WARNING
cmake --build "$root/build/cpp" > /dev/null
cmake --install "$root/build/cpp" --prefix installed > /dev/null
mv installed prefix
cp -r "$root/examples" .
cmake -S examples -B examples/build -G Ninja --log-level=WARNING -DCMAKE_PREFIX_PATH="$outside/prefix"
cmake --build examples/build
examples/build/example_lstm lstm.onnx
examples/build/example_lstm_c lstm.onnx
prefix/bin/fusible verify lstm.onnx --shape input=2x9x293 | tail -1

# pip builds below the checkout, where ccache knows the sources from the builds before.
pip_in() {
  "$python" -m venv "$1"
  mkdir -p "$root/build/tmp"
  TMPDIR=$root/build/tmp "$1/bin/pip" "$2" --quiet --disable-pip-version-check --config-settings=build-dir=build/wheel "${@:3}"
}

run_in() {
  "$1/bin/fusible" doctor
  "$1/bin/fusible" verify lstm.onnx --shape input=2x9x293 | tail -1
  "$1/bin/python" - <<'END'
import sys, numpy as np, fusible
assert fusible.__file__.startswith(sys.prefix), fusible.__file__
inputs = {"input": np.random.default_rng(0).standard_normal((2, 9, 293), np.float32)}
output, exact = fusible.compile("lstm.onnx").run(inputs)["output"], fusible.reference("lstm.onnx", inputs)["output"]
assert np.linalg.norm(output - exact) < 1e-3 * np.linalg.norm(exact)
END
}

echo "== A wheel"
pip_in builder wheel --no-deps --wheel-dir dist "$root"
pip_in wheel install dist/*.whl
run_in wheel

echo "== pip install from a git URL"
pip_in git install "git+file://$root"
run_in git
echo "Packages passed."
