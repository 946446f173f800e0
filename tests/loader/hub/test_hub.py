"""Hub names against a mock hub, and the cache that pawl shares with huggingface_hub."""

import fcntl
import json
import os
import random
import shutil
import subprocess
import time
from pathlib import Path

import huggingface_hub
import pytest

from mock_hub import REPOSITORY, MockHub, blob_name

BAD_INPUT, BAD_MODEL, IO, UNAVAILABLE = 1, 3, 5, 6
WEIGHTS = random.Random(0).randbytes(100_000)
SETTINGS = {
    "config.json": b'{"model_type": "llama"}',
    "generation_config.json": b'{"top_k": 20}',
    "tokenizer.json": b'{"model": {}}',
    "tokenizer_config.json": b"{}",
    "chat_template.jinja": b"{{ messages }}",
}
SINGLE = SETTINGS | {"model.safetensors": WEIGHTS}
EXTRAS = {"README.md": b"# A model", "pytorch_model.bin": b"pickle", "onnx/model.onnx": b"graph"}


def sharded(*names):
    index = {"weight_map": {f"tensor{i}": name for i, name in enumerate(names)}}
    shards = {name: name.encode() + WEIGHTS for name in names}
    return SETTINGS | {"model.safetensors.index.json": json.dumps(index).encode()} | shards


def ggufs(*stems):
    return {f"{stem}.gguf": stem.encode() for stem in stems}


def parts(stem, count):
    return [f"{stem}-{part:05}-of-{count:05}" for part in range(1, count + 1)]


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


class User:
    def __init__(self, program, home, hub):
        self.program, self.home = program, home
        self.variables = {"HOME": str(home), "HF_ENDPOINT": hub.url}
        self.cache = home / ".cache/huggingface/hub"
        self.folder = self.cache / "models--owner--model"
        self.unfinished = self.folder / f"blobs/{blob_name('.gguf', WEIGHTS)}.incomplete"
        self.python = huggingface_hub.HfApi(endpoint=hub.url, token=False)
        self.reports = []

    def start(self, *args, **variables):
        return subprocess.Popen(
            [self.program, *args],
            env=self.variables | variables,
            cwd=self.home,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self, process, status=0):
        out, errors = process.communicate()
        assert process.returncode == status, errors
        self.reports = [json.loads(line) for line in errors.splitlines() if line[0] == "{"]
        return Path(out.strip())

    def resolve(self, name=REPOSITORY, *args, **variables):
        return self.finish(self.start(name, *args, **variables))

    def failure(self, status, name=REPOSITORY, *args, **variables):
        self.finish(self.start(name, *args, **variables), 1)
        assert self.reports[-1]["status"] == status, self.reports[-1]
        return self.reports[-1]["message"]


@pytest.fixture
def hub():
    with MockHub() as mock:
        mock.publish(SINGLE | EXTRAS)
        yield mock


@pytest.fixture
def user(driver, tmp_path, hub):
    user = User(driver("hub"), tmp_path, hub)
    if "cannot download" in user.failure(UNAVAILABLE, "owner/absent"):
        pytest.skip("pawl was built without libcurl")
    hub.requests.clear()
    return user


# ---- What is fetched ----


@pytest.mark.parametrize("files", [SINGLE, sharded("a.safetensors", "b #?.safetensors")])
def test_only_the_needed_files_are_fetched_and_only_once(hub, user, files):
    hub.publish(files | EXTRAS | ggufs("model-Q4_K_M") | {"consolidated.safetensors": b"again"})

    path = user.resolve()

    assert path == user.folder / "snapshots" / hub.commit
    assert contents(path) == files
    assert hub.fetched() == set(files)
    assert user.resolve() == user.resolve(HF_HUB_OFFLINE="1") == path
    assert hub.requests == []


def test_progress_ends_with_each_file_whole(user):
    user.resolve()

    last = [r for r in user.reports if r["finished"]]
    assert [(r["index"], r["files"]) for r in last] == [(i, 6) for i in range(6)]
    assert {r["file"]: r["bytes"] for r in last} == {name: len(v) for name, v in SINGLE.items()}


def test_checksums_hold_at_every_length_around_a_block(hub, user):
    lengths = range(130)
    files = {f"{n}.{suffix}": WEIGHTS[:n] for n in lengths for suffix in ["safetensors", "small"]}
    hub.publish(sharded(*files) | files)
    assert files.items() <= contents(user.resolve()).items()


MANY = ggufs("m-BF16", "m-F16", "m-Q4_K_M", "m-Q4_K_S", "m-Q6_K", "m-UD-Q6_K", "m-UD-Q4_K_XL")
MANY |= ggufs("mmproj-F32", "mtp-m-Q4_0", "big/m-Q8_0-00001-of-00002", "deep/er/m.q5_1")


@pytest.mark.parametrize(
    ("files", "tag", "stem"),
    [
        (MANY, "", "m-Q4_K_M"),
        (MANY, ":q4_k_s", "m-Q4_K_S"),
        (MANY, ":F16", "m-F16"),
        (MANY, ":Q6_K", "m-Q6_K"),
        (MANY, ":UD-Q6_K", "m-UD-Q6_K"),
        (MANY, ":Q4_K_XL", "m-UD-Q4_K_XL"),
        (MANY, ":Q5_1", "deep/er/m.q5_1"),
        (MANY, ":mmproj-F32.gguf", "mmproj-F32"),
        (ggufs("m-IQ2_M", "m-Q8_0", "m-F16"), "", "m-Q8_0"),
        (ggufs("untagged", "mmproj-F16"), "", "untagged"),
        (SINGLE | MANY, ":BF16", "m-BF16"),
        (ggufs(*parts("Q8_0/m-Q8_0", 2), "m-Q8_0"), ":Q8_0", "m-Q8_0"),
    ],
)
def test_a_tag_picks_one_gguf_file(hub, user, files, tag, stem):
    hub.publish(files)

    path = user.resolve(REPOSITORY + tag)

    assert path.read_bytes() == stem.encode()
    assert hub.fetched() == {f"{stem}.gguf"}
    assert user.resolve(REPOSITORY + tag, HF_HUB_OFFLINE="1") == path


@pytest.mark.parametrize("tag", ["", ":q6_k", ":Q6_K/m-Q6_K-00001-of-00003.gguf"])
def test_all_the_parts_of_a_split_gguf_file_are_fetched(hub, user, tag):
    wanted = ggufs(*parts("Q6_K/m-Q6_K", 3))
    others = ["m-UD-Q6_K", "mtp-m-Q6_K", "Q6_K/mmproj-Q6_K", *parts("BF16/m-BF16", 2)]
    hub.publish(wanted | ggufs(*others))

    path = user.resolve(REPOSITORY + tag)

    assert path.name == "m-Q6_K-00001-of-00003.gguf"
    assert contents(path.parent.parent) == wanted
    assert user.resolve(REPOSITORY + tag, HF_HUB_OFFLINE="1") == path
    path.with_name("m-Q6_K-00003-of-00003.gguf").unlink()
    assert "lacks Q6_K/m-Q6_K-00003" in user.failure(
        UNAVAILABLE, REPOSITORY + tag, HF_HUB_OFFLINE="1"
    )
    assert user.resolve(REPOSITORY + tag) == path
    assert contents(path.parent.parent) == wanted


@pytest.mark.parametrize(
    ("files", "tag", "status", "words"),
    [
        (
            MANY,
            ":Q4_K",
            UNAVAILABLE,
            "are m-BF16, m-F16, m-Q4_K_M, m-Q4_K_S, m-Q6_K, m-UD-Q6_K,",
        ),
        (MANY, ":Q8_0", BAD_MODEL, "lacks the part big/m-Q8_0-00002-of-00002.gguf"),
        (ggufs("m-IQ2_M", *parts("m-IQ1_S", 2)), "", UNAVAILABLE, "tags: IQ2_M, IQ1_S"),
        (ggufs("a/m-Q4_0", *parts("b/m-Q4_0", 2)), ":Q4_0", UNAVAILABLE, "no single"),
        (ggufs("mtp-m-Q4_0", "mmproj-m-Q4_0"), ":Q4_0", UNAVAILABLE, "no GGUF files"),
        (ggufs("m-1b-Q4_0", "m-12b-Q4_0"), ":Q4_0", UNAVAILABLE, "1b-Q4_0, 12b-Q4_0"),
        (ggufs("m-IQ2_M", "m-IQ3_S"), "", UNAVAILABLE, "one of these tags: IQ2_M, IQ3_S"),
        (SINGLE, ":Q4_K_M", UNAVAILABLE, "--quant"),
        (SETTINGS | EXTRAS, "", BAD_MODEL, "model.safetensors"),
    ],
)
def test_with_no_clear_choice_nothing_is_fetched(hub, user, files, tag, status, words):
    hub.publish(files)
    assert words in user.failure(status, REPOSITORY + tag)
    assert hub.fetched() == set()


# ---- The cache ----


@pytest.mark.parametrize("name", ["b.safetensors", "tokenizer.json", "chat_template.jinja"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_an_incomplete_model_is_noticed_and_completed(hub, user, name, damage):
    files = sharded("a.safetensors", "b.safetensors")
    hub.publish(files)
    damage((user.resolve() / name).resolve())
    hub.requests.clear()

    assert f"lacks {name}" in user.failure(UNAVAILABLE, HF_HUB_OFFLINE="1")
    assert contents(user.resolve()) == files
    assert hub.fetched() == {name}


@pytest.mark.parametrize("superseded", [True, False])
def test_an_old_style_file_is_missed_only_where_it_would_be_read(hub, user, superseded):
    config = b'{"added_tokens_decoder": {}}' if superseded else b"{}"
    hub.publish(SINGLE | {"tokenizer_config.json": config, "special_tokens_map.json": b"{ }"})
    (user.resolve() / "special_tokens_map.json").resolve().unlink()
    hub.requests.clear()

    user.resolve()

    assert hub.fetched() == (set() if superseded else {"special_tokens_map.json"})


def test_a_newer_revision_is_fetched_on_request_and_reuses_blobs(hub, user):
    hub.publish(SINGLE | MANY)
    old = user.resolve()
    user.resolve(f"{REPOSITORY}:F16")
    hub.publish(SINGLE | MANY | {"config.json": b'{"new": true}'})
    hub.requests.clear()

    assert user.resolve() == old
    new = user.resolve(REPOSITORY, "refresh")

    assert new.name == hub.commit
    assert hub.fetched() == {"config.json"}
    assert user.resolve(f"{REPOSITORY}:F16", HF_HUB_OFFLINE="1").parent == new


def test_a_second_tag_comes_from_the_cached_revision(hub, user):
    hub.publish(ggufs("m-Q4_K_M", "m-Q8_0"))
    first = user.resolve(f"{REPOSITORY}:Q4_K_M")
    hub.publish({"m-Q4_K_M.gguf": b"newer", "m-Q8_0.gguf": b"newer too"})
    hub.breaks = [0]

    user.failure(IO, f"{REPOSITORY}:Q8_0")
    assert user.resolve(f"{REPOSITORY}:Q8_0").read_bytes() == b"m-Q8_0"
    assert user.resolve(f"{REPOSITORY}:Q4_K_M", HF_HUB_OFFLINE="1") == first


@pytest.mark.parametrize("cause", ["lacks the file", "is gone"])
def test_the_newest_revision_is_used_if_the_cached_one_will_not_do(hub, user, cause):
    hub.publish(ggufs("m-Q4_K_M", "m-Q8_0" if cause == "is gone" else "m-F16"))
    user.resolve(f"{REPOSITORY}:Q4_K_M")
    if cause == "is gone":
        del hub.revisions[hub.commit]
    hub.publish(ggufs("m-Q4_K_M") | {"m-Q8_0.gguf": b"newer"})

    assert user.resolve(f"{REPOSITORY}:Q8_0").read_bytes() == b"newer"
    assert user.resolve(f"{REPOSITORY}:Q4_K_M", HF_HUB_OFFLINE="1").parent.name == hub.commit


def test_a_failed_refresh_leaves_the_old_revision_in_use(hub, user):
    old = user.resolve()
    hub.publish(SINGLE | {"model.safetensors": WEIGHTS[1:]})
    hub.breaks = [0]

    user.failure(IO, REPOSITORY, "refresh")

    assert user.resolve(HF_HUB_OFFLINE="1") == old


def test_huggingface_hub_finds_what_pawl_fetched(hub, user):
    path = user.resolve()

    found = user.python.snapshot_download(REPOSITORY, cache_dir=user.cache, local_files_only=True)
    scan = huggingface_hub.scan_cache_dir(user.cache)

    assert Path(found) == path
    assert scan.warnings == []
    assert scan.size_on_disk == sum(map(len, SINGLE.values()))
    blob = blob_name("model.safetensors", WEIGHTS)
    assert os.readlink(path / "model.safetensors") == f"../../blobs/{blob}"


@pytest.mark.parametrize("listed", [True, False])
def test_pawl_finds_what_huggingface_hub_fetched(hub, user, listed):
    path = user.python.snapshot_download(REPOSITORY, cache_dir=user.cache)
    if not listed:  # as older versions leave it
        shutil.rmtree(user.folder / "trees", ignore_errors=True)
    hub.requests.clear()

    assert user.resolve() == Path(path)
    assert hub.requests == []


def test_files_that_python_fetched_singly_are_completed_at_their_revision(hub, user):
    for name in SINGLE.keys() - {"chat_template.jinja"}:
        path = Path(user.python.hf_hub_download(REPOSITORY, name, cache_dir=user.cache)).parent
    shutil.rmtree(user.folder / "trees", ignore_errors=True)
    hub.publish(SINGLE | {"model.safetensors": b"newer"})

    hub.only_answer = (503,)
    assert user.resolve() == path
    hub.only_answer = None
    hub.requests.clear()
    assert contents(user.resolve()) == SINGLE
    assert hub.fetched() == {"chat_template.jinja"}


def test_a_locked_file_is_waited_for_and_not_fetched_twice(hub, user):
    hub.publish({"m.gguf": WEIGHTS})
    blob = user.unfinished.with_suffix("")
    lock_path = user.cache / ".locks" / user.folder.name / f"{blob.name}.lock"
    for path in [lock_path, blob]:
        path.parent.mkdir(parents=True)

    with lock_path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = user.start(REPOSITORY)
        assert json.loads(process.stderr.readline())["waiting"]
        blob.write_bytes(WEIGHTS)

    assert user.finish(process).read_bytes() == WEIGHTS
    assert hub.fetched() == set()


@pytest.mark.parametrize(
    ("variables", "cache"),
    [
        ({"XDG_CACHE_HOME": "~/x"}, "x/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/x", "HF_HOME": "~/h"}, "h/hub"),
        ({"HF_HOME": "~/h", "HF_HUB_CACHE": "~/c"}, "c"),
    ],
)
def test_variables_place_the_cache(user, variables, cache):
    assert user.resolve(**variables).parents[2] == user.home / cache


# ---- Transfers ----


def ranges(hub):
    return [r.first_byte for r in hub.requests if r.at_cdn]


def test_a_broken_transfer_resumes_at_once_and_in_the_next_run(hub, user):
    hub.breaks = [1000, 2000, 0]

    assert "3000 of 100000 bytes are kept" in user.failure(IO)
    assert user.unfinished.read_bytes() == WEIGHTS[:3000]
    user.failure(UNAVAILABLE, HF_HUB_OFFLINE="1")

    assert contents(user.resolve()) == SINGLE
    assert ranges(hub) == [0, 1000, 3000, 3000]
    assert user.reports[-1]["resumed"] == 3000


@pytest.mark.parametrize(
    ("held", "honours_ranges", "expected"),
    [
        pytest.param(WEIGHTS[:500], False, [500], id="range ignored"),
        pytest.param(b"rubbish", True, [7, 0], id="damaged"),
        pytest.param(WEIGHTS + b"more", True, [0], id="too long"),
        pytest.param(WEIGHTS, True, [], id="whole"),
    ],
)
def test_what_an_earlier_run_left_is_used_only_if_sound(hub, user, held, honours_ranges, expected):
    user.unfinished.parent.mkdir(parents=True)
    user.unfinished.write_bytes(held)
    hub.honours_ranges = honours_ranges

    assert contents(user.resolve()) == SINGLE
    assert ranges(hub) == expected


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_file_with_the_wrong_checksum_is_thrown_away(hub, user, name):
    hub.served_instead[name] = SINGLE[name][::-1]

    assert f"{name}: its checksum is" in user.failure(IO)
    assert list(user.folder.glob(f"blobs/{blob_name(name, SINGLE[name])}*")) == []


def test_a_file_may_not_outgrow_its_listed_size(hub, user):
    hub.served_instead["config.json"] = bytes(1000)
    assert "more than the 23 bytes" in user.failure(IO)


def test_a_stalled_transfer_is_given_up(hub, user):
    hub.breaks, hub.stalls = [0], True
    assert "no data for 1 s" in user.failure(IO, HF_HUB_DOWNLOAD_TIMEOUT="1")


@pytest.mark.parametrize("from_file", [False, True])
def test_the_token_reaches_the_hub_but_not_the_host_it_redirects_to(hub, user, from_file):
    hub.token = "hf_secret"
    assert "set HF_TOKEN" in user.failure(UNAVAILABLE)
    if from_file:
        (user.home / "token").write_text("hf_secret\n")
    variables = {"HF_HOME": str(user.home)} | ({} if from_file else {"HF_TOKEN": "hf_secret"})

    assert contents(user.resolve("owner/old-name", **variables)) == SINGLE
    assert [r.authorization for r in hub.requests if r.at_cdn] == [None]


@pytest.mark.parametrize("by", ["redirect", "paging link"])
@pytest.mark.parametrize("disguise", ["another port", "another name", "the hub as a user's name"])
def test_the_token_stays_behind_wherever_the_hub_points(hub, user, by, disguise):
    origin = {
        "another port": hub.cdn_url,
        "another name": hub.url.replace("127.0.0.1", "localhost"),
        "the hub as a user's name": hub.url + "@" + hub.cdn_url.removeprefix("http://"),
    }[disguise]
    address = f"{origin}/elsewhere/{REPOSITORY}/tree/{hub.commit}"
    pointer = {
        "redirect": (307, b"", {"Location": address}),
        "paging link": (200, b"[]", {"Link": f'<{address}>; rel="next"'}),
    }[by]
    hub.next_answers = [(200, json.dumps({"sha": hub.commit}).encode()), pointer]

    assert contents(user.resolve(HF_TOKEN="hf_secret")) == SINGLE

    has_token = [(r.path, "hf_secret" in (r.authorization or "")) for r in hub.requests]
    assert [has for _, has in has_token[:4]] == [True, True, False, True], has_token


def test_a_hub_behind_tls_cannot_point_to_its_own_address_without_it(user, tmp_path):
    certificate = tmp_path / "certificate.pem"
    with MockHub(certificate) as secure:
        secure.publish(SINGLE)
        variables = {"HF_ENDPOINT": secure.url, "CURL_CA_BUNDLE": str(certificate), "HF_TOKEN": "t"}
        plain = secure.url.replace("https:", "http:") + "/api"
        secure.next_answers = [(302, b"", {"Location": plain})]

        assert "insecure address" in user.failure(IO, **variables)
        assert [r.authorization for r in secure.requests] == ["Bearer t"]

        del variables["CURL_CA_BUNDLE"]
        assert "certificate" in user.failure(UNAVAILABLE, **variables)
        assert len(secure.requests) == 1


# ---- Failures ----


@pytest.mark.parametrize(
    ("answer", "status", "words"),
    [
        ((403,), UNAVAILABLE, "HF_TOKEN"),
        ((404,), UNAVAILABLE, "check the name"),
        ((500,), IO, "HTTP 500"),
        ((200, b"<html>Log in</html>"), IO, "is not JSON"),
        ((200, b'{"sha": "../../elsewhere"}'), IO, "names no commit"),
        ((302, b"", {"Location": "/again"}), IO, "redirects more than"),
        ((302, b"", {"Location": "file:///no/such/file"}), IO, "insecure address"),
    ],
)
def test_a_bad_answer_is_explained_and_leaves_nothing(hub, user, answer, status, words):
    hub.only_answer = answer
    assert words in user.failure(status)
    assert list(user.home.iterdir()) == []


def test_a_passing_fault_is_retried_no_sooner_than_the_hub_asks(hub, user):
    hub.next_answers = [(503, b"busy"), (429, b"slow down", {"Retry-After": 1})]
    started = time.monotonic()

    assert contents(user.resolve()) == SINGLE
    assert time.monotonic() - started >= 1


@pytest.mark.parametrize(
    ("answer", "status", "n_requests"),
    [((502,), IO, 4), ((429, b"", {"Retry-After": 3600}), IO, 1), ((403,), UNAVAILABLE, 1)],
)
def test_retries_are_few_and_only_where_they_may_help(hub, user, answer, status, n_requests):
    hub.only_answer = answer
    assert f"HTTP {answer[0]}" in user.failure(status)
    assert len(hub.requests) == n_requests


def test_a_hub_that_is_down_is_unavailable(hub, user):
    hub.close()
    assert f"cannot reach the hub at {hub.url}" in user.failure(UNAVAILABLE)


def test_bad_settings_are_named(user):
    assert "HF_ENDPOINT" in user.failure(BAD_INPUT, HF_ENDPOINT="no-scheme")
    assert "HF_TOKEN" in user.failure(BAD_INPUT, HF_TOKEN="a\r\nHeader: b")
    assert "HF_HOME" in user.failure(BAD_INPUT, HOME="")


@pytest.mark.parametrize("checksum", ["*" * 64, "../" * 3 + "a" * 55])
def test_a_checksum_that_is_none_does_not_become_a_path(hub, user, checksum):
    hub.publish(ggufs("m"))
    hub.listed_checksum = checksum
    assert "withholds the checksum" in user.failure(UNAVAILABLE)
    assert list(user.home.iterdir()) == []


def test_file_names_from_the_hub_stay_in_the_snapshot(hub, user):
    outside = ["../../../out-Q4_0.gguf", f"{user.home}/out-Q8_0.gguf"]
    hub.publish(sharded("../out.safetensors") | dict.fromkeys(outside, SINGLE["config.json"]))

    assert "in the same folder" in user.failure(BAD_MODEL)
    for tag in ["Q4_0", "Q8_0", *outside]:
        user.failure(UNAVAILABLE, f"{REPOSITORY}:{tag}")
    assert list(user.home.rglob("out*")) == []


def test_a_listed_twin_of_a_fetched_file_is_linked_only_within_the_snapshot(hub, user):
    twins = ["../out", "a/../../../../../../../out", f"{user.home}/out", "a//out", "./out"]
    hub.publish(SINGLE | dict.fromkeys([*twins, "a/in"], SINGLE["config.json"]))

    assert set(contents(user.resolve())) == {*SINGLE, "a/in"}
    assert list(user.home.rglob("out*")) == []


def test_the_parts_of_a_split_file_stay_in_the_snapshot(hub, user):
    hub.publish(ggufs(*parts("../out-Q4_0", 2)))
    for tag in "", ":Q4_0", ":../out-Q4_0-00002-of-00002.gguf":
        user.failure(UNAVAILABLE if tag else BAD_MODEL, REPOSITORY + tag)
    assert hub.fetched() == set()


def test_a_cached_revision_that_is_no_commit_does_not_become_a_path(hub, user):
    snapshot = user.resolve()
    shutil.copytree(snapshot, user.home / "elsewhere")
    (user.folder / "refs/main").write_text(
        os.path.relpath(user.home / "elsewhere", snapshot.parent)
    )

    user.failure(UNAVAILABLE, HF_HUB_OFFLINE="1")
    assert user.resolve() == snapshot


@pytest.mark.parametrize(
    "name", ["", "llama", "./a", "../a", "a/b/c", "a/b.gguf", "a/..", "a/b--c", "a/b?c", "a/b:"]
)
def test_a_mistyped_path_is_not_sent_to_the_hub(hub, user, name):
    assert f"cannot read {name}: No such file" in user.failure(IO, name)
    assert hub.requests == []


def test_a_local_path_wins_over_a_hub_name(hub, user):
    (user.home / REPOSITORY).mkdir(parents=True)
    assert user.resolve() == Path(REPOSITORY)
    assert hub.requests == []
    assert "not in the folder owner" in user.failure(UNAVAILABLE, "owner/typo")


def test_the_real_model_as_python_cached_it_needs_no_network(user, smollm2):
    variables = {"HF_HUB_CACHE": str(smollm2.parents[2]), "HF_HUB_OFFLINE": "1"}
    assert user.resolve("HuggingFaceTB/SmolLM2-135M-Instruct", **variables) == smollm2
