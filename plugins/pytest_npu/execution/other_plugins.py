"""Plugins that depend on how tests are run, which an active run changes: pytest-cov and pytest-rerunfailures."""

from typing import Any, NamedTuple

import pytest


def measure_coverage_in_workers(config: pytest.Config) -> None:
    """pytest-cov has already looked at the command line, and did not expect the worker that we add."""
    plugin: Any = config.pluginmanager.get_plugin("_cov")
    if plugin and plugin.cov_controller:
        from pytest_cov.engine import DistMaster

        plugin.cov_controller.finish()
        plugin.start(DistMaster)


class Retries(NamedTuple):
    """How often a failed test runs again in the same process."""

    times: int = 0
    delay: float = 0
    unapplied: tuple[str, ...] = ()  # keywords of the marker


def retries_of(item: pytest.Item) -> Retries:
    """From the `flaky` marker or --reruns. The loop of pytest-rerunfailures would report a later pass as a pass."""
    if not item.config.pluginmanager.has_plugin("rerunfailures"):
        return Retries()
    import pytest_rerunfailures as plugin

    if not ((times := plugin.get_reruns_count(item)) and plugin.get_reruns_condition(item)):
        return Retries()
    keywords = marker.kwargs if (marker := item.get_closest_marker("flaky")) else {}
    unapplied = keywords.keys() - {"reruns", "reruns_delay", "condition"}
    return Retries(times, plugin.get_reruns_delay(item), tuple(sorted(unapplied)))
