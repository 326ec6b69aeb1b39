"""The README and the manual say what the code does."""

import re

import pytest
from matplotlib import pyplot
from sklearn.metrics import adjusted_rand_score

import scvi_graph
from scvi_graph.cli._parser import build_parser
from scvi_graph.utils import limits


@pytest.fixture
def read(repository):
    return lambda name: (repository / name).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(
            pytest.param(f"docs/{name}.md", marks=pytest.mark.slow)
            for name in ("getting-started", "coming-from", "clusters", "batches", "plots")
        ),
    ],
)
def test_the_examples_run_and_find_the_types(page, read, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", read(page), re.DOTALL):
        exec(compile(block, page, "exec"), names)
    pyplot.close("all")
    assert adjusted_rand_score(names["adata"].obs["cell_type"], names["adata"].obs["cluster"]) > 0.35


def test_the_readme_links_every_page_and_no_missing_file(read, repository):
    linked = {repository / target for target in re.findall(r"\]\((?!http)([^)#]+)", read("README.md"))}
    assert [path for path in linked if not path.exists()] == []
    pages = {*repository.glob("docs/*.md"), *repository.glob("docs/models/*.md")}
    assert {path.name for path in pages - linked} == {"index.md", "changelog.md"}


@pytest.mark.parametrize("namespace", ["tl", "pl", "datasets"])
def test_the_api_page_lists_every_public_function(namespace, read):
    listed = re.findall(rf"^ +{namespace}\.(\w+)$", read("docs/api.md"), re.MULTILINE)
    assert sorted(listed) == sorted(getattr(scvi_graph, namespace).__all__)


@pytest.mark.slow
def test_the_script_on_the_command_line_page_writes_the_results(read, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    adata = scvi_graph.datasets.simulate(200, 100, 3)
    adata[:100].copy().write_h5ad("control.h5ad")
    adata[100:].copy().write_h5ad("treated.h5ad")
    exec(re.findall(r"```python\n(.*?)```", read("docs/cli/python-and-r.md"), re.DOTALL)[-1], {})
    assert {"model", "annotated.h5ad", "report.html"} <= {path.name for path in (tmp_path / "both").iterdir()}
    assert '"batch:treated"' in (tmp_path / "both" / "clusters.csv").read_text(encoding="utf-8")


def test_the_command_line_pages_have_every_option(read, repository, capsys):
    with pytest.raises(SystemExit):
        build_parser().parse_args(["run", "--help"])
    option = re.compile(r"--[a-z][a-z-]*[a-z]")
    pages = " ".join(
        map(read, ["docs/cli.md", "docs/cell-types.md", "docs/conditions.md", *repository.glob("docs/cli/*.md")])
    )
    assert set(option.findall(pages)) == set(option.findall(capsys.readouterr().out)) - {"--help"}


def test_the_limits_page_has_every_limit(read):
    stated = [f"{value:,}" for name, value in vars(limits).items() if name.startswith("MAX_")]
    assert re.findall(r" ([\d,]+) \|$", read("docs/limits.md"), re.MULTILINE) == stated


def test_the_version_is_the_same_everywhere(read):
    for name in ("CITATION.cff", ".github/scverse/meta.yaml"):
        assert f"\nversion: {scvi_graph.__version__}\n" in read(name)
    assert f"\n## {scvi_graph.__version__} " in read("CHANGELOG.md")
