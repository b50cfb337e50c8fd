"""Times `memrl inspect` on large memories, and scrubbing in Chromium: python benchmarks/inspection.py

Requires an idle machine, and `chromium` on the PATH. Runs that exist in --out are not trained again.
"""

import argparse
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from playwright.sync_api import sync_playwright

import memrl

# The worst case: 18 actions, one entry per step, and every frame still in the replay buffer.
ALIEN_SETTINGS = {
    "steps": "268k",
    "env.game": "alien",
    "env.count": 64,  # only to shorten training
    "agent.revisit": "append",
    "agent.replay": "260k",
    "agent.encoder": "fixed",
    "agent.key_size": 128,
    "agent.neighbours": 8,
    "agent.round_every": 0,  # a refresh would evict entries
    "agent.epsilon_start": 0,
    "agent.write_every": 50,
}
RUNS: dict[str, tuple[str, dict[str, Any]]] = {
    "alien": ("atari", ALIEN_SETTINGS),
    "maze": ("vizdoom", {"steps": "60k"}),
}
REPORTS = [("alien", []), ("alien", ["agent.neighbours=50"]), ("maze", [])]  # (run, overrides)

# Returns the milliseconds from each scrubber move to the first paint that shows the new step.
SCRUB_SCRIPT = """async () => {
    const scrubber = document.getElementById("scrubber");
    const latencies = [];
    for (let move = 1; move <= 100; move++) {
        const startTime = performance.now();
        scrubber.value = (move * 37) % scrubber.max;
        scrubber.dispatchEvent(new Event("input"));
        while (document.body.ariaBusy === "true") await new Promise((resolve) => setTimeout(resolve));
        await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
        latencies.push(performance.now() - startTime);
    }
    return latencies;
}"""


def time_inspect_command(run_directory: Path, overrides: list[str], report_file: Path) -> float:
    """Write a report, and return the elapsed seconds."""
    arguments = [str(run_directory), "steps=500", "episodes=100", *overrides, "--out", str(report_file)]
    start_time = time.perf_counter()
    subprocess.run([sys.executable, "-m", "memrl", "inspect", *arguments], check=True, stdout=sys.stderr)
    return time.perf_counter() - start_time


def time_browser(report_file: Path) -> tuple[float, list[float]]:
    """Return the load time in seconds, and the latency of each scrubber move in milliseconds."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        start_time = time.perf_counter()
        page.goto(report_file.resolve().as_uri())
        page.wait_for_selector("body[aria-busy=false]")
        load_seconds = time.perf_counter() - start_time
        return load_seconds, page.evaluate(SCRUB_SCRIPT)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/inspection"))
    output_directory = parser.parse_args().out
    for name, (env, settings) in RUNS.items():
        if not (output_directory / name).exists():
            memrl.train("nec", env, settings, threads=1, eval_episodes=0, out=output_directory / name)
    print("| Run | Entries | MB | Seconds to write | Seconds to load | Scrub ms, median | 95th percentile |")
    print("|---" * 7 + "|")
    for name, overrides in REPORTS:
        report_file = output_directory / f"{name}{len(overrides)}.html"
        write_seconds = time_inspect_command(output_directory / name, overrides, report_file)
        load_seconds, latencies = time_browser(report_file)
        agent: Any = memrl.load(output_directory / name).agent
        cells = [
            " ".join([name, *overrides]),
            f"{len(agent.memory):,}",
            f"{report_file.stat().st_size / 1e6:.1f}",
            f"{write_seconds:.1f}",
            f"{load_seconds:.1f}",
            *map(str, np.percentile(latencies, [50, 95]).round()),
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
