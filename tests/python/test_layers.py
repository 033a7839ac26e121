import runpy

import pytest
from product import ROOT

violations = runpy.run_path(ROOT / "scripts" / "check_layers.py")["violations"]


@pytest.mark.parametrize(
    ("name", "header", "allowed"),
    [
        ("model/layers/block.h", '"ops/ops.h"', True),
        ("model/layers/block.h", '"model/layers/stage.h"', True),
        ("model/layers/block.h", '"algorithms/stats/hessian.h"', False),
        ("runtimes/vllm.h", '"training/stage.h"', False),
        ("ops/ops.h", '"pipeline/job.h"', False),
        ("ops/ops.h", '"../pipeline/job.h"', False),
        ("backend/cpu/a.cpp", "<hwy/highway.h>", True),
        ("algorithms/a.cpp", "<hwy/highway.h>", False),
        ("misc/a.cpp", "<vector>", False),
    ],
)
def test_the_layering_check(name, header, allowed):
    assert (not list(violations(name, f"#include {header}\n"))) == allowed
