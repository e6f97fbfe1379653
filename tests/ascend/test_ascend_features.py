"""A feature that is found by reading torch_npu's source skips only on a release that is known to lack it."""

import pytest

from npu_conformance import CheckFailed, features
from npu_conformance.targets.ascend.installation.wheel import Wheel


def wheel(folder, version, source):
    (folder / "utils").mkdir()
    (folder / "utils/_dynamo.py").write_text(source)
    (folder / "version.py").write_text(f"__version__ = {version!r}")
    return Wheel(folder)


def test_a_feature_that_is_found_is_used_in_any_version(tmp_path):
    assert features.LAZY_SET_UP.is_in(wheel(tmp_path, "3.0.0", "def _lazy_dynamo_setup(): ..."))


@pytest.mark.parametrize("version", ["2.10.0", "2.10.0.post6"])
def test_a_release_that_is_known_to_lack_it_skips(tmp_path, version):
    assert not features.LAZY_SET_UP.is_in(wheel(tmp_path, version, ""))


@pytest.mark.parametrize("version", ["2.10.0.post7", "2.13.0", "3.0.0"])
@pytest.mark.parametrize("feature", [features.LAZY_SET_UP, features.backend("ascendc")], ids=lambda each: each.name)
def test_a_wheel_that_is_not_recognised_fails(tmp_path, version, feature):
    with pytest.raises(CheckFailed, match=f"cannot tell whether torch_npu {version} has the {feature.name}"):
        feature.is_in(wheel(tmp_path, version, "def _renamed_setup(): ..."))
