"""Derives the facts about one architecture, by having each runtime load probes of it."""

import copy
import functools
import re
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import loads
import probes
import tracing
from loads import LOADS, MISREADS, REFUSES, RUNTIMES, UNKNOWN
from probes import EXPERT, PROJECTIONS, Layout

KINDS = ("packed", "fp8", "nvfp4", "asymmetric", "int8", "mxfp4", "mxfp8")
VLLM_KINDS = (*KINDS, "awq", "gptq")  # transformers needs other packages for these two.
# A kind is not tried on the layers that fail in the kind whose tensors are most like its own.
RELATIVES = dict.fromkeys(("asymmetric", "awq", "gptq"), "packed")
RELATIVES |= {"int8": "fp8", "mxfp8": "fp8", "mxfp4": "nvfp4"}
OUTSIDE_BLOCKS = re.compile(r"vis|audio|tower|projector|connector|lm_head")
EXPERTS = "experts"  # The unit that holds all routed experts.
# With this type for its language model, transformers stacks experts as it loads them.
STACKING_TEXT_TYPE = "qwen3_moe"


class Prober:
    def __init__(self, model, say, expected_in_vllm):
        """`expected_in_vllm` says that vLLM has a class for checkpoints like this one."""
        self.model, self.say, self.expected_in_vllm = model, say, expected_in_vllm
        self.blocks = probes.text_config(model.config).get("num_hidden_layers") or 0
        self.expert_modules = [each for each in model.matrices if EXPERT.match(each)]
        self.mtp = {each for each in model.matrices if self._is_mtp(each)}
        self.projections = self._stored_projections()
        self.joined, self.text_type = False, None
        self.fails = {runtime: {} for runtime in RUNTIMES}
        self.layer_fails = defaultdict(lambda: {runtime: {} for runtime in RUNTIMES})
        self.cannot_dequantize = KINDS
        self.layouts = {}  # What each runtime makes of each layout of dense experts.
        self.dense, self.traces, self.renames = {}, {}, []

    def _is_mtp(self, module):
        past = re.match(r"((model|language_model)\.)*layers\.(\d+)\.", module)
        counts_mtp = any(
            "nextn" in key or "mtp" in key for key in probes.text_config(self.model.config)
        )
        return "mtp" in module or bool(past and counts_mtp and int(past[3]) >= self.blocks)

    def _stored_projections(self):
        leaves = {EXPERT.match(each)[3] for each in self.expert_modules}
        order = ("gate_proj", "w1", "up_proj", "w3", "down_proj", "w2")
        return tuple(each for each in order if each in leaves)

    def _tensors(self, kind, quantized, layout):
        model = self.model
        tensors = dict(model.others)
        for module, matrix in model.matrices.items():
            parts = {"weight": model.oriented(module, matrix)}
            if module in quantized:
                parts = model.encoded(module, kind)
            tensors |= {f"{module}.{suffix}": tensor for suffix, tensor in parts.items()}
        blocks = defaultdict(set)
        for module in self.expert_modules:
            if module not in quantized:
                blocks[EXPERT.match(module)[1], module in self.mtp].add(EXPERT.match(module)[3])
        for (experts, is_mtp), leaves in blocks.items():
            if (own := model.layout if is_mtp else layout).stacks:
                model.restack(tensors, experts, [x for x in self.projections if x in leaves], own)
        return tensors

    def load(self, runtime, kind=None, quantized=frozenset(), layout=None, inspect=None, **section):
        """With a `kind` and nothing quantized, the config ignores every layer."""
        config = copy.deepcopy(self.model.config)
        tensors = self._tensors(kind, quantized, layout or self.model.layout)
        if quantized & set(self.expert_modules):
            if self.joined and runtime == "vllm":
                probes.join_experts(tensors)
            if self.text_type:
                config["text_config"]["model_type"] = self.text_type
        if kind:
            dense, heads = None, set()
            if quantized:
                trace = self.traces[runtime]
                taken = {name for each in quantized for name in [each, *trace.names.get(each, ())]}
                # Burnish gives AWQ's and GPTQ's lists the stored names alone.
                loaded = trace.linears if kind in KINDS else {"lm_head"}
                dense = (loaded | self.model.matrices.keys()) - taken
                heads = {name for name in taken if name.endswith("lm_head")}
            config["quantization_config"] = probes.quantization_config(kind, dense, heads) | section
        with tempfile.TemporaryDirectory() as folder:
            probes.write(Path(folder), self.model, config, tensors)
            return loads.load(runtime, folder, inspect)

    def status(self, runtime, kind, quantized=frozenset(), layout=None, **section):
        got = self.load(runtime, kind, quantized, layout, **section)
        status, reason = loads.compare(got, self.dense[runtime], tolerance=0)
        if status != LOADS:
            what = sorted({tracing.split_indices(each)[0] for each in quantized})
            what = f"{what[0]} and {len(what) - 1} more" if what else layout
            self.say(f"{runtime} {status} {what} as {kind or 'dense'}: {reason}")
        return status

    def probe_dense(self, runtime):
        """Returns whether there is a load to compare the probes with."""
        for kind, key in ((None, "dense"), ("fp8", "quantized")):
            got = self.dense[runtime] = self.load(runtime, kind)
            status, reason = loads.compare(got, loads.Load(weights=got.weights), tolerance=0)
            if status == LOADS:
                return True
            self.say(f"{runtime} {status} the {key} model as it is published: {reason}")
            # Then the tiny checkpoint is more likely at fault than vLLM.
            doubtful = runtime == "vllm" and self.expected_in_vllm and status == REFUSES
            self.fails[runtime][key] = UNKNOWN if doubtful else status
        return False

    def probe_layouts(self, runtimes):
        if not set(self.expert_modules) - self.mtp:
            return
        plain = ("gate_up_proj" if len(self.projections) == 3 else "up_proj", "down_proj")
        stacked = Layout(tuple(f"experts.{each}" for each in plain))
        for layout in dict.fromkeys([self.model.layout, Layout(), stacked]):
            published = self.layouts.get(self.model.layout, {}).values()
            if (
                layout.stacks
                and published
                and all(x == LOADS for y in published for x in y.values())
            ):
                continue
            self.layouts[layout] = {
                runtime: self._probe_layout(runtime, layout) for runtime in runtimes
            }

    def _probe_layout(self, runtime, layout):
        found = {kind: self.status(runtime, kind, layout=layout) for kind in ("packed", "fp8")}
        if layout != self.model.layout:
            found["dense"] = self.status(runtime, None, layout=layout)
        return found

    def dense_layout(self, runtime, kind):
        """A layout in which the runtime takes dense experts beside layers of that kind."""
        beside = "fp8" if kind in ("fp8", "mxfp8") else "packed"
        good = (each for each, found in self.layouts.items() if found[runtime][beside] == LOADS)
        return next(good, self.model.layout)

    def trace(self, runtime):
        matrices = self.model.matrices
        layout = self.dense_layout("vllm" if runtime == "draft" else runtime, "fp8")

        def load(renames):
            def inspect(loaded, weights):
                if runtime == "transformers":
                    return tracing.trace_transformers(
                        matrices, self.projections, loaded, weights
                    ), []
                return tracing.trace_vllm(matrices, loaded, weights), renames

            return self.load(runtime, "fp8", layout=layout, inspect=inspect)

        got = tracing.recording_renames(load)
        status, reason = loads.compare(got, self.dense.get(runtime, got), tolerance=0)
        if status != LOADS:
            self.say(f"{runtime} {status} a config that ignores everything: {reason}")
            self.fails.get(runtime, {})["quantized"] = status
        if got.seen:
            self.traces[runtime], renames = got.seen
            self.renames = renames if runtime == "vllm" else self.renames
        return status == LOADS

    @functools.cached_property
    def units(self):
        """The layers that are quantized together: those that vLLM fuses, in every block."""
        unit_of = {}
        vllm = self.traces.get("vllm", tracing.Trace())
        kinds = self.traces.get("transformers", tracing.Trace()).kinds
        for module in self.model.matrices.keys() - self.mtp:
            if kinds.get(module) != "embedding":
                name = (vllm.names.get(module) or [module])[0]
                unit_of[module] = (
                    EXPERTS if EXPERT.match(module) else tracing.split_indices(name)[0]
                )
        units = defaultdict(set)
        for module, unit in unit_of.items():
            units[unit].add(module)
        return {unit: frozenset(units[unit]) for unit in sorted(units)}

    def known_failure(self, runtime, modules):
        """What the trace alone shows: a layer for which a runtime builds no quantized module."""
        trace = self.traces[runtime]
        if runtime == "vllm" and any(trace.names.get(each) == [] for each in modules):
            return MISREADS
        if any(trace.kinds.get(each) in ("conv1d", "parameter") for each in modules):
            return MISREADS
        if any(self.model.matrices[each].shape[1] % probes.GROUP for each in modules):
            return UNKNOWN
        return None

    def failure(self, runtime, kind, units, **section):
        quantized = frozenset().union(*(self.units[each] for each in units))
        status = self.status(runtime, kind, quantized, self.dense_layout(runtime, kind), **section)
        return status if status != LOADS else None

    def blame(self, runtime, kind, units, beside=()):
        """Halves a failing list of units until each failure has one. `beside` is quantized too."""
        status = units and self.failure(runtime, kind, [*units, *beside])
        if not status or len(units) == 1:
            return dict.fromkeys(units, status) if status else {}
        found = {}
        for half in (units[: len(units) // 2], units[len(units) // 2 :]):
            found |= self.blame(runtime, kind, half, beside)
        return found or dict.fromkeys(units, status)

    def choose_expert_layout(self, runtime):
        """Tries the other layout that the runtime may want, if plain quantized experts fail."""
        if EXPERTS not in self.units or not self.failure(runtime, "packed", [EXPERTS]):
            return
        if runtime == "vllm":
            self.joined = self.projections == PROJECTIONS
            self.joined = self.joined and not self.failure(runtime, "packed", [EXPERTS])
        elif "text_config" in self.model.config:
            self.text_type = STACKING_TEXT_TYPE
            if self.failure(runtime, "packed", [EXPERTS]):
                self.text_type = None

    def _untried(self, kind, units):
        """The units that the probes cannot store in that kind, or that Burnish never would."""

        def is_untried(unit):
            odd = any(len(self.model.matrices[each]) % 8 for each in self.units[unit])
            return odd or (kind not in KINDS and OUTSIDE_BLOCKS.search(unit))

        return [unit for unit in units if RELATIVES.get(kind) == "packed" and is_untried(unit)]

    def _failures(self, runtime, kind, units, beside, earlier):
        """The units that fail in one kind of storage, given those that failed in `earlier` ones."""
        failed = dict.fromkeys(self._untried(kind, units), UNKNOWN)
        units = [unit for unit in units if unit not in failed]
        suspects = [unit for unit in units if any(unit in each for each in earlier.values())]
        for unit in suspects:  # What has failed once is likely to fail again.
            inherited = earlier.get(RELATIVES.get(kind), {}).get(unit)
            failed |= {unit: inherited} if inherited else self.blame(runtime, kind, [unit], beside)
        rest = [unit for unit in units if unit not in suspects]
        status = rest and self.failure(runtime, kind, rest + beside)
        if not status:
            if beside and rest and kind in ("packed", "fp8"):
                self._probe_beside_dense_experts(runtime, kind, rest)
            return failed
        if kind in RELATIVES or (kind in KINDS and self.failure(runtime, kind, [])):
            self.fails[runtime][kind] = status
            return {}
        return failed | self.blame(runtime, kind, rest, beside)

    def _probe_beside_dense_experts(self, runtime, kind, units):
        """A loader may take quantized layers only if the experts are quantized too."""
        if status := self.failure(runtime, kind, units):
            for found in self.layouts.values():
                if found[runtime][kind] == LOADS:
                    found[runtime][kind] = status

    def probe_layers(self, runtime):
        known = {unit: self.known_failure(runtime, self.units[unit]) for unit in self.units}
        units = [unit for unit in self.units if not known[unit] and unit != EXPERTS]
        has_experts = EXPERTS in self.units and not known[EXPERTS]
        of_experts = {
            kind: has_experts and self.failure(runtime, kind, [EXPERTS]) for kind in KINDS
        }
        failures = {}
        for kind in VLLM_KINDS if runtime == "vllm" else KINDS:
            if kind not in KINDS and EXPERTS in self.units:  # The tests cannot decode such experts.
                self.fails[runtime][kind] = UNKNOWN
            elif RELATIVES.get(kind) in self.fails[runtime]:
                self.fails[runtime][kind] = self.fails[runtime][RELATIVES[kind]]
            else:
                beside = [EXPERTS] if has_experts and not of_experts[kind] else []
                failures[kind] = self._failures(runtime, kind, units, beside, failures)
        tried = [kind for kind in failures if kind not in self.fails[runtime]]
        for unit, modules in self.units.items():
            statuses = of_experts if unit == EXPERTS else {x: failures[x].get(unit) for x in tried}
            if known[unit] or len(set(statuses.values())) == 1:
                statuses = {"quantized": known[unit] or next(iter(statuses.values()))}
            for module in modules:
                self.layer_fails[module][runtime] = without_defaults(statuses)

    def probe_dequantizing(self):
        """With `dequantize` in the config, transformers decodes linear layers as it loads them."""
        units = [unit for unit in self.units if unit != EXPERTS]
        units = [unit for unit in units if not self.known_failure("transformers", self.units[unit])]

        def fails(kind):
            tried = [unit for unit in units if unit not in self._untried(kind, units)]
            return not tried or self.failure("transformers", kind, tried, dequantize=True)

        self.cannot_dequantize = [kind for kind in KINDS if fails(kind)]

    def run(self):
        working = [runtime for runtime in RUNTIMES if self.probe_dense(runtime)]
        if "vllm" in working and self.model.layout.stacks and self.trace("vllm"):
            wanted = self.traces["vllm"].projections
            if len(wanted) == len(self.projections) and wanted != self.projections:
                self.model.rename_projections(wanted)
                self.expert_modules = [each for each in self.model.matrices if EXPERT.match(each)]
                self.projections = wanted
        self.probe_layouts(working)
        working = [runtime for runtime in working if self.trace(runtime)]
        if "vllm" in working and self.mtp:
            self.trace("draft")
        for runtime in working[::-1]:
            self.choose_expert_layout(runtime)
            self.probe_layers(runtime)
        if "transformers" in working:
            self.probe_dequantizing()

    def _layer_facts(self, module, indices):
        def patterns(runtime):
            names = self.traces.get(runtime, tracing.Trace()).names.get(module, [])
            return tuple(tracing.name_pattern(name, indices, self.blocks) for name in names)

        if module in self.mtp:
            return {"kind": "mtp", "transformers": (), "vllm": patterns("draft")}
        facts = {runtime: patterns(runtime) for runtime in RUNTIMES}
        facts["kind"] = self.traces.get("transformers", tracing.Trace()).kinds.get(module)
        facts["fails"] = copy.deepcopy(self.layer_fails[module])
        if facts["kind"] == "embedding" and "vllm" in self.traces and not facts["vllm"]:
            facts["fails"]["vllm"] = {"quantized": MISREADS}
        return facts

    def layers(self):
        """By the pattern of a stored name. It keeps its last index if a runtime's name loses it."""
        groups = defaultdict(list)
        for module in self.model.matrices:
            pattern, indices = tracing.split_indices(module)
            if module in self.mtp and "mtp" not in module:
                pattern, indices[0] = pattern.replace("#", "@", 1), indices[0] - self.blocks
            groups[pattern].append((indices, self._layer_facts(module, indices)))
        layers = {}
        for pattern, members in groups.items():
            names = [name for _, facts in members for each in RUNTIMES for name in facts[each]]
            if all(len(re.findall("[#@]", x)) == len(members[0][0]) for x in names if x):
                layers[pattern] = _merged(pattern, [facts for _, facts in members])
                continue
            by_last = defaultdict(list)
            for indices, facts in members:
                by_last[str(indices[-1]).join(pattern.rsplit("#", 1))].append(facts)
            layers |= {key: _merged(key, facts) for key, facts in by_last.items()}
        return dict(sorted(layers.items()))

    def weightless(self, layers):
        taken = set(layers)
        for facts in layers.values():
            taken |= {facts.get("transformers"), *facts.get("vllm", ())}
            if facts.get("kind") != "mtp":
                taken |= {name.replace("@", "#") for name in facts.get("vllm", ())}
        linears = {
            name for each in RUNTIMES if each in self.traces for name in self.traces[each].linears
        }
        patterns = {name: tracing.split_indices(name)[0] for name in linears}
        taken |= {tracing.split_indices(name)[0] for name in taken if name}
        return sorted({pattern for name, pattern in patterns.items() if pattern not in taken})

    def facts(self):
        config = self.model.config
        text = probes.text_config(config)
        layers = self.layers()
        experts = {
            "projections": self.projections,
            "interleaved": self.model.interleaved,
            "joined": self.joined,
            "text_type": self.text_type,
            "dense_layouts": [
                {"stacks": layout.stacks}
                | without_defaults({"transposed": layout.transposed, "fails": found})
                for layout, found in self.layouts.items()
            ],
        }
        return without_defaults(
            {
                "class": config["architectures"][0],
                "model_type": config["model_type"],
                "text_type": text is not config and text.get("model_type"),
                "fails": self.fails,
                "cannot_dequantize": self.cannot_dequantize,
                "experts": self.layouts and experts,
                "vllm_renames": self.renames,
                "weightless": self.weightless(layers),
            }
        ) | {"layers": layers}


def without_defaults(facts):
    """Leaves out what is empty, false or "loads", at any depth of dictionaries."""
    facts = {key: without_defaults(x) if isinstance(x, dict) else x for key, x in facts.items()}
    return {key: value for key, value in facts.items() if value and value != LOADS}


def _merged(pattern, members):
    """Blocks may differ: a runtime may drop a layer in some, or fuse it only in some."""

    def most_usual(key):
        values = Counter(facts[key] for facts in members if facts[key])
        return [value for value, _ in values.most_common()]

    kind = [*most_usual("kind"), "linear"][0]
    fails = {runtime: {} for runtime in RUNTIMES}
    for facts in members:
        for runtime, statuses in facts.get("fails", {}).items():
            fails[runtime] |= statuses
    fused_first = sorted(most_usual("vllm"), key=len, reverse=True)
    names = {
        "transformers": [*most_usual("transformers"), ("",)][0][0],
        "vllm": list(dict.fromkeys(name for each in fused_first for name in each)),
    }
    names = {runtime: own for runtime, own in names.items() if own not in (pattern, [pattern])}
    return (
        without_defaults({"kind": kind != "linear" and kind})
        | names
        | without_defaults({"fails": fails})
    )
