import runpy

import pytest
from product import ROOT

violations = runpy.run_path(ROOT / "scripts" / "check_layers.py")["violations"]


@pytest.mark.parametrize(
    ("name", "header", "allowed"),
    [
        ("nn/block.h", '"ops/ops.h"', True),
        ("nn/block.h", '"nn/stage.h"', True),
        ("nn/block.h", '"stats/hessian.h"', False),
        ("ops/ops.h", '"context/job.h"', False),
        ("ops/ops.h", '"../context/job.h"', False),
        ("backend/cpu/a.cpp", "<hwy/highway.h>", True),
        ("solvers/a.cpp", "<hwy/highway.h>", False),
        ("misc/a.cpp", "<vector>", False),
    ],
)
def test_the_layering_check(name, header, allowed):
    assert (not list(violations(name, f"#include {header}\n"))) == allowed
