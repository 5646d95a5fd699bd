import pytest

from simulation.planted import BUGS, ROOT


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_still_has_its_one_place(bug):
    for edit in BUGS[bug]:
        assert (ROOT / edit.file).read_text().count(edit.right) == 1, edit
