from functools import partial

import pytest

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.folder import Folder
from canopyscale.core.units import Ledger, Part, Unit, resumable_map


class Letters:
    """A unit that stores one file for each value, and remembers what it computed."""

    def __init__(self, folder):
        self.output = Folder(str(folder))
        self.ledger = Ledger(self.output)
        self.computed = []
        self.failing = None

    def store(self, place, value):
        self.output.write_json(f"letters/{place}", value)
        if value == self.failing:
            raise OSError("No space left on device")
        self.computed.append(value)
        return value.upper()

    def unit(self, values, layout="one"):
        parts = [Part(str(i), partial(self.store, i, v), v) for i, v in enumerate(values)]
        return Unit("letters", layout + values, ("letters",), lambda: parts, "".join, layout)

    def complete(self, values, layout="one"):
        self.computed.clear()
        self.ledger.complete([self.unit(values, layout)])
        return "".join(sorted(self.computed))


@pytest.fixture
def letters(tmp_path):
    return Letters(tmp_path)


def test_only_changed_parts_are_done_again(letters):
    assert letters.ledger.state(letters.unit("abc")) == "left"
    assert letters.complete("abc") == "abc"
    assert letters.complete("abc") == ""
    assert letters.ledger.state(letters.unit("axcd")) == "stale"
    assert letters.complete("axcd") == "dx"
    assert letters.ledger.summary(letters.unit("axcd")) == "AXCD"


def test_a_new_layout_clears_the_data_and_the_records(letters):
    letters.complete("abc")
    assert letters.complete("a", layout="two") == "a"
    assert (letters.output / "letters").names() == ["0"]
    assert letters.complete("abc") == "abc"


def test_a_part_that_fails_while_overwriting_is_not_trusted_afterwards(letters):
    letters.complete("abc")
    letters.failing = "x"
    with pytest.raises(OSError, match="No space"):
        letters.complete("axc")
    assert letters.ledger.state(letters.unit("abc")) == "left"
    assert letters.complete("abc") == "b"


def test_deleted_results_are_made_again(letters):
    letters.complete("abc")
    letters.output.remove("letters")
    assert letters.complete("abc") == "abc"


def test_files_of_others_are_left_alone(letters):
    letters.output.write_json("letters/mine", "precious")
    with pytest.raises(CanopyscaleError, match="letters is in the way"):
        letters.complete("abc")
    assert (letters.output / "letters").names() == ["mine"]


def test_interim_results_outlive_a_failure_and_are_removed_at_the_end(letters):
    def finish(_):
        first = resumable_map(partial(letters.store, "first"), "ab")
        return first + resumable_map(partial(letters.store, "second"), "x")

    letters.failing = "x"
    for fingerprint in "old", "new":
        with pytest.raises(OSError, match="No space"):
            letters.ledger.complete([Unit("word", fingerprint, finish=finish)])
    assert sorted(letters.computed) == ["a", "a", "b", "b"]
    letters.failing, letters.computed = None, []
    letters.ledger.complete([unit := Unit("word", "new", finish=finish)])
    assert (letters.computed, letters.ledger.summary(unit)) == (["x"], ["A", "B", "X"])
    assert not [name for name in letters.output.names() if "drafts" in name]
