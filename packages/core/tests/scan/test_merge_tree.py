from spanwise.core._scan.merge_tree import FAN_IN, plan_merge_groups
from spanwise.core._sources.file_groups import hash_names


def test_merge_groups_are_stable_under_a_sliding_window():
    def list_groups(first):
        days = [f"day-{number}" for number in range(first, first + 60)]
        return {tuple(days[group]) for group in plan_merge_groups(hash_names(days))}

    for first in range(100):
        assert max(map(len, list_groups(first))) <= FAN_IN
        assert len(list_groups(first + 1) - list_groups(first)) <= 5
    assert list(plan_merge_groups(hash_names("abcdefgh"))) == [slice(0, 8)]
