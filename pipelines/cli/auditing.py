"""The commands that train and audit a model."""

import shlex
import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from privaudit.pipelines.cli import terminal
from privaudit.pipelines.cli.options import (
    ATTACKS,
    DATA,
    OUTPUT,
    Classes,
    Device,
    Drop,
    ExitZero,
    Fresh,
    Graph,
    Id,
    JobFile,
    Junit,
    Label,
    Members,
    ModelUri,
    NonMembers,
    Out,
    PolicyFile,
    Ray,
    RecipeSpec,
    Scores,
    Seed,
    Subject,
    Summary,
    TaskName,
    Text,
    UpdateRecords,
    Workers,
    data_options,
    flag,
    listed,
    option,
    running_options,
)
from privaudit.pipelines.cli.session import exit_by, using_mlflow
from privaudit.pipelines.registry.needs import Need

app = typer.Typer()
LANGUAGE = "Language models"


@app.command()
def demo(
    out: Annotated[Path, Option(help="Where to put its data and reports.", metavar="DIR")] = Path(
        "privaudit-demo"
    ),
) -> None:
    """Train a model that leaks and one that does not, audit both, and put them to the gate."""
    with using_mlflow():
        from privaudit.pipelines.cli.demo import run_demo

        run_demo(out)


@app.command()
def train(
    context: typer.Context,
    job: Annotated[Path, Argument(metavar="JOB.yaml", help="What to train, and on which data.")],
    label: Label = None,
    id_column: Id = None,
    subject: Subject = None,
    text: Text = None,
    previous: Annotated[
        str | None, option("Update this version on --update-records.", DATA, "MODEL")
    ] = None,
    update_records: UpdateRecords = None,
    recipe: RecipeSpec = None,
    seed: Seed = None,
    workers: Workers = None,
    device: Device = None,
    ray: Ray = None,
) -> None:
    """Train a model, and register it with its recipe and lineage."""
    with using_mlflow(), terminal.progress_bars() as progress:
        from privaudit.pipelines.commands.train import command, update
        from privaudit.pipelines.config.job import with_options

        merged = with_options(
            job,
            data_options(context),
            running_options(context),
            recipe=recipe,
            seed=seed,
            update={"previous": previous, "records": update_records},
        )
        updates = merged.update.previous or merged.update.records
        trained = (update.update if updates else command.train)(merged, progress)
    terminal.show_training(trained)
    terminal.say(f"Next: privaudit audit {shlex.quote(trained.version.uri)}")


@app.command()
def audit(
    context: typer.Context,
    model: ModelUri,
    members: Members = None,
    non_members: NonMembers = None,
    graph: Graph = None,
    label: Label = None,
    id_column: Id = None,
    subject: Subject = None,
    sensitive: Annotated[
        list[str] | None, option("A column to give results by. May repeat.", DATA, "COL")
    ] = None,
    text: Text = None,
    drop: Drop = None,
    classes: Classes = None,
    task: TaskName = None,
    checks: Annotated[
        str | None,
        option(
            "Default: membership and stored_records, extraction for a language model, link for a "
            "graph.",
            ATTACKS,
            "NAME,…|all",
        ),
    ] = None,
    attacks: Annotated[
        str | None, option("Attacks to run. 'default,shadow' adds one.", ATTACKS, "NAME,…|all")
    ] = None,
    references: Annotated[
        int | None,
        option("Default: 4, or 12 quick ones; twice that if the verdict is open.", ATTACKS, "N"),
    ] = None,
    full_references: Annotated[
        bool, flag("--full-references", "Train a network's references for all its epochs.", ATTACKS)
    ] = False,
    fpr_budget: Annotated[
        float | None,
        option("False alarms that tuned thresholds allow. Default: 0.01.", ATTACKS, "RATE"),
    ] = None,
    query_budget: Annotated[
        int | None, option("Queries a record in the boundary attack. Default: 1000.", ATTACKS, "N")
    ] = None,
    boundary_records: Annotated[
        int | None, option("Records in the boundary attack. Default: 1000.", ATTACKS, "N")
    ] = None,
    shadow_data: Annotated[
        Path | None, option("Another data set for ml_leaks_2, or graph for link.", ATTACKS, "FILE")
    ] = None,
    update_records: UpdateRecords = None,
    shadow_updates: Annotated[
        int | None,
        option("Updates that the update check practises on. Default: 3000.", ATTACKS, "N"),
    ] = None,
    base: Annotated[
        str | None,
        option("The model that it was fine-tuned from, if it does not say.", LANGUAGE, "MODEL"),
    ] = None,
    compare: Annotated[
        str | None,
        option("A small and a medium model to rank by. Default: the base.", LANGUAGE, "MODEL,…"),
    ] = None,
    samples: Annotated[int | None, option("For each sampler. Default: 32.", LANGUAGE, "N")] = None,
    sample_tokens: Annotated[int | None, option("Default: 256.", LANGUAGE, "N")] = None,
    prompts: Annotated[
        Path | None, option("Web text to cut prompts from: a WET or text file.", LANGUAGE, "FILE")
    ] = None,
    corpus: Annotated[
        Path | None,
        option("Training text to confirm samples against, besides the members.", LANGUAGE, "FILE"),
    ] = None,
    most_texts: Annotated[
        int | None, option("Test only so many texts, for a quick look.", LANGUAGE, "N")
    ] = None,
    texts: Annotated[
        bool, flag("--texts", "Write what came back to private files in --out.", LANGUAGE)
    ] = False,
    show: Annotated[bool, flag("--show", "Print the first ten of each ranking.", LANGUAGE)] = False,
    policy: PolicyFile = None,
    previous: Annotated[
        str | None,
        option(
            "The version before: shown beside this one, and for the update check.", OUTPUT, "MODEL"
        ),
    ] = None,
    out: Out = None,
    scores: Scores = False,
    ask: Annotated[
        Path | None,
        option(
            "Were these records trained on? Answers go to a private file in --out.", OUTPUT, "FILE"
        ),
    ] = None,
    reconstructions: Annotated[
        bool, flag("--reconstructions", "Write rebuilt images to private files in --out.", OUTPUT)
    ] = False,
    summary: Summary = None,
    junit: Junit = None,
    exit_zero: ExitZero = False,
    recipe: RecipeSpec = None,
    job: JobFile = None,
    fresh: Fresh = False,
    seed: Seed = None,
    workers: Workers = None,
    device: Device = None,
    ray: Ray = None,
) -> None:
    """Audit a model, and leave the verdict and a report on its version."""
    started = time.perf_counter()
    with using_mlflow(Need.RUNS), terminal.progress_bars() as progress:
        from privaudit.audit.schema.scan import ScanRow
        from privaudit.pipelines.commands.audit import command
        from privaudit.pipelines.config.job import with_options
        from privaudit.pipelines.output import files

        settings = {
            "checks": listed(checks),
            "attacks": listed(attacks),
            "full_references": full_references or None,
            "fpr_budget": fpr_budget,
            "query_budget": query_budget,
            "boundary_records": boundary_records,
            "shadow_updates": shadow_updates,
            "base": base,
            "compare": listed(compare),
            "samples": samples,
            "sample_tokens": sample_tokens,
            "most_texts": most_texts,
            **running_options(context),
        }
        merged = with_options(
            job,
            data_options(context),
            settings,
            recipe=recipe,
            policy=policy,
            out=out,
            update={"previous": previous, "records": update_records},
        )
        request = command.Request(
            model,
            merged,
            scores,
            ask,
            shadow_data,
            fresh,
            texts,
            show,
            reconstructions,
            context.obj,
            started,
        )
        audited = command.audit(request, progress)
    terminal.show_audit(audited)
    files.write_for_ci([ScanRow.of(audited.result)], summary, junit)
    raise exit_by(audited.result, exit_zero)
