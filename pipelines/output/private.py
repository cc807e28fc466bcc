"""What an audit knows of single records, and so writes only on request."""

from pathlib import Path

from privaudit.audit.data.records import join
from privaudit.audit.inference.context import Context
from privaudit.audit.schema.result import Result
from privaudit.pipelines.state.store import Store


def write_tables(
    context: Context, store: Store, out: Path, result: Result, *, scores: bool
) -> list[Path]:
    asked = {
        "scores": scores and join([context.members, context.non_members]),
        "answers": context.asked,
    }
    written = []
    for name, records in asked.items():
        if records and name in context.private:
            store.write_private(out / f"{name}.csv", context.private[name], records)
            written.append(out / f"{name}.csv")
    if any(asked.values()) and not written:
        result.warnings.append(
            "No private file was written, because no attack scored every record."
        )
    return written


def write_grids(context: Context, store: Store, out: Path, result: Result) -> list[Path]:
    from privaudit.reports.charts import image_grid

    for name, grid in context.grids.items():
        with store.private_file(out / f"{name}.png", grid.shown) as file:
            image_grid(grid.rows).savefig(file, format="png", dpi=130)
    if not context.grids:
        result.warnings.append("No image was rebuilt. That takes the check inversion or update.")
    return [out / f"{name}.png" for name in context.grids]
