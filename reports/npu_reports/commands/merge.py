"""Joins the runs of several shards or machines into one."""

import dataclasses
import os
import shutil
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from npu_reports.errors import ReportError
from npu_reports.folder import JOURNAL, JUNIT, REPRO, load_run, write_reports
from npu_reports.journal import write_journal
from npu_reports.outcomes import Outcome
from npu_reports.records import PREFLIGHT_SUITE, Result, Run, RunInfo
from npu_reports.utils.files import cannot
from npu_reports.utils.gc_pause import gc_paused
from npu_reports.utils.text import counted, one_line, some_of
from npu_reports.verdict import worse


@dataclass
class Merged:
    run: Run
    # What the join itself found. Both are in `run` as well, beside those of its parts.
    problems: list[str]
    notices: list[str]


@gc_paused()
def merge_folders(
    paths: Sequence[Path], output: Path, *, may_differ: Collection[str] = (), case_properties: bool = False
) -> Merged:
    overwritten = {os.path.realpath(path) for path in (output, output / JOURNAL, output / JUNIT)}
    runs = {}
    for path in paths:
        if os.path.realpath(path) in overwritten:
            raise ReportError(f"{path} would be overwritten by the merged report. Give -o another folder.")
        if str(path) in runs:
            raise ReportError(f"{path} is given twice.")
        runs[str(path)] = load_run(path)
    _refuse_mixing(runs)
    for number, (path, run) in enumerate(zip(paths, runs.values(), strict=True), 1):
        _copy_attachments(run, path if path.is_dir() else path.parent, output, f"{REPRO}/{number}")
    merged = _merged(runs, may_differ)
    write_journal(output / JOURNAL, merged.run)
    write_reports(merged.run, output, case_properties=case_properties)
    return merged


def _merged(runs: Mapping[str, Run], may_differ: Collection[str] = ()) -> Merged:
    """`runs` are keyed by the names that messages call them by."""
    infos = {name: run.info for name, run in runs.items()}
    environment, disagreements = _joined({name: info.environment for name, info in infos.items()})
    configuration, differences = _joined({name: info.configuration for name, info in infos.items()})
    if disagreements.pop("backend", None):  # one machine for each backend is a valid way to split a run
        names = (name.strip() for info in infos.values() for name in info.environment.get("backend", "").split(","))
        environment["backend"] = ",".join(dict.fromkeys(name for name in names if name not in ("", "none")))
    problems = _shard_problems(infos) + _selection_problems(runs)
    problems += [text for key, text in disagreements.items() if key not in may_differ]
    notices = [text for key, text in disagreements.items() if key in may_differ] + list(differences.values())

    merged = Run(
        RunInfo(
            environment,
            stand_in="; ".join(dict.fromkeys(info.stand_in for info in infos.values())),
            configuration=configuration,
            started=min((info.started for info in infos.values() if info.started), default=""),
            host=", ".join(dict.fromkeys(info.host for info in infos.values() if info.host)),
        ),
        selected=list(dict.fromkeys(test for run in runs.values() for test in (*run.selected, *run.results))),
        finished=all(run.finished for run in runs.values()),
    )
    for (first, second), tests in _take_results(merged, runs).items():
        text = f"Duplicates: {first} and {second} both hold {counted(len(tests), 'test')}: {some_of(tests, 10)}."
        # Shards that overlap did not split the same tests, so others may have been left out.
        overlap = infos[first].shard and infos[second].shard and _backends(infos[first]) == _backends(infos[second])
        (problems if overlap else notices).append(f"{text} The worse result of each is kept.")
    for name, run in runs.items():
        if not run.finished and not run.selected and not run.results:
            problems.append(f"{name} ended before it selected any test.")
    merged.problems = problems + [f"{_label(name, run)}: {text}" for name, run in runs.items() for text in run.problems]
    merged.notices = notices + list(dict.fromkeys(text for run in runs.values() for text in run.notices))
    return Merged(merged, problems, notices)


def _label(name: str, run: Run) -> str:
    return f"Shard {run.info.shard_text}" if run.info.shard else name


def _refuse_mixing(runs: Mapping[str, Run]) -> None:
    simulated = [name for name, run in runs.items() if run.info.simulated]
    others = [name for name, run in runs.items() if not run.info.simulated]
    if simulated and others:
        raise ReportError(
            f"simulated and real results are never merged. Simulated: {some_of(simulated)} "
            f"({one_line(runs[simulated[0]].info.stand_in)}). Not simulated: {some_of(others)}."
        )


def _joined(settings: Mapping[str, Mapping[str, str]]) -> tuple[dict[str, str], dict[str, str]]:
    """Each key with all of its values, and a sentence for each key that has several."""
    holders: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, values in settings.items():
        for key, value in values.items():
            holders[key][value].append(name)
    sentences = {
        key: f"The runs disagree on {key}: "
        + "; ".join(f"{one_line(value)} in {some_of(names)}" for value, names in values.items())
        + "."
        for key, values in holders.items()
        if len(values) > 1
    }
    return {key: " | ".join(values) for key, values in holders.items()}, sentences


def _backends(info: RunInfo) -> str:
    return info.environment.get("backend", "none")


def _shard_problems(infos: Mapping[str, RunInfo]) -> list[str]:
    splits: dict[tuple[str, int], dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, info in infos.items():
        if info.shard:
            splits[_backends(info), info.shard[1]][info.shard[0]].append(name)
    problems = []
    for (backends, total), shards in splits.items():
        which = f" for backend {backends}" if len({key[0] for key in splits}) > 1 else ""
        if missing := [f"{index}/{total}" for index in range(1, total + 1) if index not in shards]:
            problems.append(f"Missing {'shard' if len(missing) == 1 else 'shards'}{which}: {some_of(missing, 64)}.")
        problems += [
            f"Shard {index}/{total}{which} is given more than once: {some_of(names)}."
            for index, names in shards.items()
            if len(names) > 1
        ]
    return problems


def _selection_problems(runs: Mapping[str, Run]) -> list[str]:
    """Shards of different selections leave tests out, although no shard is missing."""
    splits: dict[str, dict[str, dict[str, str]]] = defaultdict(dict)
    for name, run in runs.items():
        if run.info.shard:
            known = {"dtype": run.info.configuration.get("dtype"), "the list of ids": run.collection.before_sharding}
            splits[_backends(run.info)][name] = {key: value for key, value in known.items() if value}
    return [
        f"The shards split different selections of tests. {next(iter(differences.values()))}"
        for shards in splits.values()
        if (differences := _joined(shards)[1])
    ]


def _take_results(merged: Run, runs: Mapping[str, Run]) -> dict[tuple[str, str], list[str]]:
    """Fill `merged`, and return the tests that each pair of runs shares."""
    origins: dict[str, str] = {}
    duplicates = defaultdict(list)
    for name, run in runs.items():
        for test, result in run.results.items():
            if result.cards and not result.host:  # card 0 of one machine is not card 0 of another
                result = dataclasses.replace(result, host=run.info.host or None)
            earlier = merged.results.get(test)
            if earlier is None or earlier.outcome is Outcome.NOT_RUN:
                merged.results[test], origins[test] = result, name
            elif result.outcome is not Outcome.NOT_RUN:
                merged.results[test] = worse(earlier, result)
                if not _is_in_every_shard(result, run):
                    duplicates[origins[test], name].append(test)
    attempts = (attempt for run in runs.values() for attempt in run.attempts.items())
    merged.attempts = {test: attempt for test, attempt in attempts if test not in merged.results}
    return duplicates


def _is_in_every_shard(result: Result, run: Run) -> bool:
    """A preflight, or a file that was skipped or could not be collected."""
    return result.suite == PREFLIGHT_SUITE or (run.info.shard is not None and "::" not in result.id)


def _copy_attachments(run: Run, source: Path, output: Path, subfolder: str) -> None:
    """Each run's repro folder is copied to a folder of its own, because a script finds its inputs beside itself."""
    if not any(result.attachments for result in (*run.results.values(), *run.attempts.values())):
        return
    scripts = (source / REPRO).resolve()
    try:
        if scripts.is_dir() and not output.resolve().is_relative_to(scripts):
            shutil.copytree(scripts, output / subfolder, dirs_exist_ok=True, ignore=_links)
    except OSError as error:
        raise cannot("copy", source / REPRO, error) from error

    def moved(result: Result) -> Result:
        attachments, notes = [], list(result.notes)
        for path in result.attachments:
            copy = subfolder + path.removeprefix(REPRO)
            if path.startswith(REPRO + "/") and ".." not in Path(path).parts and os.path.exists(output / copy):
                attachments.append(copy)
            else:
                notes.append(f"{path} was not in {source / REPRO} at the merge")
        return dataclasses.replace(result, attachments=attachments, notes=notes)

    for results in (run.results, run.attempts):
        results.update({test: moved(result) for test, result in results.items() if result.attachments})


def _links(folder: str, names: list[str]) -> list[str]:
    return [name for name in names if os.path.islink(os.path.join(folder, name))]
