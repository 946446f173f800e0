"""Runs llama.cpp's own converter on a safetensors folder whose tokenizer it has never seen."""

import importlib
import json
import sys
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

from tools.downloads import llama_cpp_source


def convert(folder: Path, out: Path, *, gguf_type: str, pre: str, fused: bool = False) -> None:
    """Writes `out`. `pre` names the pre-tokeniser, which the converter would look up by a hash.

    `fused` is for Qwen3.5. With it the converter joins the Gated DeltaNet input projections, as
    it does by default, and leaves out the MTP block. Without it they stay apart, as they are in
    the files of earlier converters.
    """
    source = str(llama_cpp_source())
    if source not in sys.path:
        sys.path.insert(0, source)
    converter = importlib.import_module("convert_hf_to_gguf")
    from conversion.base import ModelBase, TextModel
    from conversion.qwen import Qwen3_5TextModel

    argv = ["convert", str(folder), "--outfile", str(out), "--outtype", gguf_type]
    with ExitStack() as stack:
        stack.enter_context(patch.object(sys, "argv", argv))
        stack.enter_context(patch.object(TextModel, "get_vocab_base_pre", return_value=pre))
        config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
        if config["model_type"] == "nemotron_h" and "n_routed_experts" not in config:
            # transformers would add its defaults, for which the converter takes it to have experts.
            stack.enter_context(patch.object(ModelBase, "load_hparams", return_value=config))
        if fused:
            stack.enter_context(patch.object(Qwen3_5TextModel, "no_mtp", True))
        else:
            stack.enter_context(patch.object(Qwen3_5TextModel, "_SHARED_INPUT_MERGES", ()))
        converter.main()
