#!/bin/bash
# Fuzzes each target with libFuzzer: run.sh [SECONDS] [TARGET...]. It needs a C++ compiler.
set -euo pipefail
cd "$(dirname "$0")"

seconds=${1:-60}
targets=("${@:2}")
[ ${#targets[@]} -gt 0 ] || targets=(frames tokens requirements job_files)
host=$(rustc --print host-tuple)
coverage=(level=4 inline-8bit-counters pc-table trace-compares)

# With a named target, the flags are kept from build scripts, which have no fuzzer to report to.
RUSTFLAGS="-Cpasses=sancov-module ${coverage[*]/#/-Cllvm-args=-sanitizer-coverage-}" \
    cargo build --profile fuzz --features targets,libfuzzer-sys/link_libfuzzer --locked \
    --target "$host" --target-dir ../../target/fuzz
for target in "${targets[@]}"; do
    mkdir -p "../../target/fuzz/$target"
    env --chdir="../../target/fuzz/$target" "../$host/fuzz/$target" \
        -max_total_time="$seconds" -max_len=16384 -timeout=5 -malloc_limit_mb=256 corpus
done
