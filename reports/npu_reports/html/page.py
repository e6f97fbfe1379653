"""index.html: the whole run in one offline file.

The verdict and the environment are plain HTML, since Jenkins serves artifacts with scripts turned off.
"""

import html
import json
from collections import Counter, defaultdict
from pathlib import Path
from string import Template

from npu_reports.analysis.caveats import caveats
from npu_reports.analysis.operator_coverage import operator_coverage
from npu_reports.analysis.traits import traits_of
from npu_reports.html.data import page_data
from npu_reports.outcomes import MEANINGS, SEVERITY, Outcome
from npu_reports.records import Run
from npu_reports.utils.text import bounded, counted, one_line, some_of
from npu_reports.verdict import completed, title_of

_ASSETS = Path(__file__).parent / "assets"
_SCRIPTS = ("common", "search", "detail", "list", "heat", "plot", "page")  # in the order in which they run
_MESSAGES_SHOWN = 200


def render_page(run: Run) -> bytes:
    run = completed(run)
    counts = Counter(result.outcome for result in run.results.values())
    verdict = "Failed" if run.failed else "Passed"
    data = json.dumps(page_data(run), check_circular=False, separators=(",", ":"))
    page = Template(_asset("page.html")).substitute(
        title=html.escape(f"{verdict}: {title_of(run.info, run.is_partial)}"),
        style=_asset("page.css"),
        script="\n".join(_asset(f"{name}.js") for name in _SCRIPTS),
        tone="bad" if run.failed else "good",
        verdict=f"{'✕' if run.failed else '✓'} {verdict}",
        headline=_headline(run, counts),
        simulated=_simulated(run),
        counts=_counts(counts),
        environment=_environment(run),
        messages=_caveats(run) + _messages(run.problems, "problem") + _messages(run.notices, "notice"),
        explanations=_not_run(run) + _coverage(run) + _traits(run) + _meanings(counts),
        data=data.replace("<", "\\u003c"),  # nothing in the data can then end its <script> element
    )
    return page.encode()


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _headline(run: Run, counts: Counter[Outcome]) -> str:
    not_run = counts[Outcome.NOT_RUN]
    failed = sum(number for outcome, number in counts.items() if outcome.fails_run) - not_run
    total = counted(len(run.results), "test")
    parts = [f"{failed:,} of {total} failed" if failed else f"{counts[Outcome.PASS]:,} of {total} passed"]
    if not_run:
        parts.append(f"{not_run:,} did not run")
    if run.problems:
        parts.append(f"the run had {counted(len(run.problems), 'problem')}")
    return ", ".join(parts) + ("." if run.finished else ". The run did not reach its end.")


def _simulated(run: Run) -> str:
    if not run.info.simulated:
        return ""
    stand_in = html.escape(one_line(run.info.stand_in, 1000))
    warning = f"{run.info.stand_in_label.capitalize()} run, not Ascend hardware."
    return f'<p id="simulated"><b>{warning}</b> {stand_in[:1].upper()}{stand_in[1:]}</p>'


def _caveats(run: Run) -> str:
    lines = caveats(run.results.values())
    return "".join(f'<p class="caution">{html.escape(line)}.</p>' for line in lines)


def _counts(counts: Counter[Outcome]) -> str:
    return "".join(
        f'<button data-outcome="{outcome}" title="{html.escape(MEANINGS[outcome])}">'
        f"<b>{counts[outcome]:,}</b> {outcome}</button>"
        for outcome in sorted(counts, key=SEVERITY.__getitem__, reverse=True)
    )


def _environment(run: Run) -> str:
    info = run.info
    facts = [*info.environment.items(), ("shard", info.shard_text), ("host", info.host), ("started", info.started)]
    return "".join(
        f"<div><dt>{html.escape(one_line(name))}</dt><dd>{html.escape(one_line(str(value)))}</dd></div>"
        for name, value in facts
        if value != ""
    )


def _coverage(run: Run) -> str:
    sides = operator_coverage(run.results.values())
    lines = []
    for side in sides:
        by_reason = defaultdict(list)
        for name, why in side.unchecked.items():
            by_reason[one_line(why)].append(name)
        lines += [f"{some_of(names, 50)}, {side.side}: {why}" for why, names in by_reason.items()]
        if names := sorted(side.without_kernel):
            lines.append(f"{some_of(names, 50)}, {side.side}: no generated kernel ran, so eager kernels were checked")
    lines.append("These figures count only the operators that this run selected.")
    return _folded("coverage", "Operators checked: " + ", ".join(map(str, sides)), lines) if sides else ""


def _not_run(run: Run) -> str:
    reasons = Counter(result.message for result in run.results.values() if result.outcome is Outcome.NOT_RUN)
    lines = [f"{number:,}: {reason}" for reason, number in reasons.most_common()]
    return _folded("not-run", f"Why {counted(reasons.total(), 'test')} did not run", lines, is_open=len(lines) <= 3)


def _traits(run: Run) -> str:
    lines = [f"{name}: {value}" for name, value in traits_of(run.results.values()).items()]
    return _folded("traits", "Traits of the device's arithmetic", lines, is_open=True)


def _meanings(counts: Counter[Outcome]) -> str:
    lines = [f"{outcome}: {meaning}" for outcome, meaning in MEANINGS.items() if counts[outcome]]
    return _folded("meanings", "What the outcomes mean", lines)


def _messages(texts: list[str], kind: str) -> str:
    return _folded(f"{kind}s", counted(len(texts), kind), texts, is_open=kind == "problem" or len(texts) <= 3)


def _folded(name: str, summary: str, texts: list[str], is_open: bool = False) -> str:
    if not texts:
        return ""
    items = "".join(f"<li>{html.escape(bounded(text, 4000))}</li>" for text in texts[:_MESSAGES_SHOWN])
    if len(texts) > _MESSAGES_SHOWN:
        items += f"<li>{len(texts) - _MESSAGES_SHOWN:,} more are in results.jsonl.</li>"
    state = " open" if is_open else ""
    return f'<details id="{name}"{state}><summary>{html.escape(summary)}</summary><ul>{items}</ul></details>'
