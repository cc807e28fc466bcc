"""What an audit knows of single records, and so writes only on request."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from privaudit.audit.data.records import Records, join
from privaudit.audit.inference.context import Context
from privaudit.audit.inference.outcome import Grid
from privaudit.audit.run import AuditOutcome
from privaudit.pipelines.config.request import Request
from privaudit.pipelines.state.store import Store

SHOWN = 10


def write_private(
    outcome: AuditOutcome, context: Context, request: Request, store: Store, out: Path
) -> list[Path]:
    """Write what was asked for. What could not be is noted in the result."""
    texts = request.texts and context.all_members
    scored = request.scores and join([context.members, context.non_members])
    shown = {"scores": scored, "answers": context.asked, "recited": texts, "candidates": texts}
    written = []
    for name, records in shown.items():
        if isinstance(records, Records) and name in outcome.tables:
            store.write_private(path := out / f"{name}.csv", outcome.tables[name], records)
            written.append(path)
    if (request.scores or context.asked) and not outcome.tables.keys() & {"scores", "answers"}:
        outcome.result.warnings.append(
            "No private file was written, because no attack scored every record."
        )
    if request.reconstructions:
        written += [write_grid(grid, store, out / f"{n}.png") for n, grid in outcome.grids.items()]
        if not outcome.grids:
            advice = "No image was rebuilt. That takes the check inversion or update."
            outcome.result.warnings.append(advice)
    if isinstance(texts, Records):
        from privaudit.reports.render import render_texts

        with store.private_file(path := out / "texts.html", texts) as file:
            file.write(render_texts(best_texts(outcome.tables)).encode(errors="replace"))
        written.append(path)
    return written


def write_grid(grid: Grid, store: Store, path: Path, *, heat: bool = False) -> Path:
    from privaudit.reports.charts import image_grid

    with store.private_file(path, grid.shown) as file:
        image_grid(grid.rows, heat=heat).savefig(file, format="png", dpi=130)
    return path


def best_texts(tables: Mapping[str, pd.DataFrame]) -> dict[str, list[str]]:
    """The first ten of each ranking, and the longest recitals."""
    found = {"From prefixes": list(tables.get("recited", pd.DataFrame({"text": []})).text)}
    if (table := tables.get("candidates")) is not None:
        for (sampler, ranking), rows in table.groupby(["sampler", "ranking"], sort=False):
            found[f"Sampler {sampler}, ranking {ranking}"] = list(rows.text)
    return {title: texts[:SHOWN] for title, texts in found.items() if texts}
