from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import memrl
from memrl.safety.failure_labeler import FailureLabeler

event_lists = st.lists(
    st.sampled_from(["none", "none", "none", "lost_life", "death", "timeout"]), max_size=30
)


@given(event_lists, st.integers(1, 5))
def test_failure_labeler_labels_each_step_once_like_lookahead(events, distance):
    events = [*events, "timeout"]
    labeler = FailureLabeler(1, distance, 0.5)
    observation = np.zeros((1, 1))
    labels = []
    is_first = True
    for t, event in enumerate(events):
        step = replace(memrl.Step.start(observation), id=np.array([t]), first=np.array([is_first]))
        is_failure = event in ("lost_life", "death")
        outcome = memrl.Step.after(observation, 0, event == "death", event == "timeout", is_failure)
        labels += zip(*labeler.label_steps(step, outcome), strict=True)
        is_first = outcome.last[0]

    def compute_expected_danger(t):
        delay = next(delay for delay, event in enumerate(events[t:]) if event != "none")
        return 0.5**delay if delay < distance and events[t + delay] != "timeout" else 0

    assert sorted(labels) == [(t, compute_expected_danger(t)) for t in range(len(events))]
