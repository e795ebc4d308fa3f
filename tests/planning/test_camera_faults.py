import pytest

from tools.camera_faults import count_outcomes

TOWNS = [(3, 0), (3, 1)]


@pytest.fixture(scope="module")
def counts(sim):
    return count_outcomes(sim, TOWNS)


@pytest.mark.parametrize("fault", ["missing", "black", "frozen", "and back swapped"])
def test_without_a_working_front_camera_no_plan_is_clear(counts, fault):
    assert counts[f"Car, front {fault}"]["clear"] == 0


def test_with_one_it_drives_on_and_misses_the_car(counts):
    assert (
        counts["Free road, healthy"]["on"]
        == counts["Free road, front camera alone"]["on"]
        == len(TOWNS)
    )
    assert counts["Car, healthy"]["clear"] == len(TOWNS) and counts["Car, healthy"]["hit"] == 0
