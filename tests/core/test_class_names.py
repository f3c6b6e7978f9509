import pytest

from edgedet import EdgedetError
from edgedet.core.class_names import known_spellings


def test_an_id_is_refused_with_the_name_to_give():
    with pytest.raises(EdgedetError, match="unknown class '1': for the class with that id, give 'car'"):
        known_spellings(["person", "1"], ["person", "car"], kind="class")


def test_a_name_of_digits_is_a_name():
    assert known_spellings(["1", "0"], ["1", "2", "0"], kind="class") == ["1", "0"]
