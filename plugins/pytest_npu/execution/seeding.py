"""A test's inputs depend on --npu-seed and its id alone: not on order, worker or card."""

import hashlib

import pytest

from pytest_npu.collection.item_info import canonical_id
from pytest_npu.settings import npu_settings


def derived_seed(config: pytest.Config, *names: str) -> int:
    text = "\0".join((str(npu_settings(config).seed), *names))
    return int.from_bytes(hashlib.sha256(text.encode(errors="replace")).digest()[:4], "big")


def seed_of(item: pytest.Item) -> int:
    return derived_seed(item.config, canonical_id(item))
