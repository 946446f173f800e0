"""How ranks start, or refuse to: with one error, the right status, and no process left."""

import re
import shutil
import signal

import pytest

from command_line import Terminal, call, call_json
from mock_hub import REPOSITORY, MockHub
from rank_processes import BRISK_MPIRUN, SMALL, Job, RankServer, apart, call_job, errors_in

STAGES, SHARDS = ["--pipeline-parallel", 2], ["--tensor-parallel", 2]
GREEDY = ["--temperature", 0, "--max-tokens", 16, *SMALL]
QUESTION, ANSWER = "Count from 1 to 5.", "1, 2, 3, 4, 5.\n"


@pytest.fixture
def model(tiny_models):
    return tiny_models / "trained"


@pytest.fixture
def run(pawl, model):
    return lambda *flags, model=model: [pawl, "run", model, QUESTION, *GREEDY, *flags]


@pytest.fixture
def gpus(gpusim):
    return gpusim | {"GPUSIM_DEVICES": "4"}


def refusal(*words, status, env=None):
    """The message of a job that fails, and says nothing else."""
    result = call_job(*words, status=status, env=env)
    assert result.stdout == ""
    said = re.sub(r"(?m)^\[warn\] Epoll .*\n", "", result.stderr)  # mpirun's own, as it ends
    assert re.fullmatch(r"pawl: error: .*\n(`pawl help .*\n)?", said), result.stderr
    return errors_in(result.stderr)[0]


def with_changed_weight(source, copy):
    """The middle of a model's file is within a tensor."""
    data = bytearray(source.read_bytes())
    data[len(data) // 2] ^= 1
    copy.write_bytes(data)
    return copy


# ---- Wrong calls ----


@pytest.mark.parametrize("way", ["cpu", "cuda", "mpirun"])
def test_a_split_that_the_shapes_forbid_names_those_they_allow(run, tiny_models, request, way):
    env = request.getfixturevalue("gpus") if way == "cuda" else None
    before = [*BRISK_MPIRUN, "-n", 3] if way == "mpirun" else []
    words = run("--tensor-parallel", 3, model=tiny_models / "qwen3_5")

    message = refusal(*before, *words, status=2, env=env)

    assert message.startswith("--tensor-parallel must be 1 or 2 for this model, not 3")
    assert message.endswith("--pipeline-parallel can be up to 4")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--pipeline-parallel", 3], "--pipeline-parallel must be from 1 to 2"),
        ([*STAGES, "--pipeline-layers", "1,2"], "add up to the model's 2 layers, not to 3"),
        ([*STAGES, "--pipeline-layers", "2"], "names 1 stage, but --pipeline-parallel is 2"),
        ([*STAGES, "--pipeline-layers", "2,0"], 'as in 10,14, not "2,0"'),
        ([*STAGES, "--pipeline-layers", "1;1"], 'as in 10,14, not "1;1"'),
        (["--pipeline-layers", "2"], "--pipeline-layers needs --pipeline-parallel"),
        (["--pipeline-parallel", 8, "--tensor-parallel", 8], "is 64, but pawl runs on at most 32"),
    ],
)
def test_wrong_stages_are_a_wrong_call(run, tiny_models, flags, words):
    assert words in refusal(*run(*flags, model=tiny_models / "qwen3"), status=2)


@pytest.mark.parametrize(("n_started", "flags"), [(2, []), (3, SHARDS), (1, STAGES)])
def test_mpirun_must_start_as_many_as_the_flags_ask_for(run, n_started, flags):
    message = refusal(*BRISK_MPIRUN, "-n", n_started, *run(*flags), status=2)

    assert f"{n_started} process" in message
    assert f"--tensor-parallel times --pipeline-parallel is {2 if flags else 1}" in message


def test_a_mistake_that_all_ranks_see_is_reported_once(run, tmp_path):
    mpirun = [*BRISK_MPIRUN, "-n", 2]

    assert "no flag --sed" in refusal(*mpirun, *run(*STAGES, "--sed", 1), status=2)
    absent = run(*STAGES, model=tmp_path / "absent.gguf")
    assert refusal(*mpirun, *absent, status=1).startswith("cannot read")
    assert "must name a file" in refusal(*mpirun, *run(*STAGES, "--tuning", ""), status=2)


def test_ranks_end_by_themselves_when_the_first_refuses(pawl, run, tmp_path):
    noted = ["sh", "-c", f'"$0" rank; echo $? >{tmp_path}/status', pawl]
    patient = ["sh", "-c", '"$@"; echo $?', "sh", *run(*STAGES, "--sed", 1)]

    result = call_job(*BRISK_MPIRUN, *apart(patient, noted))

    assert result.stdout == (tmp_path / "status").read_text() == "2\n"
    assert len(errors_in(result.stderr)) == 1


@pytest.mark.long
def test_a_refusal_does_not_wait_for_ever_for_a_rank(run):
    ranks = apart(run(*STAGES, "--sed", 1), ["sleep", 600])

    assert "no flag --sed" in refusal(*BRISK_MPIRUN, *ranks, status=2)


def test_a_mistake_of_one_rank_is_reported_with_its_number(pawl, run, tmp_path):
    def refusal_with(*words, status):
        return refusal(*BRISK_MPIRUN, *apart(run(*STAGES), [pawl, "rank", *words]), status=status)

    assert refusal_with("--sed", 1, status=2).startswith("rank 1: rank has no flag --sed")
    absent = tmp_path / "absent.gguf"
    assert refusal_with(absent, status=1).startswith(f"rank 1: cannot read {absent}")


def test_pawl_rank_alone_says_what_it_is_for(pawl):
    assert "is for mpirun to start" in refusal(pawl, "rank", status=2)


# ---- What the host lacks ----


@pytest.mark.parametrize(("device", "n_gpus"), [("cuda", 1), ("cuda:3", 4)])
def test_each_rank_needs_a_gpu(run, gpus, device, n_gpus):
    env = gpus | {"GPUSIM_DEVICES": str(n_gpus)}

    message = refusal(*run(*SHARDS, "--device", device), status=1, env=env)

    assert f"need a GPU each, from cuda:{n_gpus - 1} on, but the driver finds {n_gpus}" in message


def test_each_rank_needs_a_gpu_under_mpirun_too(run, gpusim):
    message = refusal(*BRISK_MPIRUN, "-n", 2, *run(*SHARDS), status=1, env=gpusim)

    assert "rank 1" in message and "cuda:1" in message


def hiding(library, folder, env):
    """The loader stops at the first file of that name, though it is no library."""
    (folder / library).touch()
    return env | {"LD_LIBRARY_PATH": f"{folder}:{env.get('LD_LIBRARY_PATH', folder)}"}


@pytest.mark.parametrize("before", [[], [*BRISK_MPIRUN, "-n", 2]], ids=["alone", "mpirun"])
def test_gpus_need_nccl(run, gpus, tmp_path, before):
    env = hiding("libnccl.so.2", tmp_path, gpus)

    assert "several GPUs need NCCL" in refusal(*before, *run(*SHARDS), status=1, env=env)


def test_cpus_need_open_mpi(run, tmp_path):
    no_library = refusal(*run(*SHARDS), status=1, env=hiding("libmpi.so.40", tmp_path, {}))
    no_program = refusal("env", f"PATH={tmp_path}", *run(*SHARDS), status=1)

    assert "libmpi.so.40" in no_library and "openmpi-bin" in no_library
    assert "cannot start mpirun" in no_program and "openmpi-bin" in no_program


def test_the_gpus_of_one_host_need_no_mpi(run, gpus, tiny_models, tmp_path):
    words = run(*SHARDS, "--max-tokens", 1, "--raw", model=tiny_models / "qwen3")
    env = hiding("libmpi.so.40", tmp_path, gpus)

    assert "(GPU 1: " in call_job("env", f"PATH={tmp_path}", *words, env=env).stderr


# ---- Ranks that differ ----


def test_a_copy_of_the_model_will_do_unless_a_bit_differs(pawl, run, model, tmp_path):
    copy = shutil.copytree(model, tmp_path / "copy")
    words = [*BRISK_MPIRUN, *apart(run(*STAGES), [pawl, "rank", copy])]

    assert call_job(*words).stdout == ANSWER
    with_changed_weight(model / "model.safetensors", copy / "model.safetensors")
    assert refusal(*words, status=1).startswith(f"rank 1: {copy} does not have the same weights")


@pytest.mark.parametrize("head", ["changed", "missing"])
def test_the_mtp_file_beside_the_model_must_be_the_same(pawl, run, trained_ggufs, tmp_path, head):
    for folder in (tmp_path / "0", tmp_path / "1"):
        folder.mkdir()
        shutil.copy(trained_ggufs.without_head, folder / "m.gguf")
    shutil.copy(trained_ggufs.head_alone, tmp_path / "0/mtp-m.gguf")
    if head == "changed":
        with_changed_weight(trained_ggufs.head_alone, tmp_path / "1/mtp-m.gguf")
    ranks = apart(run(*STAGES, model=tmp_path / "0/m.gguf"), [pawl, "rank", tmp_path / "1/m.gguf"])

    (message,) = errors_in(call_job(*BRISK_MPIRUN, *ranks, status=1).stderr)

    assert message.startswith("rank 1: the drafter of") and "--draft none" in message


def test_ranks_must_be_of_one_version(pawl, run, tmp_path):
    version = call(pawl, "--version").stdout.split()[1]
    other = "9" + version[1:]
    copy = tmp_path / "pawl"
    shutil.copy(pawl, copy)
    marks = (f"{text} (protocol".encode() for text in (version, other))
    copy.write_bytes(pawl.read_bytes().replace(*marks))

    message = refusal(*BRISK_MPIRUN, *apart(run(*STAGES), [copy, "rank"]), status=1)

    assert re.match(rf"rank 1 is pawl {other} .*, but rank 0 is pawl {version} ", message)


def test_ranks_must_have_one_kind_of_device(pawl, run, gpus):
    ranks = apart(run(*STAGES, "--device", "cuda"), [pawl, "rank", "--device", "cpu"])

    message = refusal(*BRISK_MPIRUN, *ranks, status=2, env=gpus)

    assert message.startswith("rank 1: --device is cpu here, but cuda on rank 0")


# ---- Memory ----


def test_a_rank_without_room_for_its_share_is_named(pawl, run):
    ranks = apart(run(*STAGES), [pawl, "rank", "--memory", "100K"])

    assert refusal(*BRISK_MPIRUN, *ranks, status=1).startswith("rank 1: the model needs")


def test_all_ranks_give_up_speculation_if_one_has_no_room_for_it(pawl, run, model):
    flags = [*STAGES, "--pipeline-layers", "2,2", "--context", 256]
    plan = call_json(pawl, "inspect", model, *SMALL, *flags, "--draft", "none")
    share = plan["engine"]["ranks"][1]
    enough = share["weight_bytes"] + share["scratch_bytes"] + share["pool_bytes"] // 2

    result = call_job(*BRISK_MPIRUN, *apart(run(*flags), [pawl, "rank", "--memory", enough]))

    assert result.stdout == ANSWER
    assert result.stderr.count("speculation is off") == 1
    assert "pawl: draft    none\n" in result.stderr


# ---- Rank 0's input ----


@pytest.mark.parametrize("before", [[], [*BRISK_MPIRUN, "-n", 2]], ids=["alone", "mpirun"])
def test_the_prompt_may_be_piped_in(pawl, model, before):
    result = call_job(*before, pawl, "run", model, *GREEDY, *STAGES, stdin=QUESTION.encode())

    assert result.stdout == ANSWER


def test_ctrl_c_in_a_chat_reaches_no_further_rank(pawl, model):
    with Job() as job:
        with Terminal("env", "-C", job.folder, pawl, "run", model, *GREEDY, *STAGES) as terminal:
            terminal.read_through("> ")
            terminal.type("\x03")
            terminal.read_through("> ")
            terminal.type(QUESTION + "\n")
            assert ANSWER in terminal.read_through("> ")
            terminal.type("\x04")
            assert "error" not in terminal.finish()
        job.wait_until_gone()


def test_all_ranks_take_the_fallback_model(pawl, model, tmp_path):
    flags = ["--fallback-model", model, *STAGES, *SMALL]
    body = {"messages": [{"role": "user", "content": QUESTION}], "temperature": 0}

    with MockHub() as hub:
        hub.only_answer = (403,)
        env = hub.env(tmp_path)
        with RankServer(pawl, REPOSITORY, *flags, before=[*BRISK_MPIRUN, "-n", 2], env=env) as s:
            reply = s.post("/v1/chat/completions", body)
            s.signal_rank(0, signal.SIGTERM)
            assert s.process.wait(60) == 0, s.log()
            assert s.log().count(f"serving {model} instead") == 1

    assert reply["choices"][0]["message"]["content"] == ANSWER.strip()
