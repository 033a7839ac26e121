import shutil

import peers
import pytest
import torch
from adapters import fine_tuned
from product import EXECUTABLE, burnish_json, write_ids
from reading import reader


def pytest_sessionstart():
    if not EXECUTABLE.exists():
        pytest.exit("Run `make test`, which builds the product first.")
    torch.set_num_threads(1)  # Each core has tests of its own, and torch's idle threads spin.


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A float32 Llama with a tokenizer and a chat template. Tests must not change it."""
    folder = tmp_path_factory.mktemp("tiny")
    peers.tiny_model().save_pretrained(folder)
    peers.tiny_tokenizer().save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def unseen_kl(tiny, tmp_path_factory):
    """Measures a compressed copy of `tiny` on enough tokens to compare KL within about 1%."""
    rows = peers.random_rows([128] * 64, seed=1)
    flags = ["--dataset", write_ids(tmp_path_factory.mktemp("unseen") / "ids.jsonl", rows)]
    flags += ["--samples", len(rows), "--reference", tiny]
    return lambda folder: burnish_json("eval", folder, *flags, device="cpu")["kl"]


@pytest.fixture(scope="session")
def wide(tmp_path_factory):
    """For each element type, a one-block Llama with several FP8 blocks each way in every layer."""
    sizes = {"hidden_size": 256, "num_key_value_heads": 4, "num_hidden_layers": 1}
    folders = {}
    for dtype in ("bfloat16", "float16", "float32"):
        folders[dtype] = tmp_path_factory.mktemp(dtype)
        peers.tiny_model(**sizes).to(getattr(torch, dtype)).save_pretrained(folders[dtype])
    return folders


@pytest.fixture
def rows():
    return peers.random_rows([64, 17, 100, 33] * 7)


@pytest.fixture
def ids(tmp_path, rows):
    return write_ids(tmp_path / "ids.jsonl", rows)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def read(tiny, tmp_path):
    return reader(tiny, tmp_path)


@pytest.fixture(scope="session")
def lora(tiny, tmp_path_factory):
    """An adapter for the tiny Llama, and what peft merges it to. Tests must not change them."""
    folder = tmp_path_factory.mktemp("lora")
    tuned = fine_tuned(peers.load(tiny), target_modules="all-linear")
    tuned.save_pretrained(folder / "adapter")
    tuned.merge_and_unload().save_pretrained(folder / "merged")
    peers.tiny_tokenizer().save_pretrained(folder / "merged")
    return folder


@pytest.fixture
def adapter(lora, tmp_path):
    return shutil.copytree(lora / "adapter", tmp_path / "adapter")
