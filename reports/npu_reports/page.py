"""index.html: the whole run in one offline file."""

from __future__ import annotations

import html

from npu_reports.records import Run
from npu_reports.verdict import completed, title_of


def render_page(run: Run) -> bytes:
    title = html.escape(title_of(run.info))
    verdict = "Failed" if completed(run).failed else "Passed"
    return f'<!doctype html><meta charset="utf-8"><title>{title}</title><h1>{verdict}</h1>'.encode()
