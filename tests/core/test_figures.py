import pytest

from edgedet.core.figures import number, signed, signed_range


@pytest.mark.parametrize(
    ("value", "plain", "change"),
    [(1.26, "1.3", "+1.3"), (-1.26, "−1.3", "−1.3"), (0.04, "0.0", "0.0"), (-0.04, "0.0", "0.0"), (None, "–", "–")],
)
def test_a_figure_has_a_sign_only_if_it_does_not_round_to_zero(value, plain, change):
    assert number(value, digits=1).text == plain
    assert signed(value, digits=1).text == change


def test_an_interval_signs_both_of_its_ends():
    assert signed_range(-0.254, 0.837).text == "−0.25 to +0.84"
    assert signed_range(-0.001, 2).text == "0.00 to +2.00"
    assert signed_range(None, None).text == "–"
