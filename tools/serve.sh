#!/bin/sh
# Usage: tools/serve.sh PAWL MODEL [FLAG...]
# Serves MODEL. If MODEL is empty, serves the default model, or a stand-in where that cannot be had.
set -eu

default=Qwen/Qwen3.5-0.8B
stand_in=HuggingFaceTB/SmolLM2-360M-Instruct

pawl=$1 model=$2
shift 2
if [ -z "$model" ]; then
    model=$default
    "$pawl" pull "$default" >/dev/null || {
        status=$?
        [ $status = 1 ] || exit $status
        echo "$default is not to be had from the hub; serving $stand_in instead." >&2
        model=$stand_in
    }
fi
exec "$pawl" serve "$model" "$@"
