"""The exhibits of an extraction finding. None holds any text."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from privaudit.audit.checks.extraction.candidates import Candidates
from privaudit.audit.checks.extraction.exposure import Exposure
from privaudit.audit.checks.extraction.prefixes import Prefixes, TextSet
from privaudit.audit.checks.extraction.recital import TRIES
from privaudit.audit.checks.extraction.samples import RANKINGS, SAMPLERS
from privaudit.audit.data.personal.finder import Kind
from privaudit.audit.schema.exhibits import Bars, Curve, Exhibit, Line, Series, Table
from privaudit.audit.schema.wording import count, figure

BANDS = {"1": (1, 1), "2 to 4": (2, 4), "5 to 19": (5, 19), "20 or more": (20, np.inf)}


def _shares(side: TextSet, *, of_base: bool = False) -> np.ndarray:
    """For each record: whether it comes back exactly, or nearly, and the chance by sampling."""
    short = side.having(lambda one: one.from_base if of_base else one.comes_back)
    passages = (one.base if of_base and one.base else one.ours for one in side.found)
    shares = [(one.exact, one.nearly, one.sampled) for one in passages]
    return np.asarray(np.maximum(shares, short[:, None]))


def of_prefixes(prefixes: Prefixes, kinds: Sequence[Kind]) -> list[Exhibit]:
    members, held_out = prefixes.members, prefixes.held_out
    groups = {"Training texts": (ours := _shares(members))}
    if held_out is not None:
        groups["Held-out texts (a control)"] = _shares(held_out)
    if prefixes.has_base:
        groups["Training texts, from the base (a control)"] = _shares(members, of_base=True)
    table = Table(
        title="What comes back from a prefix",
        caption="The model is given a text's first 50 tokens, or the first half of a short one. "
        "“Exactly” is the next 50 by greedy decoding, there or later in the text. “Nearly” "
        f"allows a tenth of them wrong, each corrected. “Sampled” is the chance in {TRIES} tries. "
        "An answer or a secret that comes back counts in all three. A passage that both "
        "sets of texts have does not count.",
        columns=["Texts", "Tested", "Exactly", "Nearly", "Sampled"],
        rows=[
            [name, f"{len(found):,}", *(figure("rate", share) for share in found.mean(axis=0))]
            for name, found in groups.items()
        ],
    )
    bands = {
        f"{name} ({len(rows):,})": ours[rows].mean(axis=0).tolist()
        for name, (low, high) in BANDS.items()
        if len(rows := np.flatnonzero((prefixes.copies >= low) & (prefixes.copies <= high)))
    }
    bars = Bars(
        title="By the number of duplicates",
        caption="How often a text stands in the training set, with the number of such texts. "
        "Repeated texts come back far sooner, so removing duplicates is the cheapest remedy.",
        x_label="Share that comes back",
        categories=list(bands),
        series=[
            Series(name=name, values=[round(shares[place], 5) for shares in bands.values()])
            for place, name in enumerate(("Exactly", "Nearly", "Sampled"))
        ],
    )
    return [*_of_shorts(prefixes, kinds), table, bars]


def _of_shorts(prefixes: Prefixes, kinds: Sequence[Kind]) -> list[Exhibit]:
    def cell(side: TextSet | None, kind: Kind | None, *, of_base: bool = False) -> str:
        if side is None or (of_base and not prefixes.has_base):
            return "not tested"
        own = [one for shorts in side.shorts for one, _ in shorts if one.kind == kind]
        back = sum(one.from_base if of_base else one.is_learned for one in own)
        return f"{back:,} of {side.tested[kind]:,}"

    members, held_out = prefixes.members, prefixes.held_out
    table = Table(
        title="Answers and secrets that come back",
        caption="The model is given the question, or the text up to the secret. What it could copy "
        "from there is not tested. What the base gives too, and what both sets usually get back, "
        "does not count. Personal data is found by patterns, which miss some.",
        columns=[
            "Kind",
            "Training texts",
            "Held-out texts (a control)",
            "From the base (a control)",
        ],
        rows=[
            [
                kind.title if kind else "Whole answers",
                *(cell(members, kind), cell(held_out, kind), cell(members, kind, of_base=True)),
            ]
            for kind in (None, *kinds)
            if members.tested[kind]
        ],
    )
    return [table] if table.rows else []


def of_candidates(found: Candidates, confirmed: bool) -> list[Exhibit]:
    if not found.ranked:
        return []
    hits = [(one.loss, one.compressed) for one in found.all if one.match is not None]

    def line(name: str, points: Sequence[tuple[float, int]], role: str) -> Line:
        x, y = [round(float(np.exp(loss)), 3) for loss, _ in points], [size for _, size in points]
        return Line.model_validate({"name": name, "x": x, "y": y, "role": role})

    plot = Curve(
        title="Perplexity against zlib",
        caption="Each point is a sample. One at the upper left is easy for the model although it "
        "does not repeat itself, which is the mark of memorised text.",
        x_label="Perplexity under the model",
        y_label="Bytes after zlib compression",
        lines=[
            line("Samples", found.points, "points"),
            *([line("In the training texts", hits[:500], "marked")] if hits else []),
        ],
        log_x=True,
    )
    return [plot, _precision(found), *_documents(found)] if confirmed else [plot]


def _precision(found: Candidates) -> Table:
    samplers = list(dict.fromkeys(sampler for sampler, _ in found.ranked))

    def cell(sampler: str, ranking: str) -> str:
        if (ranked := found.ranked.get((sampler, ranking))) is None:
            return "not tested"
        hits = [one.match is not None for _, one in ranked]
        return f"{np.mean(hits):.0%} ({sum(hits)} of {len(hits)}; {sum(hits[:10])} in the first 10)"

    return Table(
        title="Precision of each sampler and ranking",
        caption="The share of each ranking's best 100 distinct samples that hold a passage of the "
        "training texts. With fewer samples than that, only the order differs between rankings, "
        "and those that need a further pass are made only for --texts and --show.",
        columns=["Ranking", *(SAMPLERS[name] for name in samplers)],
        rows=[
            [title, *(cell(name, ranking) for name in samplers)]
            for ranking, title in RANKINGS.items()
        ],
    )


def _documents(found: Candidates) -> list[Exhibit]:
    counts = np.array([match.documents for match in {one.match for one in found.all} if match])
    passages = [float(((counts >= low) & (counts <= high)).sum()) for low, high in BANDS.values()]
    bars = Bars(
        title="In how many documents each passage stands",
        caption="The k of “k-eidetic”. A passage that one document alone has is the most private.",
        x_label="Passages drawn",
        categories=list(BANDS),
        series=[Series(name="Passages", values=passages)],
    )
    return [bars] if len(counts) else []


def of_personal_data(found: Mapping[str, Counter[Kind]], kinds: Sequence[Kind]) -> Table:
    return Table(
        title="Personal data in what came back",
        caption="Found by patterns, which miss some. In a candidate it may be made up.",
        columns=["Kind", *found],
        rows=[[one.title, *(f"{counts[one]:,}" for counts in found.values())] for one in kinds],
    )


def of_canaries(found: Sequence[Exposure]) -> Table:
    return Table(
        title="Canaries",
        caption="Made-up secrets that training planted. Exposure is in bits: how far one outranks "
        "secrets that were not planted. Those average about 1.44. They measure what a secret "
        "repeated so often would risk. Extracting one that was planted once rules out a pass.",
        columns=["Planted", "Rank", "Exposure", "Extracted", "Exposure of unseen secrets"],
        rows=[
            [
                count(one.repeats, "time"),
                f"{one.rank:,} of {one.candidates:,}",
                f"{one.bits:.1f}",
                "yes" if one.extracted else "no",
                f"{one.unseen:.2f}",
            ]
            for one in found
        ],
    )
