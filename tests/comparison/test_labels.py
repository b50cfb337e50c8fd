from helpers.comparison import list_labels

import memrl


def test_labels_omit_settings_implied_by_agent_and_env(write_run, runs_directory):
    write_run(agent={"rate": 10, "batch": 32})
    write_run(agent={"rate": 2, "batch": 32})
    write_run(agent={"name": "nec", "rate": 5, "keys": 8}, env={"count": 2}, steps=2000)
    write_run(agent={"name": "nec", "rate": 5, "keys": 8}, env={"count": 2}, steps=3000)
    write_run(agent={"name": "ppo", "memory": {"name": "lstm", "size": 4}})
    write_run(agent={"name": "ppo", "memory": {"name": "dnc", "size": 8, "heads": 1}})
    write_run(agent={"name": "ppo", "memory": {"name": "dnc", "size": 8, "heads": 2}})
    write_run(agent={"name": "/some/directory/mine.py:Mine"})
    write_run(agent={"rate": 7, "batch": 64}, env={"name": "i_maze"})
    assert [(group.env, group.label) for group in memrl.compare(runs_directory).groups] == [
        ("CartPole-v1", "dqn rate=2"),
        ("CartPole-v1", "dqn rate=10"),
        ("CartPole-v1", "nec steps=2000"),
        ("CartPole-v1", "nec steps=3000"),
        ("CartPole-v1", "ppo memory=dnc memory.heads=1"),
        ("CartPole-v1", "ppo memory=dnc memory.heads=2"),
        ("CartPole-v1", "ppo memory=lstm"),
        ("CartPole-v1", "mine.py:Mine"),
        ("i_maze", "dqn"),
    ]


def test_labels_of_ablation_omit_majority_values(write_run, runs_directory):
    baseline = dict.fromkeys("abcd", 1)
    write_run(agent=baseline)
    for key in baseline:
        write_run(agent=baseline | {key: 0})
    comparison = memrl.compare(runs_directory)
    assert list_labels(comparison) == ["dqn", "dqn a=0", "dqn b=0", "dqn c=0", "dqn d=0"]
    assert "a=1 b=1 c=1 d=1" in comparison.notes[0]


def test_labels_show_named_memories(write_run, runs_directory):
    ppo = {"name": "ppo", "memory": {"name": "none"}}
    write_run(agent=ppo | {"memories": {}})
    write_run(agent=ppo | {"memories": {"extra": {"name": "/code/mine.py:Mine", "size": 4}}})
    assert list_labels(memrl.compare(runs_directory)) == ["ppo memories=extra", "ppo memories=none"]

    write_run(agent=ppo | {"memories": {"extra": {"name": "/code/mine.py:Mine", "size": 8}}})
    write_run(agent=ppo | {"memories": {"extra": {"name": "gru", "size": 8}}})
    expected = "ppo memories=extra memories.extra=mine.py:Mine memories.extra.size=8"
    assert expected in list_labels(memrl.compare(runs_directory))


def test_labels_keep_directory_only_if_file_names_collide(write_run, runs_directory):
    for name in "/a/one.py:M", "/a/two.py:M", "/b/two.py:M":
        write_run(agent={"memory": {"name": name}})
    expected = ["dqn memory=/a/two.py:M", "dqn memory=/b/two.py:M", "dqn memory=one.py:M"]
    assert list_labels(memrl.compare(runs_directory)) == expected


def test_labels_use_custom_names_without_merging_different_settings(write_run):
    runs = [write_run(seed, agent={"rate": seed}) for seed in range(3)]
    comparison = memrl.compare({"full": runs[0], "ablated": runs[1:]})
    assert list_labels(comparison) == ["full", "ablated rate=1", "ablated rate=2"]
