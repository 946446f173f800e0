#!/bin/sh
# Usage: tools/test_long.sh BUILD VENV [STAGE]
# The stages of `make test-long`, one to a core. All of them run, and each prints its output when it
# ends; the last line names those that failed.
set -u

build=$1 venv=$2
make="${MAKE:-make} SHARED_BUILD=$build"
logs=$build/test-long

# sanitized NAME FLAGS [VARIABLE=VALUE...]: both suites on a build with a sanitizer.
# Reports go to files, since nobody looks at how a server or a finished Criterion test exits.
sanitized() {
    folder=$build/$1 flags=$2
    shift 2
    rm -rf "$folder/reports"
    mkdir -p "$folder/reports"
    options="log_path='$(realpath "$folder")/reports/report':abort_on_error=1"
    ASAN_OPTIONS=$options TSAN_OPTIONS=$options UBSAN_OPTIONS=$options:print_stacktrace=1 \
        $make check BUILD="$folder" CFLAGS="-O1 -g -fno-omit-frame-pointer $flags" "$@"
    status=$?
    reports=$(find "$folder/reports" -type f -exec cat {} +)
    [ -z "$reports" ] || { echo "$reports" >&2 && status=1; }
    return $status
}

stage_address_and_undefined() {
    # The real model's long prompt is too slow under these checks.
    sanitized asan '-fsanitize=address,undefined -fno-sanitize-recover=all' \
        PYTEST_ARGS="-k 'not (test_real_model and long_prompt)'"
}

# Watching the kernels takes nearly all the time, and most of the server's tests run them on one
# thread. So the second half leaves them unwatched.
stage_threads() {
    sanitized tsan -fsanitize=thread PYTEST_ARGS='tests/server -k real_model' \
        CRITERION_ARGS="--filter '@(engine|threads|tiers|tiers_folder)/*'" &&
        sanitized tsan -fsanitize=thread SIMD_CFLAGS='-O2 -fno-sanitize=thread' \
            PYTEST_ARGS="tests/server -k 'not real_model'" CRITERION_ARGS="--filter 'http_server/*'"
}

stage_clang() {
    $make check BUILD="$build/clang" CC=clang PYTEST_ARGS=tests/runtime
}

stage_without_curl() {
    $make check BUILD="$build/no-curl" CURL=0 CFLAGS=-O1 \
        PYTEST_ARGS='tests/loader/hub tests/tools --ignore tests/tools/cli/test_cli_pull.py'
}

long_tests() { PAWL_BUILD=$build "$venv/bin/pytest" -q -m long "$@"; }
stage_cuda() { long_tests tests/kernels/cuda; }
stage_browser() { long_tests tests/server/web; }
stage_long() { long_tests --ignore tests/kernels/cuda --ignore tests/server/web; }

if [ $# = 3 ]; then
    started=$(date +%s)
    "stage_$3" >"$logs/$3.log" 2>&1 || echo "$3" >>"$logs/failed"
    printf '== %s, %s s\n%s\n' "$3" $(($(date +%s) - started)) "$(cat "$logs/$3.log")"
    exit
fi

# What the stages share is built first. The longest of them start first.
$make test-programs && rm -rf "$logs" && mkdir "$logs" || exit 1
echo "${STAGES:-address_and_undefined threads long cuda clang without_curl browser}" |
    xargs -n 1 -P "$(nproc)" "$0" "$build" "$venv" || exit 1
[ ! -e "$logs/failed" ] || { echo "Failed: $(xargs <"$logs/failed")" >&2 && exit 1; }
