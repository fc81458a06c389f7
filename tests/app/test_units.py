import pytest

from atrous.app import units
from atrous.engine.accuracy.deviation import Deviation


@pytest.mark.parametrize(
    ("write", "value", "text"),
    [
        (units.milliseconds, 0.0123, "0.012 ms"),
        (units.milliseconds, 9.996, "10.0 ms"),
        (units.milliseconds, 1234.5, "1,234 ms"),
        (units.size, 999, "999 B"),
        (units.size, 999_600, "1.00 MB"),
        (units.macs, 412e6, "412 MMAC"),
        (units.percent, 0.99996, "99.9%"),
        (units.percent, 0.00002, "0.002%"),
        (units.percent, 239.0, "23,900%"),
        (lambda x: str(Deviation(x, x, x, 1500)), 239.0, "23,900%, 1,500 steps"),
    ],
)
def test_figures_get_three_digits_and_a_fitting_unit(write, value, text):
    assert write(value) == text
