"""Draws KL against size from the results of accuracy.py. It needs matplotlib."""

import argparse
import json
from pathlib import Path
from statistics import mean

import matplotlib.pyplot as plt
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

# Each series has a colour, a matplotlib format string and the names of its results.
SERIES = {
    "llm-compressor, no data": ("#777777", "x", ["W4A16 without data/peer rtn"]),
    "llm-compressor, GPTQ": ("#777777", "o--", ["W3A16/peer gptq", "W4A16/peer gptq"]),
    "llm-compressor, GPTQ tuned": (
        "#777777",
        "d:",
        ["W3A16/peer gptq tuned", "W4A16/peer gptq tuned"],
    ),
    "auto-round, 50 steps": ("#d55e00", "^--", ["W3A16/auto-round", "W4A16/auto-round"]),
    "Burnish search, no data": ("#0072b2", "x", ["W4A16 without data/search"]),
    "Burnish refine": ("#0072b2", "o-", ["W3A16/refine", "W4A16/refine"]),
    "Burnish distill and --fit": (
        "#009e73",
        "s-",
        ["W3A16/distill", "W3A16 to W4A16/fit", "W4A16/distill"],
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    results = json.loads(options.results.read_text())
    models = list(dict.fromkeys(name.split("/")[0] for name in results))

    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "burnish", "font.size": 9}
    figure, (panels,) = plt.subplots(
        ncols=len(models), figsize=(9, 3.8), layout="constrained", squeeze=False
    )
    for model, panel in zip(models, panels, strict=True):
        for label, (colour, style, names) in SERIES.items():
            points = [results[key] for name in names if (key := f"{model}/{name}") in results]
            sizes = [point["bits"] for point in points]
            losses = [mean(point["kl"]) for point in points]
            panel.plot(sizes, losses, style, color=colour, label=label, markersize=5)
        panel.set(title=model, xlabel="bits per weight", yscale="log")
        panel.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        panel.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        panel.yaxis.set_minor_formatter(NullFormatter())
        panel.grid(color="#e6e6e6")
    panels[0].set_ylabel("KL to the dense model (lower is better)")
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    figure.savefig(options.picture, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
