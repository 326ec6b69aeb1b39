"""An installed copy works away from the checkout. It borrows this environment's dependencies."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(command, *arguments):
    run(sys.executable, "-m", "pip", command, "--no-deps", "--no-index", "--no-build-isolation", *arguments)


@pytest.fixture(params=["wheel", "git"])
def requirement(request, repository, tmp_path):
    if request.param == "wheel":
        pip("wheel", "--wheel-dir", tmp_path / "dist", repository)
        return next((tmp_path / "dist").glob("*.whl"))
    if not (repository / ".git").exists():
        pytest.skip("not a git checkout")
    return f"git+{repository.as_uri()}"


def test_an_installed_copy_runs_the_demo(requirement, tmp_path):
    site = tmp_path / "site"
    pip("install", "--target", site, requirement)
    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert run(sys.executable, "-c", "import scvi_graph; print(scvi_graph.__file__)", **elsewhere).startswith(str(site))
    assert (site / "scvi_graph" / "py.typed").is_file()

    assert "ARI" in run(sys.executable, site / "bin" / "scvi-graph", "demo", **elsewhere)
    written = {path.name for path in (tmp_path / "scvi-graph-demo").iterdir()}
    assert written >= {"annotated.h5ad", "embedding.png", "report.html"}
