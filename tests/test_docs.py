"""The examples in the manual run, and so does the demo."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    namespace = {"__name__": "__main__"}
    for example in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(compile(example, page.name, "exec"), namespace)


def test_the_digits_example_reaches_its_accuracy(capsys):
    runpy.run_path(str(ROOT / "examples" / "digits.py"))["main"]([])
    assert float(re.search(r"accuracy +([\d.]+)%", capsys.readouterr().out)[1]) >= 95


@pytest.mark.parametrize("name", ["physics_informed", "per_example_gradients"])
def test_an_example_meets_its_own_check(name, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    assert capsys.readouterr().out


def test_the_manual_lists_every_page_and_example():
    site, readme, index = ((ROOT / name).read_text() for name in ("mkdocs.yml", "README.md", "docs/index.md"))
    assert [page.name for page in ROOT.glob("docs/*.md") if page.name not in site or page.name not in readme] == []
    assert [script.name for script in ROOT.glob("examples/*.py") if script.name not in index] == []
