#!/bin/sh
# Usage: tools/test_long.sh BUILD VENV [STAGE]
# The stages of `make test-long`, one to a core. All of them run, and each prints its output when it
# ends; the last line names those that failed.
set -u

build=$1 venv=$2
make="${MAKE:-make} SHARED_BUILD=$build"
logs=$build/test-long

# Under a sanitizer, these inner loops take most of the time of any test that runs a model.
# So such a stage has two halves. The first watches them, in the tests that give them each shape and
# layout. The second borrows them from the usual build, and watches all else in the other tests.
reference_loops='kernels/reference/attention.c kernels/reference/dense.c kernels/reference/recurrent.c'
inner_loops='kernels/cpu/simd/attention.c kernels/cpu/simd/delta_net.c kernels/cpu/simd/kv_%.c'
inner_loops="$inner_loops kernels/cpu/simd/panel_%.c kernels/cpu/simd/matmul.c kernels/cpu/pack.c"
inner_loops="$inner_loops kernels/cpu/simd/mamba.c $reference_loops"

# sanitized NAME FLAGS BORROWED [VARIABLE=VALUE...]: both suites on a build with a sanitizer.
# Kernels that this processor cannot run are borrowed too.
# Reports go to files, since nobody looks at how a server or a finished Criterion test exits.
sanitized() {
    folder=$build/$1 flags=$2 borrowed=$3
    shift 3
    grep -qw avx512_vnni /proc/cpuinfo || borrowed="$borrowed .avx512"
    rm -rf "$folder/reports"
    mkdir -p "$folder/reports"
    options="log_path='$(realpath "$folder")/reports/report':abort_on_error=1"
    leaks="suppressions='$PWD/tests/known_leaks.txt':print_suppressions=0"
    races="suppressions='$PWD/tests/known_races.txt'"
    LSAN_OPTIONS=$leaks TSAN_OPTIONS=$options:$races \
        ASAN_OPTIONS=$options UBSAN_OPTIONS=$options:print_stacktrace=1 \
        $make check BUILD="$folder" CFLAGS="-O1 -g1 -fno-omit-frame-pointer $flags" \
        BORROW="$(echo $borrowed)" "$@"
    status=$?
    reports=$(find "$folder/reports" -type f -exec cat {} +)
    [ -z "$reports" ] || { echo "$reports" >&2 && status=1; }
    return $status
}

# The simulator's own tests are left out: they run no program of this build.
stage_address_and_undefined() {
    checks='-fsanitize=address,undefined -fno-sanitize-recover=all'
    suites='(attention|dense|draft_ops|engine|experts|recurrent)'
    sanitized asan "$checks" '' CRITERION_ARGS="--filter '@$suites/*'" \
        PYTEST_ARGS=tests/tools/cli/test_cli_doctor.py
    first=$?
    sanitized asan "$checks" "$inner_loops" CRITERION_ARGS="--filter '!$suites/*'" \
        PYTEST_ARGS='--ignore tests/tools/cli/test_cli_doctor.py --ignore tests/tools/gpusim' &&
        return $first
}

# Only the tests of what starts threads: the kernels' team, the engine, the tiers, the server and
# the ranks. `doctor` runs every op on the team, and beside it on the reference, which has no
# threads. Most of the others run the kernels on one thread, so the second half borrows them all.
stage_threads() {
    early='engine|threads' late='http_server|tiers|tiers_folder'
    unused=$(grep -rLE --include='test_*.c' "\(($early|$late)," tests)
    sanitized tsan -fsanitize=thread "$unused $reference_loops" \
        CRITERION_ARGS="--filter '@($early)/*'" \
        PYTEST_ARGS='tests/tools/cli/test_cli_doctor.py -k checks'
    first=$?
    ranks=tests/runtime/ranks exact=tests/runtime/ranks/test_ranks_exact.py
    ranks="$ranks/test_ranks_api.py $ranks/test_ranks_end.py"
    ranks="$ranks '$exact::test_batches_mtp_drafts_and_snapshots_change_no_bit[cpu-2x2]'"
    ranks="$ranks '$exact::test_preemption_the_host_s_tier_and_the_disk_change_no_bit[cpu-1x2]'"
    sanitized tsan -fsanitize=thread "$unused $inner_loops kernels/cpu/simd/%" \
        CRITERION_ARGS="--filter '@($late)/*'" \
        PYTEST_ARGS="tests/server --ignore tests/server/api/test_api_limits.py $ranks" &&
        return $first
}

# Of the Python tests, only those that compare a model's numbers, which a compiler might change.
stage_clang() {
    $make check BUILD="$build/clang" CC=clang CFLAGS=-O3 \
        PYTEST_ARGS="tests/runtime $(printf -- '--ignore tests/runtime/%s ' chat grammar ranks)"
}

# A source that does not name the macro compiles to the same, and needs no second test.
stage_without_curl() {
    same=$(grep -rL --include='*.c' PAWL_HAVE_CURL base bench kernels loader runtime server tools)
    $make all drivers BUILD="$build/no-curl" CURL=0 BORROW="$(echo $same)" &&
        PAWL_BUILD=$build/no-curl "$venv/bin/pytest" -q tests/loader/hub \
            tests/tools/cli/test_cli_doctor.py tests/tools/test_install.py \
            tests/bench/test_bench_serve.py
}

# AVX-512 always, so that this build is known to work, and AVX2 where the processor lacks it.
stage_simde() {
    [ "$(uname -m)" = x86_64 ] || { echo 'Skipped: this is not an x86-64 machine.' && return; }
    isas=avx512
    grep -qw avx2 /proc/cpuinfo || isas='avx512 avx2'
    $make "$build/kernel-tests-simde" SIMDE_ISAS="$isas" || return
    for isa in $isas; do "$build/kernel-tests-simde" "*_on_$isa" || return; done
}

# qemu is some 50 times slower than the machine, so attention's longest test and the models' are
# left out. A Cortex-A76 has the dot product, and a Cortex-A72 does not.
stage_neon() {
    libraries=$(tools/arm_libraries.sh)/usr && folder=$build/neon &&
        $make all "$folder/kernel-tests" BUILD="$folder" CC=aarch64-linux-gnu-gcc NVCC= CURL=0 \
            CFLAGS="-Og -isystem $libraries/include" SIMD_CFLAGS=-O2 \
            LDFLAGS="-L$libraries/lib/aarch64-linux-gnu" || return
    export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu QEMU_CPU=cortex-a76
    qemu-aarch64 "$folder/kernel-tests" 'threads/*' '!(attention/*waves*|models/*|!(*_on_neon))' ||
        return
    set -- "$folder/pawl" run tests/data/models/trained 'Count from 1 to 5.' --device cpu \
        --temperature 0 --max-tokens 16
    qemu-aarch64 "$@" | grep -Fx '1, 2, 3, 4, 5.' &&
        qemu-aarch64 -cpu cortex-a72 "$@" 2>&1 | grep 'processor has neither'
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
echo "${STAGES:-address_and_undefined threads long cuda clang neon without_curl browser simde}" |
    xargs -n 1 -P "$(nproc)" "$0" "$build" "$venv" || exit 1
[ ! -e "$logs/failed" ] || { echo "Failed: $(xargs <"$logs/failed")" >&2 && exit 1; }
