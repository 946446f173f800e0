"""Split GGUF files, as the gguf package writes them."""

import shutil

import gguf
import pytest

from command_line import call, call_json, error_of

GREEDY = ["Tell me a story.", "--temperature", "0", "--max-tokens", "20", "--stats"]


def split(source, folder, per_part, n_tensors=None, **options):
    """The parts of a copy of a file, or of its first tensors."""
    reader = gguf.GGUFReader(source)
    architecture = reader.fields["general.architecture"].contents()
    folder.mkdir(exist_ok=True)
    writer = gguf.GGUFWriter(
        folder / "m-Q8_0.gguf", architecture, split_max_tensors=per_part, **options
    )
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "general.")):
            writer.add_key_value(key, field.contents(), *field.types)
    for tensor in reader.tensors[:n_tensors]:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return sorted(folder.iterdir())


@pytest.fixture
def whole(tiny_models):
    return tiny_models / "qwen2.gguf"


@pytest.fixture
def parts(whole, tmp_path):
    return split(whole, tmp_path / "parts", 10)


@pytest.mark.parametrize("small_first_shard", [False, True])
def test_any_part_opens_the_whole_model(pawl, whole, tmp_path, small_first_shard):
    parts = split(whole, tmp_path, 10, small_first_shard=small_first_shard)

    def score(path):
        words = ["perplexity", path, __file__, "--window", 32, "--windows", 1]
        return call_json(pawl, *words)["perplexity"]

    assert len(parts) == 3 + small_first_shard
    assert score(parts[0]) == score(parts[-1]) == score(whole)


@pytest.mark.parametrize(("lost", "given"), [(0, 1), (1, 0), (2, 0)])
def test_a_missing_part_is_named(pawl, parts, lost, given):
    parts[lost].unlink()
    message = error_of(pawl, "inspect", parts[given], status=1)
    assert f"{parts[lost]} is missing; a split GGUF file needs all its 3 parts" in message


def test_a_part_that_does_not_belong_is_named(pawl, whole, parts, tmp_path):
    cases = [
        (whole, f"{parts[1]} is a whole GGUF file, not part 2 of 3"),
        (parts[2], f"{parts[1]} holds part 3 of 3"),
        (split(whole, tmp_path / "finer", 7)[1], f"{parts[1]} holds part 2 of 4"),
        (split(whole, tmp_path / "smaller", 10, 25)[1], "part 2 is of a model with 25 tensors"),
        (split(whole, tmp_path / "otherwise", 11)[1], "are not all of one file"),
    ]
    for stranger, words in cases:
        shutil.copy(stranger, parts[1])
        assert words in error_of(pawl, "inspect", parts[0], status=1)


def test_a_part_must_keep_its_name_but_a_whole_file_need_not(pawl, whole, parts, tmp_path):
    renamed = shutil.copy(parts[0], tmp_path / "model.gguf")
    assert "NAME-00001-of-00003.gguf" in error_of(pawl, "inspect", renamed, status=1)
    call(pawl, "inspect", shutil.copy(whole, tmp_path / "merged-00001-of-00003.gguf"))


def test_a_head_is_found_beside_a_split_model(pawl, trained_ggufs, tmp_path):
    parts = split(trained_ggufs.without_head, tmp_path, 30)
    shutil.copy(trained_ggufs.head_alone, tmp_path / "mtp-m-Q4_0.gguf")
    assert len(parts) > 1
    assert " accepted" in call(pawl, "run", parts[0], *GREEDY, "--draft", "mtp").stderr


def test_any_allocation_may_fail(driver, parts):
    assert int(call(driver("starved"), parts[0]).stdout) > 10
