from memrl.sweeps.trials import resolve_trials


def test_resolve_trials_parses_dash_as_range_only_for_numeric_settings():
    trials = resolve_trials({"agent": "random", "env": "gym", "env.options.level": "1-2", "seed": "1-2"})
    assert [trial.config.env.options for trial in trials] == [{"level": "1-2"}] * 2
    assert [trial.config.run.seed for trial in trials] == [1, 2]


def test_resolve_trials_deduplicates_equivalent_values():
    trials = resolve_trials({"agent": "NEC,nec", "env": "gym", "steps": "1e3,1000", "seed": "0..1,1"})
    assert len(trials) == 2
