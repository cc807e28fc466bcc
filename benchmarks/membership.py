"""Power against cost: privaudit beside other tools, on the same targets in the same run.

    python -m benchmarks.membership --data FOLDER --plot power.png

FOLDER holds adult/adult.csv and cifar10/train.parquet, as docs/benchmarks.md describes them.
SACRO-ML and ART come with the extra `benchmarks`.
"""

import argparse
import sys
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from benchmarks.targets import SETTINGS
from benchmarks.tools import FILES, TOOLS


def measure(data: Path, targets: list[str], tools: list[str], seeds: int) -> pd.DataFrame:
    rows = []
    for name in targets:
        setting = SETTINGS[name](data)
        for seed in range(seeds):
            target, one_training = setting.fit(setting.member, seed)
            for tool in tools:
                for row in TOOLS[tool](setting, target, seed):
                    rows.append({"target": name, **row, "trainings": row["seconds"] / one_training})
                    print(rows[-1], file=sys.stderr, flush=True)
    return pd.DataFrame(rows)


def table(rows: pd.DataFrame) -> str:
    lines = [
        "| Target | Attacker has | Tool | Models | Seconds | In trainings | AUC | TPR | Range |",
        "|---" * 9 + "|",
    ]
    for (target, holds, tool), seeds in rows.groupby(["target", "holds", "tool"], sort=False):
        mean = seeds.mean(numeric_only=True)
        lines.append(
            f"| {target} | {holds} | {tool} | {mean.models:.0f} | {mean.seconds:.1f} "
            f"| {mean.trainings:.1f} | {mean.auc:.3f} | {mean.tpr:.1%} "
            f"| {seeds.tpr.min():.1%} to {seeds.tpr.max():.1%} |"
        )
    return "\n".join(lines)


def plot(rows: pd.DataFrame, path: Path) -> None:
    rows = rows.assign(tool=rows.tool.mask(rows.holds == FILES, rows.tool + ", with the files"))
    tools, targets = list(rows.tool.unique()), rows.groupby("target", sort=False)
    figure = Figure((4.2 * len(targets), 4.6), layout="constrained")
    handles = {}
    for axes, (target, found) in zip(
        figure.subplots(1, len(targets), squeeze=False)[0], targets, strict=True
    ):
        for tool, seeds in found.groupby("tool", sort=False):
            place = tools.index(tool)
            style = {
                "color": f"C{place}",
                "marker": "*" if tool.startswith("privaudit") else "osD^vP"[place % 6],
                "s": 160 if tool.startswith("privaudit") else 36,
            }
            handles[tool] = axes.scatter(
                seeds.seconds.clip(lower=0.5), 100 * seeds.tpr, alpha=0.8, **style
            )
        axes.set(
            title=target,
            xscale="log",
            xlabel="Seconds",
            ylabel="Members found at 1% false alarms (%)",
            ylim=0,
        )
        axes.grid(alpha=0.3)
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--targets", nargs="+", choices=SETTINGS, default=["forest", "lenet"])
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=list(TOOLS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    rows = measure(options.data, options.targets, options.tools, options.seeds)
    print(table(rows))
    if options.plot:
        plot(rows, options.plot)


if __name__ == "__main__":
    main()
