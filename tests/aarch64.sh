#!/usr/bin/env bash
# Cross-compiles the core and the command for aarch64, without CUDA, and runs the C++ tests under qemu. Run
# scripts/setup first. CI leaves it out, as it is a whole second build.
set -euo pipefail
cd "$(dirname "$0")/.."
build=$PWD/build/aarch64

scripts/install-packages g++-aarch64-linux-gnu qemu-user
# The libraries are unpacked into the build's folder, so that the machine needs no second architecture.
if [[ ! -d $build/root ]]; then
  mkdir -p "$build/apt/partial"
  apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::State::Lists="$build/apt"
    -o Dir::State::Status=/dev/null -o Dir::Cache="$build/apt")
  "${apt[@]}" update
  (cd "$build/apt" && "${apt[@]}" download libfmt-dev libfmt9 libgmock-dev libgtest-dev libminizip-dev \
    librapidcheck-dev zlib1g-dev)
  for package in "$build"/apt/*.deb; do dpkg-deb --extract "$package" "$build/root"; done
fi

cmake -S . -B "$build" -G Ninja --log-level=ERROR --toolchain cmake/aarch64.cmake \
  -DCMAKE_PREFIX_PATH="$build/root/usr" -DFUSIBLE_TESTS=ON -DFUSIBLE_CUDA_ROOT="$build/root"
cmake --build "$build" --target fusible_command fusible_tests
# Left out: the tests that need NVRTC, and a thread in a forked child, on which qemu 7 itself aborts.
GTEST_FILTER='-*CompileTest*:Threads.WorkAgainInAForkedChild' ctest --test-dir "$build" --output-on-failure
qemu-aarch64 -L /usr/aarch64-linux-gnu "$build/stage/bin/fusible" verify tests/python/interface/engines/version-1.engine
