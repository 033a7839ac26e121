"""A short run of each fuzz target, the same every time. `make fuzz` is the long one."""

import pytest
from product import ROOT, run

PROGRAM = ROOT / "build" / "release" / "burnish_fuzz"
READERS = sorted(path.stem for path in (ROOT / "tests" / "fuzz" / "seeds").iterdir())
RUNS = 3_000

pytestmark = pytest.mark.skipif(not PROGRAM.exists(), reason="libFuzzer is not installed")


def fuzz(reader, folder, *flags):
    flags = [*flags, "-rss_limit_mb=0"]  # A child's peak starts from that of pytest.
    return run(ROOT / "tests" / "fuzz" / "run", PROGRAM, reader, folder, *flags, errors="replace")


@pytest.mark.parametrize("reader", READERS)
def test_every_seed_is_accepted(reader, tmp_path):
    fuzz(reader, tmp_path, "--strict", "-runs=0")


@pytest.mark.parametrize("reader", READERS)
def test_a_mutated_seed_is_read_or_refused(reader, tmp_path):
    result = fuzz(
        reader, tmp_path, "-seed=1", "-reload=0", "-entropic=0", "-mutate_depth=2", f"-runs={RUNS}"
    )
    assert f"Done {RUNS} runs" in result.stderr
