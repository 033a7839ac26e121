"""burnish.sparse on a PyTorch model and optimizer of the user's own."""

import copy
import io
import logging
from collections import OrderedDict

import peers
import pytest
import torch

from burnish import sparse


def mlp():
    torch.manual_seed(0)
    layers = {
        "table": torch.nn.Embedding(10, 8),
        "fc1": torch.nn.Linear(8, 20),
        "fc2": torch.nn.Linear(20, 10),
    }
    return torch.nn.Sequential(OrderedDict(layers))


def wrap(model, *arguments, **options):
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    return sparse.configure_sparsity_wrapper(model, optimizer, *arguments, **options)


def train(model, optimizer, steps=1):
    for _ in range(steps):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(torch.arange(10)), torch.arange(10)).backward()
        optimizer.step()


def mask_of(optimizer, param):
    return optimizer.sparsity.state[param]["mask"]


@pytest.mark.parametrize(
    ("kind", "least", "most"),
    [("static", 0.8, 2), ("set", 0.3, 0.8), ("rigl", 0, 1e-3), ("gmp", 0, 1e-3)],
)
def test_a_student_finds_its_teachers_support(kind, least, most):
    torch.manual_seed(0)
    teacher = (torch.randn(4096) * (torch.randperm(4096) < 205)).view(64, 64)
    model = torch.nn.Linear(64, 64, bias=False)
    model.weight.data.normal_(0, 0.02)
    options = {"sparsity": 0.9} | (
        {} if kind == "static" else {"schedule": {"freq": 25, "stop": 750}}
    )
    if kind == "gmp":
        options["sparsity"] = lambda step: 0.9 - 0.9 * (1 - min(int(step) / 500, 1)) ** 3
    elif kind != "static":
        options["drop_fraction"] = {"type": "cosine", "init": 0.3, "half_period": 750}
    optimizer = sparse.configure_sparsity_wrapper(
        model, torch.optim.Adam(model.parameters(), 0.02), kind, **options
    )
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(1, (1000 - step) / 250)
    )
    for step in range(1, 1001):
        before, x = mask_of(optimizer, model.weight), torch.randn(128, 64)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(x), x @ teacher.T).backward()
        assert not model.weight.grad[~before].any()
        optimizer.step()
        scheduler.step()
        mask, state = mask_of(optimizer, model.weight), optimizer.state[model.weight]
        assert not any(
            x[~mask].any() for x in (model.weight, state["exp_avg"], state["exp_avg_sq"])
        )
        assert torch.equal(mask, before) or (step % 25 == 0 and step < 750)
        assert mask.sum() == 409 or (kind == "gmp" and step < 500)
    assert least <= ((model.weight - teacher).norm() / teacher.norm()) ** 2 < most


def test_rigl_grows_where_the_gradient_summed_over_micro_batches_is_largest():
    model = torch.nn.Linear(4, 1, bias=False)
    model.weight.data = torch.tensor([[5.0, 1, 0, 0]])
    optimizer = sparse.configure_sparsity_wrapper(
        model,
        torch.optim.SGD(model.parameters(), 0),
        "rigl",
        sparsity=0.5,
        init_method="from_zeros",
        schedule=1,
        drop_fraction=0.5,
    )
    for x in ([0, 0, 2, 3], [0, 0, 2, -2]):
        model(torch.tensor(x, dtype=torch.float)).backward()
    optimizer.step()
    assert mask_of(optimizer, model.weight).tolist() == [[True, False, True, False]]
    with pytest.raises(ValueError, match="none was recorded"):
        optimizer.step()


def test_a_nan_at_a_pruned_place_does_not_reach_the_gradient():
    model = torch.nn.Linear(2, 1, bias=False)
    model.weight.data = torch.tensor([[1.0, 0]])
    optimizer = wrap(model, "static", init_method="from_zeros")
    model.weight.backward(torch.tensor([[2, torch.nan]]))
    assert optimizer.param_groups[0]["params"][0].grad.tolist() == [[2, 0]]


def test_a_saved_run_resumes_bit_for_bit_and_refuses_other_groups():
    options = {"sparsity": [0.5, 0.7, 0.6], "schedule": 2, "seed": 3}
    model = mlp()
    optimizer = wrap(model, "set", **options)
    train(model, optimizer, 3)
    saved = io.BytesIO()
    torch.save([model.state_dict(), optimizer.state_dict()], saved)
    train(model, optimizer, 6)

    weights, state = torch.load(io.BytesIO(saved.getvalue()))
    assert state["sparsity"]["step"] == 3
    assert state["sparsity"]["state"].keys() == {"fc1.weight", "fc2.weight"}
    other = mlp()
    resumed = wrap(other, "set", **options)
    other.load_state_dict(weights)
    resumed.load_state_dict(state)
    train(other, resumed, 6)
    peers.assert_same_tensors(other.state_dict(), model.state_dict())
    for patterns in ("fc1.w", {"fc1.w": None, "fc2.w": None}):
        with pytest.raises(ValueError, match="group"):
            wrap(mlp(), "set", patterns, **options).load_state_dict(state)
    assert torch.equal(copy.deepcopy(model)(torch.arange(3)), model(torch.arange(3)))


def test_selection_gives_pairs_or_groups_and_leaves_its_arguments_alone():
    named = list(mlp().named_parameters())

    def names(pairs):
        return [name for name, _ in pairs]

    assert names(sparse.sparsity_param_groups(named, ["2.b", "1.w"])) == ["fc1.weight", "fc2.bias"]
    assert names(sparse.sparsity_param_groups(named, None, lambda _, p: len(p) == 20)) == [
        "fc1.weight",
        "fc1.bias",
    ]
    patterns = {"fc2": {"sparsity": 0.1}, "weight": None}
    first, second = sparse.sparsity_param_groups(named, patterns)
    assert (first["sparsity"], names(first["params"])) == (0.1, ["fc2.weight", "fc2.bias"])
    assert names(second["params"]) == ["table.weight", "fc1.weight"]
    assert patterns == {"fc2": {"sparsity": 0.1}, "weight": None}
    model = peers.tiny_model("mixtral")
    chosen = [
        name for name, p in model.named_parameters() if sparse.default_sparse_param_filter(name, p)
    ]
    assert chosen and all("proj" in name for name in chosen)


def test_each_group_is_logged_by_its_count_or_by_its_names(caplog):
    for level, ending in ((logging.INFO, "for 2 tensors."), (15, "for fc1.weight, fc2.weight.")):
        with caplog.at_level(level, "burnish.sparse"):
            caplog.clear()
            wrap(mlp(), "static", sparsity=0.5)
        assert caplog.messages == ['Sparsity static with {"seed":0,"sparsity":0.5} ' + ending]
    with pytest.raises(ValueError, match="no parameter"):
        sparse.configure_sparsity_optimizer(
            "static", mlp().named_parameters(), "conv", sparsity=0.5
        )
    assert caplog.records[-1].levelname == "WARNING"


def test_subclasses_and_functions_extend_the_interface():
    class PositiveSparsityOptimizer(sparse.DynamicSparsityOptimizer):
        def update_mask(self, p, mask, sparsity, group):
            survivors = sparse.make_mask_drop_minimum(p, mask, group["shed"])
            return sparse.make_mask_grow_maximum(-p.abs(), survivors, sparsity)

    class HalvingSchedule(sparse.HyperParameterSchedule):
        def __init__(self, first):
            self.first = first

        def __call__(self, step):
            return self.first / 2**step

    model = mlp().bfloat16()
    optimizer = wrap(
        model,
        "positive",
        "fc1.w",
        shed=0.5,
        schedule=lambda step: step < 2,
        sparsity={"type": "halving", "first": 0.5},
        init_method=lambda p, sparsity, *_: sparse.make_mask_topk_sparsity(p, sparsity),
    )
    assert torch.equal(
        model.fc1.weight.flatten().sort()[0][-20:],
        mlp().bfloat16().fc1.weight.flatten().sort()[0][-20:],
    )
    assert optimizer.sparsity.sparsities() == {"fc1.weight": (0.5, 0.5)}
    train(model, optimizer, 3)
    assert optimizer.sparsity.sparsities() == {"fc1.weight": (0.25, 0.25)}
    with pytest.raises(ValueError, match=r"Positive.*static, gmp, set, rigl, positive"):
        wrap(model, "Positive")


def test_the_newer_dialect_and_requires_dense():
    model = mlp()
    model.fc2.requires_dense = True
    optimizer = wrap(model, [{"param_filter": "fc*", "sparsity": 0.25}])
    assert optimizer.sparsity.sparsities() == {"fc1.weight": (0.25, 0.25), "fc1.bias": (0.25, 0.25)}


def test_weights_that_are_loaded_before_wrapping_survive_a_resume():
    model = mlp()
    state = wrap(model, "static", sparsity=0.9, seed=1).state_dict()
    other = copy.deepcopy(model)
    wrap(other, "static", sparsity=0.9, seed=2).load_state_dict(state)
    peers.assert_same_tensors(other.state_dict(), model.state_dict())


def test_the_models_own_zero_grad_forgets_a_skipped_gradient():
    results = []
    for skips in (False, True):
        model = mlp()
        optimizer = wrap(model, "rigl", sparsity=0.5, schedule=1, seed=0)
        for factor in [torch.inf] * skips + [1]:
            model.zero_grad()
            (factor * model(torch.arange(10)).square().sum()).backward()
        optimizer.step()
        results.append([state["mask"].tolist() for state in optimizer.sparsity.state.values()])
    assert results[0] == results[1]
