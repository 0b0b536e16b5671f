import doctest
import runpy
from pathlib import Path

import pytest

import facefront

REFERENCE = runpy.run_path(str(Path(__file__).parents[1] / "docs/write_api.py"))


@pytest.mark.parametrize("name", facefront.__all__)
@pytest.mark.slow
def test_a_public_name_has_examples_that_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    public = getattr(facefront, name)
    assert "Examples\n" in public.__doc__
    runner, report = doctest.DocTestRunner(verbose=False), []
    for label, documented in [(name, public), *REFERENCE["members"](public)]:
        examples = doctest.DocTestParser().get_doctest(documented.__doc__, {}, label, None, 0)
        runner.run(examples, out=report.append)
    assert runner.tries > 0
    assert runner.failures == 0, "".join(report)


def test_the_reference_is_current():
    assert REFERENCE["PAGE"].read_text(encoding="utf-8") == REFERENCE["page"](), "run `make docs`"
