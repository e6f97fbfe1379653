"""`--npu-doctor`: what this machine has, and what is wrong with it."""

import os
import platform
from concurrent.futures import ThreadPoolExecutor

import pytest

from npu_conformance.errors import SetupError
from npu_conformance.targets import Survey, Target, choose_target, make_target
from npu_conformance.targets.base import EAGER_ONLY
from npu_conformance.targets.child_survey import probe_in_child
from npu_conformance.targets.torch_build import require_supported_torch
from npu_conformance.utils.byte_sizes import format_size
from npu_reports.records import stand_in_label
from pytest_npu import options
from pytest_npu.execution.device import check_backends_exist
from pytest_npu.settings import Settings, npu_settings

_PROBES_AT_ONCE = 8


def report(config: pytest.Config) -> int:
    settings = npu_settings(config)
    lines = [f"python: {platform.python_version()}"]
    try:
        require_supported_torch()
        target = make_target(choose_target(settings.target), settings.simulator)
    except SetupError as error:
        problems = [str(error)]
    else:
        survey = target.survey(thorough=True, only=settings.cards)
        lines += _describe(target, survey)
        problems = survey.problems or [
            *_cards_that_do_not_compute(settings, target, survey),
            *_problems(settings, target, survey, options.is_set(config, "backend")),
        ]
    print("\n".join([*lines, "", *([f"PROBLEM: {problem}" for problem in problems] or ["No problem found."])]))
    return pytest.ExitCode.TESTS_FAILED if problems else pytest.ExitCode.OK


def _describe(target: Target, survey: Survey) -> list[str]:
    lines = [f"target: {target.name}"]
    if survey.stand_in:
        lines.append(f"{stand_in_label(target.name)}: {survey.stand_in}")
    lines += [f"{name}: {version}" for name, version in survey.versions.items()]
    lines.append(f"chip: {survey.chip}")
    if variable := target.visibility_variable:
        lines.append(f"{variable}: {os.environ[variable]!r}" if variable in os.environ else f"{variable}: not set")
    lines.append(f"cards: {len(survey.cards)}")
    for card, (free, total) in zip(survey.cards, survey.memory, strict=False):
        if total:
            lines.append(f"  card {card}: {format_size(free)} free of {format_size(total)}")
    if survey.backends:
        lines.append("backends:")
    lines += [f"  {name}: {f'lacks {lacks}' if lacks else 'ready'}" for name, lacks in survey.backends.items()]
    return lines + [f"warning: {warning}" for warning in survey.warnings]


def _cards_that_do_not_compute(settings: Settings, target: Target, survey: Survey) -> list[str]:
    """A card opens and reports its memory even where CANN has no kernels for it, so each runs an addition."""
    try:
        target.prepare(print)
    except SetupError as error:
        return [str(error)]
    cards = [card for card in survey.cards if card in (settings.cards or survey.cards)]
    with ThreadPoolExecutor(_PROBES_AT_ONCE) as pool:
        faults = pool.map(lambda card: probe_in_child(target, settings.simulator, card), cards)
    return [f"Card {card} does not compute: {fault}" for card, fault in zip(cards, faults, strict=True) if fault]


def _problems(settings: Settings, target: Target, survey: Survey, backends_chosen: bool) -> list[str]:
    """The problems that a run with these options would have."""
    problems = [
        f"--npu-cards names card {card}, which is not visible." for card in settings.cards if card not in survey.cards
    ]
    for backend in settings.backends:
        if absent := target.check_backend(backend, survey):
            problems.append(absent)
        elif lacks := survey.backends.get(backend):
            default = "" if backends_chosen else ", which is used unless --npu-backend names another,"
            problems.append(f"The {backend} backend{default} lacks {lacks}")
        elif backend not in (*survey.backends, EAGER_ONLY):
            problems += _unregistered(backend, target, survey)
        else:
            try:
                target.prepare_backend(backend)
            except SetupError as error:
                problems.append(str(error))
    return problems


def _unregistered(backend: str, target: Target, survey: Survey) -> list[str]:
    """Only Dynamo knows its backends, and a device may add some as it loads."""
    os.environ.update(target.process_environment(survey.cards, None))
    try:
        target.activate()
        check_backends_exist((backend,))
    except SetupError as error:
        return [str(error)]
    return []
