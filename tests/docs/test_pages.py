"""The manual's snippets run, its links lead somewhere, and it names every setting."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import canopyscale as cs
from canopyscale.core.settings import Section
from canopyscale.features.definition import FeatureDefinition
from canopyscale.study.settings import StudySettings
from tests.study.helpers import command

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
pytestmark = pytest.mark.xdist_group("docs")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


@pytest.fixture(scope="module")
def demo(working_folder):
    """How the command ended. The notebooks keep the same study under another name."""
    (working_folder / "simulated-amazon").mkdir(exist_ok=True)
    (working_folder / "demo").symlink_to("simulated-amazon")
    return command("demo", "demo", cwd=working_folder)


def test_the_demo_runs_and_says_only_how_far_it_is(demo):
    assert demo.returncode == 0, demo.stderr
    assert "expect an RMSE" in demo.stdout
    for line in demo.stderr.splitlines():
        assert re.fullmatch(r"Simulating .*|[a-z]+ +(done, .*|up to date|[#.]+ .* tasks.*)", line)


@pages_with("python")
def test_python_snippets_run_without_warnings(page, demo, working_folder):
    script = "\n".join(blocks(page, "python"))
    ended = subprocess.run(
        [sys.executable, "-c", script], cwd=working_folder, capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stderr
    assert "Warning" not in ended.stderr


@pages_with("toml")
def test_study_snippets_are_valid(page):
    rest = {"output": "out", "imagery": {"a": {"source": "a"}}, "reference": {"source": "b"}}
    for block in blocks(page, "toml"):
        tables = tomllib.loads(block)
        assert cs.Study(tables if "output" in tables else rest | tables).settings.output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^:#)]*)#?([^:)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
            assert anchor in slugs, f"{path}#{anchor}"


def test_every_setting_and_public_name_is_documented():
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    tables = {StudySettings, *Section.__subclasses__()} - {FeatureDefinition}
    keys = {field.alias or key for table in tables for key, field in table.model_fields.items()}
    names = keys | set(cs.__all__) - {"__version__"}
    assert [name for name in names if not re.search(rf"(`|\[|\.|^|# ){name}\b", manual, re.M)] == []
