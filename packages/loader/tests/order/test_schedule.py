import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from spanwise.loader._order.schedule import Schedule


@settings(max_examples=400)
@given(
    row_count=st.integers(1, 120),
    skipped_count=st.integers(0, 40),
    batch_size=st.integers(1, 6),
    world_size=st.integers(1, 6),
    worker_count=st.integers(1, 3),
    drop_remainder=st.booleans(),
    window_end=st.integers(0, 120),
)
def test_steps_partition_the_positions(
    row_count, skipped_count, batch_size, world_size, worker_count, drop_remainder, window_end
):
    start = min(skipped_count, row_count)
    batches = {}
    for rank in range(world_size):
        for worker_index in range(worker_count):
            schedule = Schedule(
                row_count=row_count,
                batch_size=batch_size,
                rank=rank,
                world_size=world_size,
                drop_remainder=drop_remainder,
                start=start,
                worker_index=worker_index,
                worker_count=worker_count,
            )
            windows = [(0, window_end), (window_end, 120)]
            positions = np.concatenate([schedule.select_positions(*w) for w in windows]).tolist()
            for step in schedule.steps:
                size = schedule.get_batch_size(step)
                batches[step, rank], positions = positions[:size], positions[size:]
                assert len(batches[step, rank]) == size <= batch_size
            assert positions == []

    steps, remaining_count = range(schedule.step_count), row_count - start
    step_positions = [sorted(p for r in range(world_size) for p in batches[s, r]) for s in steps]
    dropped_count = remaining_count % (batch_size * world_size) if drop_remainder else 0
    assert [p for s in step_positions for p in s] == list(range(start, row_count - dropped_count))
    assert [s[0] for s in step_positions] == list(map(schedule.get_position, steps))
    if drop_remainder:
        assert all(len(batch) == batch_size for batch in batches.values())
    if batch_size > 1 and remaining_count >= world_size:
        assert all(batches.values())
