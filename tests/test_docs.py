"""The tutorial's steps run as they are written, the Chinese pages follow the English, and links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
DOCS = CHECKOUT / "docs"
BLOCK = re.compile(r"(?ms)^```(\w+)\n(.*?)^```$")


def blocks(page):
    return BLOCK.findall((DOCS / page).read_text())


def test_the_tutorial(lab):
    environment = lab.environment(PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    output = ""
    for language, text in blocks("tutorial.md"):
        if language == "python":
            lab.write(text, "test_gated.py")
            continue
        for line in text.splitlines():
            if language == "text":
                assert re.search(".+".join(map(re.escape, line.split("..."))), output), output
            else:
                done = subprocess.run(line, shell=True, cwd=lab.path, env=environment, capture_output=True, text=True)
                output = done.stdout + done.stderr
                assert line.endswith(f"# exit status {done.returncode}"), output
    assert "1 removed" in output


def test_the_example_of_the_api_page(lab):
    for number, (_, source) in enumerate(blocks("api.md")):
        lab.write(source, f"test_{number}.py")
    done = lab.pytest("--npu-target=cpu", "--npu-backend=aot_eager")
    assert (done.status, len(done.outcomes)) == (0, 3)


def test_the_chinese_pages_have_the_same_steps_and_terms():
    assert blocks("tutorial.zh.md") == blocks("tutorial.md")
    english, chinese = (
        re.findall(r"(?m)^\| (.+?) \|", (DOCS / f"glossary{end}.md").read_text()) for end in ("", ".zh")
    )
    assert english[1:] == chinese[1:] != []


@pytest.mark.parametrize("page", [*CHECKOUT.glob("*.md"), *DOCS.glob("*.md")], ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", BLOCK.sub("", page.read_text())):
        linked = page.parent / path if path else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
