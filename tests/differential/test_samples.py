"""A seeded sample of each generator, and checks that the judge notices what it should."""

import pytest

from tests.differential import harness, sections, symbols
from tests.differential.harness import Verdict
from tests.tools import need


@pytest.mark.parametrize(
    ("generator", "count"),
    [(symbols, 400), (sections, 400)],
    ids=["symbols", "sections"],
)
def test_sample_matches_the_peers(generator, count):
    for tool in harness.TOOLS:
        need(tool)
    groups, tally = harness.survey(generator, 1, range(count), harness.Cache())
    assert tally["linked by 2 peers"] > count / 2
    assert not groups, harness.summary(groups)


ONE, TWO, THREE = (Verdict(facts={"size": size}) for size in (1, 2, 3))
REFUSES, CRASHES = Verdict("no"), Verdict(defects={"crash": ""})


@pytest.mark.parametrize(
    ("larch", "gnu", "lld", "kinds"),
    [
        (ONE, ONE, TWO, []),
        (TWO, ONE, TWO, []),
        (THREE, ONE, TWO, ["fact"]),
        (TWO, REFUSES, ONE, ["fact"]),
        (REFUSES, ONE, REFUSES, []),
        (REFUSES, ONE, ONE, ["acceptance"]),
        (ONE, REFUSES, REFUSES, ["acceptance"]),
        (CRASHES, CRASHES, CRASHES, []),
        (CRASHES, CRASHES, ONE, ["defect"]),
        (CRASHES, CRASHES, REFUSES, ["defect"]),
    ],
)
def test_the_rule(larch, gnu, lld, kinds):
    found = harness.differences({"larch": larch, "gnu": gnu, "lld": lld})
    assert [difference.kind for difference in found] == kinds
