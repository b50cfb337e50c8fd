from helpers.episodic import RANDOM_POLICY_WITHOUT_REPEATS


def test_mfec_keeps_max_return(train):
    # A random policy succeeds in 1 of 32 episodes.
    task = "env=helpers.components:Corridor env.start=0 env.length=6 env.limit=5 steps=1500"
    assert train(f"agent=mfec {task} {RANDOM_POLICY_WITHOUT_REPEATS}").evaluate(100).success_rate == 1
    assert train(f"agent=random {task}").evaluate(100).success_rate < 0.15
