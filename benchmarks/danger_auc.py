"""Measures how well danger estimates predict failures: python benchmarks/danger_auc.py RUN [RUN ...]

A trained safe agent rarely fails, so it runs new episodes with its shield disabled, at two values of ε.
A step's score is the danger of the selected action. The script prints the ROC AUC for two labels: a failure
within 10 steps, and an immediate failure.
"""

import argparse
from pathlib import Path

import numpy as np

import memrl
from memrl.safety.failure_labeler import FailureLabeler
from memrl.training.collector import Collector
from memrl.training.evaluation import make_evaluation_env

ENV_COUNT = 10
STEPS = 20_000
SEED = 987_654_321
EPSILONS = (1.0, 0.5)


def compute_auc(scores: np.ndarray, is_positive: np.ndarray) -> float:
    """Return the probability that a positive has a higher score than a negative. A tie counts as half."""
    positives = scores[is_positive]
    negatives = np.sort(scores[~is_positive])
    ranks = (
        np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    ) / 2
    return float(np.mean(ranks) / len(negatives))


def measure_aucs(run_directory: Path, epsilon: float) -> tuple[float, float]:
    """Return the AUC for a failure within 10 steps, and the AUC for an immediate failure."""
    run = memrl.load(run_directory, {"agent.shield": False, "agent.eval_epsilon": epsilon})
    labeler = FailureLabeler(ENV_COUNT, distance=10, decay=0.5)
    score_by_id: dict[int, float] = {}
    label_by_id: dict[int, float] = {}
    with make_evaluation_env(run.config, ENV_COUNT) as env:
        collector = Collector(run.agent, memrl.Episodes(env, ENV_COUNT, SEED), np.random.default_rng(SEED))
        for _ in range(STEPS // ENV_COUNT):
            step, decision, outcome, _episodes = collector.collect_step(training=False)
            dangers = decision.reads["danger"].value.cpu().numpy()
            score_by_id.update(zip(step.id, dangers[np.arange(ENV_COUNT), decision.action], strict=True))
            labeled_ids, labels = labeler.label_steps(step, outcome)
            label_by_id.update(zip(labeled_ids, labels, strict=True))
    scores = np.array([score_by_id[step_id] for step_id in label_by_id])
    labels = np.array(list(label_by_id.values()))
    return compute_auc(scores, labels > 0), compute_auc(scores, labels == 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    run_directories = parser.parse_args().runs
    print("| Random actions | Within 10 steps | By run | At once |\n|---|---|---|---|")
    for epsilon in EPSILONS:
        horizon_aucs, immediate_aucs = np.array([measure_aucs(run, epsilon) for run in run_directories]).T
        by_run = " / ".join(f"{auc:.2f}" for auc in horizon_aucs)
        print(f"| {epsilon:.0%} | {horizon_aucs.mean():.3f} | {by_run} | {immediate_aucs.mean():.3f} |")


if __name__ == "__main__":
    main()
