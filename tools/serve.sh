#!/bin/sh
# Usage: tools/serve.sh PAWL MODEL [FLAG...]
# Serves MODEL. If MODEL is empty, serves the default model, or a stand-in where the hub refuses
# that or is out of reach.
set -eu

default=Qwen/Qwen3.5-0.8B
stand_in=HuggingFaceTB/SmolLM2-360M-Instruct

pawl=$1 model=$2
shift 2
[ -n "$model" ] || exec "$pawl" serve "$default" --fallback-model "$stand_in" "$@"
exec "$pawl" serve "$model" "$@"
