#!/bin/sh
# Checks and measures pawl on this machine's first two GPUs. `make gpu-bundle` puts this script
# beside an archive of the programs that it runs; docs/gpu-check.md says more.
set -u
export LC_ALL=C

usage() {
    cat <<END
Usage: gpu-check [--out FOLDER] [--quick]

Runs pawl doctor and the CUDA tests, benchmarks the synthetic models, and writes a report, in under
8 minutes. With a second GPU, it also checks and measures a model that is split over both.
CUDA_VISIBLE_DEVICES picks the GPUs. Exits with 1 if anything fails; a speed below its target is no
failure.

  --out FOLDER  where report.txt and the logs go (default: gpu-report)
  --quick       one group of tests and a tiny model: shows only that all this runs
END
}

fatal() {
    echo "gpu-check: $1" >&2
    exit "${2:-1}"
}

out=gpu-report quick=
while [ $# -gt 0 ]; do
    case $1 in
    --out) [ $# -gt 1 ] || fatal "--out needs a folder" 2 && out=$2 && shift ;;
    --out=*) out=${1#*=} ;;
    --quick) quick=1 ;;
    -h | --help) usage && exit ;;
    *) fatal "there is no flag $1; --help lists them" 2 ;;
    esac
    shift
done
case $out in /*) ;; *) out=$PWD/$out ;; esac

# The limits are in seconds. The benchmarks get what the others leave.
WHOLE_LIMIT=450 DOCTOR_LIMIT=60 TESTS_LIMIT=150 SANITIZER_LIMIT=75 SPLIT_LIMIT=45
BENCH_LIMIT=120 LEAST_BENCH_LIMIT=20
MODELS=tests/data/models
TINY=$MODELS/qwen3_5.gguf
if [ -n "$quick" ]; then
    tests='dense/rmsnorm*_on_cuda' checked=$TINY runs="$TINY:q8_0" target_run=$runs
    prompt_tokens=16 plan='--reply-tokens 1 --repeats 1 --context 64 --max-batch 8 --chunk 16'
    device_plan='--copy-bytes 1M --rows 16 --outputs 64 --inputs 64'
    split_models=$TINY window=16 reply_tokens=4
else
    tests='*/*_on_cuda' checked='--synthetic=qwen3.5-0.8b' target_run=qwen3.5-9b:q8_0
    runs="$target_run qwen3.5-0.8b:q8_0 llama3.2-1b:bf16 qwen3.5-9b:q4_k qwen3.5-35b-a3b:q4_k
        qwen3.5-27b:q8_0 qwen3.5-9b:bf16 qwen3.5-27b:q4_k"
    prompt_tokens=2048 plan='--reply-tokens 64 --repeats 3 --context 2560 --max-batch 8'
    device_plan=
    # A pipeline takes a window of this length in several parts.
    split_models="$TINY $MODELS/nemotron_h.gguf" window=1024 reply_tokens=64
fi

# ---- Running things ----

started=$(date +%s) failed='' child=''
trap '[ -z "$child" ] || kill "$child"; exit 130' HUP INT TERM

seconds_left() { echo $((started + WHOLE_LIMIT - $(date +%s))); }
say() { printf '%s\n' "$@" | tee -a "$out/report.txt"; }
fail() { failed="${failed:+$failed, }$1"; }

# within SECONDS LOG COMMAND...: the command's status, or 124 if it ran out of time. Sets `log`,
# and `limit` to the time that it got.
within() {
    limit=$(seconds_left) log=$out/$2
    [ "$limit" -lt "$1" ] || limit=$1
    shift 2
    : >"$log"
    [ "$limit" -gt 0 ] || return 124
    kill_at=$(($(seconds_left) - limit))
    timeout -k 5 "$limit" "$@" >"$log" 2>&1 &
    child=$!
    wait "$child"
    set -- $?
    child=
    [ "$1" != 137 ] || [ "$(seconds_left)" -gt "$kill_at" ] || return 124 # it had to be killed
    return "$1"
}

# cause STATUS: why the last command failed.
cause() {
    if [ "$1" = 124 ]; then
        echo "it ran out of time"
    else
        sed -n 's/^pawl: error: //p' "$log" | grep . || echo "exit status $1; see $log"
    fi
}

# The last command's output, less the error that `cause` gives.
quote_log() { grep -v '^pawl: error: ' "$log" | tee -a "$out/report.txt"; }

# figure LABEL: the number after LABEL in the last command's output, or nothing.
figure() { sed -n "s/^$1  *\([0-9][0-9.]*\).*/\1/p" "$log"; }

# ratio A B SCALE FORMAT: prints SCALE * A / B, or - if either is unknown.
ratio() {
    awk -v a="$1" -v b="$2" -v scale="$3" -v format="$4" \
        'BEGIN { if (a + 0 > 0 && b + 0 > 0) printf format, scale * a / b; else printf "-" }'
}

# ---- Is the answer right? ----

check_doctor() {
    say '' '== pawl doctor'
    within $DOCTOR_LIMIT doctor.log ./pawl doctor "$checked" --device cuda --prompt-tokens 4
    status=$?
    quote_log
    [ $status = 0 ] || { say "FAILED: $(cause $status)" && fail doctor; }
}

# Criterion reports the tests that a filter leaves out as skipped, so the chosen ones are listed.
list_tests() {
    ./unit-tests --list --color=never | awk '/^[a-z]/ { suite = $1; sub(":", "", suite) }
        /^[|`]-- / { print suite "/" $2 }' | while read -r name; do
        # shellcheck disable=SC2254 # it is a pattern
        case $name in $tests) echo "$name" ;; esac
    done
}

# Sets n_passed, and `others` to the chosen tests that the last log does not show to have passed.
count_passed() {
    sed -n 's/^\[PASS\] \([a-z0-9_]*\)::\([a-z0-9_]*\).*/\1\/\2/p' "$log" >"$out/passed"
    n_passed=$(printf '%s\n' "$chosen" | grep -cxFf "$out/passed")
    others=$(printf '%s\n' "$chosen" | grep -vxFf "$out/passed")
    rm "$out/passed"
}

check_tests() {
    chosen=$(list_tests)
    n_chosen=$(printf '%s\n' "$chosen" | grep -c .)
    say '' '== Tests'
    within $TESTS_LIMIT tests.log ./unit-tests --filter "$tests" --verbose --color=never --jobs 4
    status=$?
    count_passed
    say "$n_passed of $n_chosen passed"
    [ $status = 0 ] && [ "$n_chosen" -gt 0 ] && [ -z "$others" ] && return
    [ $status != 124 ] || say 'They ran out of time.'
    say "FAILED, skipped or not run (see $log):" "$others"
    fail tests
}

check_sanitizer() {
    say '' '== The same under compute-sanitizer'
    sanitizer=$(PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v compute-sanitizer) || {
        say 'Not run: compute-sanitizer is not installed.'
        return
    }
    within $SANITIZER_LIMIT sanitizer.log "$sanitizer" --target-processes all --error-exitcode 9 \
        --report-api-errors no ./unit-tests --filter "$tests" --verbose --color=never --jobs 4
    status=$?
    count_passed
    n_reports=$(grep -c '^========= \(Invalid\|Error\|ERROR SUMMARY: [1-9]\)' "$log")
    if [ $status = 124 ] && [ "$n_passed" -gt 0 ] && [ "$n_reports" = 0 ] &&
        ! grep -q '^\[FAIL\]' "$log"; then
        say "$n_passed of $n_chosen passed with no report before the time limit"
    elif [ $status = 0 ] && [ "$n_reports" = 0 ] && [ -z "$others" ]; then
        say "$n_passed of $n_chosen passed with no report"
    else
        say "FAILED: $n_passed of $n_chosen passed; reports: $n_reports (see $log)"
        fail compute-sanitizer
    fi
}

# ---- Is it right on two GPUs? ----

# Shards add in another order, which can move a later matmul's input by a step of F16.
SHARDS_SHARE=0.001

# on_gpus SPLIT MODEL COMMAND WORD...: SPLIT is one, tensor or pipeline. Sets `note` on a failure.
on_gpus() {
    split=$1 name=${2##*/}-$3-$1.log file=$2 command=$3
    shift 3
    [ "$split" = one ] || set -- "$@" "--$split-parallel" 2
    within $SPLIT_LIMIT "$name" ./pawl "$command" "$file" "$@" --device cuda --context 1280 \
        --max-batch 2 && return
    note=$(cause $?)
    return 1
}

# Each of these two takes SPLIT and MODEL, and sets `answer`.
score() {
    on_gpus "$@" perplexity $MODELS/README.md --window $window --windows 1 --json &&
        answer=$(sed -n 's/.*"perplexity": *\([0-9][0-9.e+]*\).*/\1/p' "$log")
}

reply() {
    on_gpus "$@" run 'Tell me a story.' --temperature 0 --max-tokens $reply_tokens --draft mtp \
        --chat-template-kwargs '{"enable_thinking": false}' &&
        answer=$(grep -v '^pawl: ' "$log")
}

# agrees SHARE: whether `answer` is `wanted`, or a number within that share of it.
agrees() {
    [ -n "$wanted" ] && [ "$answer" = "$wanted" ] && return
    awk -v a="$answer" -v b="$wanted" -v share="$1" \
        'BEGIN { exit !(a - b < share * b && b - a < share * b) }'
}

# compare_splits WHAT MODEL SPLITS: a pipeline must give one GPU's answer to WHAT, and shards one
# within SHARDS_SHARE of it. False if there is no NCCL.
compare_splits() {
    for split in one $3; do
        share=0 what=$(printf '%-16s %-6s %-9s' "${2##*/}" "$1" "$split")
        [ "$split" != tensor ] || share=$SHARDS_SHARE
        if ! "$1" "$split" "$2"; then
            case $note in *'need NCCL'*) say "Not run: $note" && return 1 ;; esac
        elif [ "$split" = one ]; then
            wanted=$answer
            continue
        elif agrees "$share"; then
            [ "$answer" = "$wanted" ] && verdict='the same' || verdict="$answer against $wanted"
            say "$what ok: $verdict"
            continue
        else
            note="\"$answer\", but one GPU gives \"$wanted\""
        fi
        say "$what FAILED: $note"
        fail "$1 ${2##*/} $split"
        [ "$split" != one ] || break
    done
}

# A perplexity is printed in full, so one logprob's last bit shows in it. Sets `can_split`.
check_splits() {
    say '' '== Two GPUs beside one'
    can_split=
    if [ "$(grep '^cuda:[0-9]' "$out/doctor.log" | grep -vc 'too old')" -lt 2 ]; then
        say 'Not run: there is no second GPU.'
        return
    fi
    for model in $split_models; do compare_splits score "$model" 'pipeline tensor' || return; done
    compare_splits reply $MODELS/trained pipeline && can_split=1
}

# ---- How fast? ----

measure_device() {
    say '' '== pawl bench gpu'
    # shellcheck disable=SC2086 # a list of flags
    within $DOCTOR_LIMIT gpu.log ./pawl bench gpu $device_plan
    status=$?
    quote_log
    bandwidth=$(figure copy) cublas=$(figure cuBLAS)
    [ $status = 0 ] || { say "FAILED: $(cause $status)" && fail 'bench gpu'; }
}

# bench NAME FLAG...: one run of the model. If there is no result, `note` says why.
bench() {
    [ -z "$note" ] || return 1
    [ "$(seconds_left)" -ge $LEAST_BENCH_LIMIT ] || { note='no time was left' && return 1; }
    name=${model##*/}-$type-$1.log
    shift
    set -- "$model" "$@"
    [ -f "$model" ] || set -- --synthetic "$@"
    [ "$type" = bf16 ] || set -- "$@" --quant "$type"
    # shellcheck disable=SC2086 # a list of flags
    within $BENCH_LIMIT "$name" ./pawl bench model --device cuda $plan "$@" && return
    status=$?
    note=$(cause $status)
    [ $status != 124 ] || [ "$limit" = $BENCH_LIMIT ] || return 1 # cut short, which shows no hang
    case $status:$note in
    '1:the model needs '*) note="does not fit: ${note%%; try *}" ;;
    *) note="FAILED: $note" && fail "bench model ${model##*/} $type" ;;
    esac
    return 1
}

row() { say "$(printf '%-13s %-5s %9s %8s %9s %6s %9s %9s %9s %9s' "$@")"; }

# profile_delta_net NAME FLAG...: sets `ms` to what a prompt spends in that op, if it was timed.
profile_delta_net() {
    ms=''
    bench "$@" --profile --prompt-tokens $prompt_tokens --reply-tokens 0 --chunk $prompt_tokens &&
        ms=$(awk '$1 == "delta_net" { print $4 }' "$log")
}

measure_model() {
    model=${1%:*} type=${1##*:} note=''
    one='' bytes='' eight='' prefill='' flops='' fast='' fast_flops=''
    bench one --prompt-tokens $prompt_tokens &&
        one=$(figure decode) bytes=$(figure 'weights read') &&
        prefill=$(figure prefill) flops=$(figure matmuls)
    bench eight --prompt-tokens 0 --streams 8 && eight=$(figure decode)
    [ -n "$cublas" ] && bench fast --prompt-tokens $prompt_tokens --reply-tokens 0 --fast-prefill \
        --chunk $prompt_tokens &&
        fast=$(figure prefill) fast_flops=$(figure matmuls)
    if [ "$1" = "$target_run" ] && [ -n "$cublas" ]; then
        profile_delta_net by-tokens
        by_tokens=$ms
        profile_delta_net by-chunks --fast-prefill
        by_chunks=$ms
    fi

    row "${model##*/}" "$type" \
        "$(ratio "$one" 1 1 %.1f)" "$(ratio "$bytes" "$bandwidth" 100 %.0f%%)" \
        "$(ratio "$eight" 1 1 %.1f)" "$(ratio "$eight" "$one" 1 %.1fx)" \
        "$(ratio "$prefill" 1 1 %.0f)" "$(ratio "$flops" "$cublas" 100 %.0f%%)" \
        "$(ratio "$fast" 1 1 %.0f)" "$(ratio "$fast_flops" "$cublas" 100 %.0f%%)"
    [ -z "$note" ] || say "    $note"
    [ "$1" = "$target_run" ] || return 0
    target_share=$(ratio "$bytes" "$bandwidth" 100 %.1f) target_gain=$(ratio "$eight" "$one" 1 %.2f)
}

split_row() { say "$(printf '%-19s %9s %6s %9s %6s' "$@")"; }

measure_splits() {
    model=${target_run%:*} type=${target_run##*:}
    say '' "== Two GPUs, in tokens/s: ${model##*/} at $type; prompts of $prompt_tokens tokens"
    split_row split '1 stream' gain prefill gain
    for split in one tensor pipeline; do
        note='' one='' prefill=''
        set -- "--$split-parallel" 2
        [ $split != one ] || set --
        bench "split-$split" --prompt-tokens $prompt_tokens "$@" &&
            one=$(figure decode) prefill=$(figure prefill)
        [ $split != one ] || whole_one=$one whole_prefill=$prefill
        split_row "${1:-none}" "$(ratio "$one" 1 1 %.1f)" "$(ratio "$one" "$whole_one" 1 %.2fx)" \
            "$(ratio "$prefill" 1 1 %.0f)" "$(ratio "$prefill" "$whole_prefill" 1 %.2fx)"
        [ -z "$note" ] || say "    $note"
    done
}

# target WHAT FIGURE TARGET UNIT
target() {
    say "$(awk -v what="$1" -v got="$2" -v wanted="$3" -v unit="$4" 'BEGIN {
        verdict = got == "-" ? "not measured" : got unit ", " (got + 0 >= wanted ? "met" : "missed")
        printf "%-36s target %s%s: %s", what, wanted, unit, verdict }')"
}

measure_models() {
    say '' "== Speed in tokens/s, on random weights; prompts of $prompt_tokens tokens"
    row model type '1 stream' 'of copy' '8 streams' gain prefill 'of cuBLAS' fast 'of cuBLAS'
    for run in $runs; do measure_model "$run"; done
    [ -n "$cublas" ] || say 'cuBLAS was not measured, and so neither was --fast-prefill.'
    times="${by_tokens:--} by tokens, ${by_chunks:--} by chunks"
    say "delta_net, in ms for a prompt of ${target_run##*/}: $times"

    say '' '== Targets, which are set for qwen3.5-9b at q8_0'
    [ -z "$quick" ] || say 'The figures are those of the tiny model, and mean nothing.'
    target 'one stream, of the copy bandwidth' "$target_share" 75 %
    target '8 streams, over one' "$target_gain" 6 x
}

# ---- The whole ----

archive=$(dirname -- "$0")/programs.tar.gz
[ -f "$archive" ] || fatal "$archive is missing; run the copy that 'make gpu-bundle' makes"
mkdir -p "$out" && : >"$out/report.txt" && unpacked=$(mktemp -d "$out/programs.XXXXXX") || exit 1
trap 'rm -rf "$unpacked"' EXIT
tar -x -z -m --no-same-owner -C "$unpacked" <"$archive" && cd "$unpacked" || exit 1

version=$(./pawl --version 2>&1) ||
    fatal "pawl does not start; it needs glibc @GLIBC@ or later: $(echo "$version" | head -n 1)"
problem=$(./pawl inspect $TINY --device cuda 2>&1) ||
    fatal "$(echo "$problem" | sed -n 's/^pawl: error: \(--device:* \)*//p')"

say "$version on $(uname -n), $(date -u '+%Y-%m-%d %H:%M UTC')"
check_doctor
check_tests
check_sanitizer
check_splits
measure_device
[ -z "$can_split" ] || measure_splits
measure_models
say '' "${failed:+FAILED: }${failed:-All checks passed}, in $(($(date +%s) - started)) s"
echo "The report and the logs are in $out"
[ -z "$failed" ]
