"""The survey of an Ascend machine. It loads torch_npu, so it runs in a process of its own."""

from collections.abc import Sequence
from typing import Any

from npu_conformance.errors import SetupError
from npu_conformance.targets.ascend import backends, runtime
from npu_conformance.targets.ascend.installation import diagnosis
from npu_conformance.targets.ascend.installation.wheel import Wheel
from npu_conformance.targets.base import Survey
from npu_conformance.targets.torch_build import torch_version


def look(thorough: bool, only: Sequence[int] = ()) -> Survey:
    survey = Survey()
    if version := torch_version():
        survey.versions["torch"] = version
    try:
        _ask_runtime(runtime.load(), survey, thorough, only)
    except SetupError as error:
        survey.problems.append(str(error))
    # Last, because toolchains are tried out only where torch_npu has loaded.
    if wheel := Wheel.installed():
        survey.versions["torch_npu"] = wheel.version or "not known"
        survey.fingerprint = wheel.fingerprint()
        survey.backends = backends.survey_backends(wheel)
        if warning := backends.ignored_choice(wheel):
            survey.warnings.append(warning)
    return survey


def _ask_runtime(npu: Any, survey: Survey, thorough: bool, only: Sequence[int]) -> None:
    survey.stand_in = runtime.stand_in()
    survey.versions["cann"] = runtime.cann_version(npu)
    survey.cards, bad_list = runtime.find_cards(npu)
    if not survey.cards:
        raise SetupError(bad_list or diagnosis.no_cards())
    if bad_list:
        survey.warnings.append(bad_list)
    if not npu.is_available():  # the driver counted the cards; this asks CANN
        raise SetupError(diagnosis.no_cards())
    survey.chip = npu.get_device_name(0)
    if thorough:
        for index, card in enumerate(survey.cards):
            survey.memory.append([0, 0])
            try:
                if card in (only or survey.cards):
                    npu.set_device(index)
                    survey.memory[index] = list(npu.mem_get_info(index))
            except RuntimeError as error:
                survey.problems.append(f"Card {card} does not start. Check `npu-smi info`, or leave it out. {error}")
