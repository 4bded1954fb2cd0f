"""`titan download`, against a hub on the loopback interface."""

import contextlib
import json
import random
import socket
from pathlib import Path

import pytest

from tests.e2e.harness import TITAN
from tests.e2e.test_hugging_face import CONFIG
from tests.processes import finish, run, started, wait_until

REPO = "owner/llama"
SHARD, OTHER_SHARD = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"
SHARD_BYTES = 400_000
TOKENIZER = {
    "config.json": json.dumps(CONFIG).encode(),
    "tokenizer.json": b"{}",
    "tokenizer_config.json": b"{ }",
    "original/tokenizer.model": b"YQ== 0\n",
}
MODEL = TOKENIZER | {
    "model.safetensors.index.json": json.dumps({"weight_map": {"a": SHARD, "b": OTHER_SHARD}}).encode(),
    SHARD: random.Random(1).randbytes(SHARD_BYTES),
    OTHER_SHARD: b"more weights",
}


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class Downloads:
    def __init__(self, hub, folder):
        self.hub, self.folder = hub, folder
        self.files = hub.repositories[REPO] = MODEL | {
            "README.md": b"hi",
            "consolidated.safetensors": b"again",
        }

    def start(self):
        return started(TITAN, "download", REPO, cwd=self.folder, **self.hub.variables(self.folder))

    def run(self, *arguments, **variables):
        return run(
            TITAN, "download", *arguments, cwd=self.folder, **self.hub.variables(self.folder) | variables
        )

    def fetch(self, *flags, **variables):
        result = self.run(REPO, *flags, **variables)
        assert result.returncode == 0, result.stderr
        return self.folder / result.stdout.strip()

    def error(self, *arguments, **variables):
        result = self.run(*arguments, **variables)
        assert result.returncode in (1, 2), result.stderr
        return result.stderr.partition("error:")[2]

    def kill_halfway(self):
        self.hub.faults[SHARD] = ["stall"]
        with self.start() as process:
            half = SHARD_BYTES // 2
            wait_until(lambda: self.hub.stalling.is_set() and self.draft_sizes() == [half], process)

    def draft_sizes(self):
        return [draft.stat().st_size for draft in self.folder.rglob("*.part")]


@pytest.fixture
def downloads(hub, tmp_path):
    return Downloads(hub, tmp_path)


def test_the_folder_may_be_under_home(downloads):
    home = downloads.folder / "home"
    assert downloads.fetch("--to=~/llama", HOME=home) == home / "llama"
    assert (home / "llama" / SHARD).read_bytes() == MODEL[SHARD]
    assert downloads.fetch(HOME=home, HF_HOME="~/hf").is_relative_to(home / "hf/hub")
    by_default = downloads.fetch(HOME=home, HF_HOME=None, XDG_CACHE_HOME=None)
    assert by_default.is_relative_to(home / ".cache/huggingface/hub")


def test_a_model_goes_into_the_hubs_cache_once(downloads, hub):
    cache = downloads.folder / "hf/hub/models--owner--llama"
    assert downloads.fetch() == cache / "snapshots" / hub.commit
    assert files_in(cache / "snapshots" / hub.commit) == MODEL
    assert len(hub.transfers()) == len(list((cache / "blobs").iterdir())) == len(MODEL)

    hub.commit = "2" * 40
    changed = {"tokenizer.json": b'{"changed": 1}'}
    downloads.files.update(changed)
    assert files_in(downloads.fetch()) == MODEL | changed
    assert len(hub.transfers()) == len(MODEL) + 1
    assert (cache / "refs/main").read_text() == hub.commit


def test_only_the_tokenizer_to_a_folder(downloads, hub):
    assert downloads.fetch("--tokenizer", "--to", "my assets", "--revision=refs/pr/1").name == "my assets"
    assert files_in(downloads.folder / "my assets") == TOKENIZER
    assert hub.requests[0].path.endswith("/revision/refs/pr/1")


def test_a_folder_keeps_good_weights_and_loses_wrong_ones(downloads, hub):
    folder = downloads.fetch("--to=model")
    (folder / OTHER_SHARD).write_bytes(b"some weights")
    assert files_in(downloads.fetch("--to=model")) == MODEL
    assert (len(hub.transfers(SHARD)), len(hub.transfers(OTHER_SHARD))) == (1, 2)


def test_the_token_goes_to_the_hub_alone(downloads, hub):
    hub.required_token = "hf_secret"
    assert "none is set" in downloads.error(REPO)
    message = downloads.error(REPO, HF_TOKEN="hf_wrong")
    assert "gated" in message
    assert "HF_TOKEN" in message
    assert "hf_wrong" not in message

    hub.requests.clear()
    result = downloads.run(REPO, HF_TOKEN="hf_secret\n")
    assert result.returncode == 0, result.stderr
    assert "hf_secret" not in result.stderr
    assert {(r.server, r.token) for r in hub.requests} == {("hub", "Bearer hf_secret"), ("storage", None)}

    (downloads.folder / "hf/token").write_text("hf_secret\n")
    downloads.fetch()
    assert "character" in downloads.error(REPO, HF_TOKEN="hf_a\r\nOther: header")


def test_the_other_variables_of_huggingface_hub(downloads, hub):
    hub.required_token = "hf_secret"
    token = {"HUGGING_FACE_HUB_TOKEN": "hf_secret"}
    assert "TRANSFORMERS_OFFLINE" in downloads.error(REPO, TRANSFORMERS_OFFLINE=1, **token)
    assert "withholds" in downloads.error(REPO, HF_HUB_DISABLE_IMPLICIT_TOKEN=1, **token)
    assert [request.token for request in hub.requests] == [None]
    cache = downloads.folder / "elsewhere"
    assert downloads.fetch(HUGGINGFACE_HUB_CACHE=cache, **token).is_relative_to(cache)


def test_a_file_that_only_xet_serves_names_the_remedy(downloads, hub):
    hub.claimed_sizes[SHARD] = 60 * 10**9
    hub.faults[SHARD] = [(400, {})]
    assert "hf download" in downloads.error(REPO)


def test_a_broken_transfer_goes_on_from_where_it_ended(downloads, hub):
    hub.faults[SHARD] = ["cut", (503, {}), "cut"]
    assert files_in(downloads.fetch()) == MODEL
    assert [r.range for r in hub.transfers(SHARD)] == [
        None,
        "bytes=200000-",
        "bytes=200000-",
        "bytes=300000-",
    ]


@pytest.mark.parametrize("fault", ["no ranges", (416, {})])
def test_a_server_that_cannot_resume(downloads, hub, fault):
    hub.faults[SHARD] = ["cut", fault]
    assert files_in(downloads.fetch()) == MODEL


def test_a_later_process_resumes(downloads, hub):
    downloads.kill_halfway()
    assert files_in(downloads.fetch()) == MODEL
    assert [r.range for r in hub.transfers(SHARD)] == [None, "bytes=200000-"]
    assert downloads.draft_sizes() == []


def test_a_damaged_draft_is_found_and_fetched_again(downloads, hub):
    downloads.kill_halfway()
    (draft,) = downloads.folder.rglob("*.part")
    draft.write_bytes(bytes(SHARD_BYTES // 2))
    assert files_in(downloads.fetch()) == MODEL


def test_the_start_of_an_older_file_is_not_continued(downloads, hub):
    hub.faults["original/tokenizer.model"] = ["cut", (404, {})]
    downloads.error(REPO, "--to=model")
    changed = {"original/tokenizer.model": b"Yg== 1\n"}
    downloads.files.update(changed)
    assert files_in(downloads.fetch("--to=model")) == MODEL | changed


def test_wrong_content_is_never_kept(downloads, hub):
    hub.faults[SHARD] = ["corrupt", "corrupt"]
    assert "SHA-256" in downloads.error(REPO, "--to=model")
    assert not list((downloads.folder / "model").glob(f"{SHARD}*"))


@pytest.mark.parametrize("headers", [{"Retry-After": 1}, {"RateLimit": '"resolvers";r=0;t=1'}])
def test_it_waits_as_long_as_a_429_asks(downloads, hub, headers):
    hub.faults["config.json"] = [(429, headers)]
    assert files_in(downloads.fetch()) == MODEL
    refused, served = hub.transfers("/config.json")
    assert served.time - refused.time >= 1


def test_processes_that_want_one_file_fetch_it_once(downloads, hub):
    hub.faults[SHARD] = ["stall"]
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(downloads.start()) for _ in range(4)]
        wait_until(lambda: sum(r.method == "HEAD" and r.server == "storage" for r in hub.requests) == 4)
        hub.go_on.set()
        for result in map(finish, processes):
            assert result.returncode == 0, result.stderr
            assert files_in(Path(result.stdout.strip())) == MODEL
    assert len(hub.transfers()) == len(MODEL)


def test_another_architecture_is_refused_before_its_weights(downloads, hub):
    downloads.files["config.json"] = json.dumps(CONFIG | {"model_type": "gemma2"}).encode()
    assert "gemma2" in downloads.error(REPO)
    assert hub.transfers(".safetensors") == []
    assert (downloads.fetch("--tokenizer") / "tokenizer.json").exists()


def test_a_file_outside_the_folder_is_refused(downloads):
    downloads.files["model.safetensors.index.json"] = b'{"weight_map": {"a": "../outside"}}'
    downloads.files["../outside"] = b"x"
    assert "../outside" in downloads.error(REPO, "--to=model")
    assert not (downloads.folder / "outside").exists()


def test_redirects_that_lead_nowhere(downloads, hub):
    hub.faults["config.json"] = [(302, {"Location": (downloads.folder / "local").as_uri()})]
    assert "not safe" in downloads.error(REPO)
    hub.faults["config.json"] = [(302, {"Location": "config.json"})] * 20
    assert "redirects more than" in downloads.error(REPO)


@pytest.mark.parametrize(
    ("arguments", "variables", "cause"),
    [
        ([], {}, "usage"),
        ([REPO, "--weights"], {}, "--weights"),
        ([REPO, "--to"], {}, "--to"),
        (["../llama"], {}, "not a repository's name"),
        (["owner/other"], {}, "404"),
        ([REPO], {"HF_HUB_OFFLINE": 1}, "HF_HUB_OFFLINE"),
        ([REPO], {"HF_ENDPOINT": "127.0.0.1"}, "HF_ENDPOINT"),
    ],
)
def test_refusals(downloads, arguments, variables, cause):
    assert cause in downloads.error(*arguments, **variables)


def test_a_hub_that_cannot_be_reached(downloads):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert f"{endpoint}/api/models/{REPO}/revision/main in 3 tries" in downloads.error(
            REPO, HF_ENDPOINT=endpoint
        )


def test_the_program_does_not_link_libcurl():
    assert "libcurl" not in run("ldd", TITAN).stdout
