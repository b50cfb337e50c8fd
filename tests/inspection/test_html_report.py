"""Tests of the inspector page, most of them in Chromium."""

import dataclasses
import shutil

import numpy as np
import pytest
import torch
from helpers.inspection import (
    COLOR_ENV,
    MFEC_ON_COLOR_ENV,
    NEC_WITH_CUSTOM_MEMORY,
    SolidColorEnv,
)
from helpers.runs import FORMAT_1_DIRECTORY
from playwright.sync_api import sync_playwright

import memrl
from memrl.configuration.registry import list_entry_points
from memrl.inspection.html_report import TASK_NAME_SETTINGS

# The replay buffer is smaller than the run, so it has the frames of only some entries.
MFEC_RUN = (
    f"{MFEC_ON_COLOR_ENV} steps=300 agent.replay=150 agent.key_size=4 agent.epsilon=1 agent.eval_epsilon=0"
)
ACTION_NAMES = ["<b>red</b>", "green"]
REWEIGHTING_NOTE = "This reweights what is left"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")

GET_CARDS_JS = """() => [...document.querySelectorAll(".card[data-entry]")].map((card) => ({
    entry: Number(card.dataset.entry),
    missing: card.querySelector(".missing")?.textContent ?? null,
    color: [...(card.querySelector("canvas")?.getContext("2d").getImageData(8, 8, 1, 1).data ?? [])]
        .slice(0, 3),
    ...Object.fromEntries([...card.querySelectorAll("dd")].map((dd) => [dd.className, dd.textContent])),
}))"""
GET_COLOR_JS = "(canvas) => [...canvas.getContext('2d').getImageData(8, 8, 1, 1).data].slice(0, 3)"
# The center of the bounding box of the pixels of one color, as fractions of the canvas width.
FIND_COLOR_JS = """(canvas, color) => {
    const { width, height } = canvas;
    const { data } = canvas.getContext("2d").getImageData(0, 0, width, height);
    const pixels = [];
    for (let i = 0; i < data.length; i += 4) {
        if (color.every((channel, k) => data[i + k] === channel)) pixels.push(i / 4);
    }
    const xs = pixels.map((i) => (i % width) / width);
    const ys = pixels.map((i) => i / width / height);
    return [xs, ys].map((values) => (Math.min(...values) + Math.max(...values)) / 2);
}"""


class ReportPage:
    """A page object that uses only the controls and the displayed content of a report."""

    def __init__(self, page):
        self.page = page

    def wait_for_render(self):
        self.page.wait_for_selector("body[aria-busy=false]")

    def seek_to(self, step):
        self.page.fill("#scrubber", str(step))
        self.wait_for_render()

    def click_first(self, selector):
        self.page.locator(selector).first.click()
        self.wait_for_render()

    def press_key(self, key):
        self.page.keyboard.press(key)
        self.wait_for_render()

    def forget_entry(self, entry):
        self.click_first(f"[data-entry='{entry}'] input")

    def count_elements(self, selector):
        return self.page.locator(selector).count()

    def get_text(self, selector):
        return self.page.inner_text(selector)

    def get_floats(self, selector):
        return [float(text) for text in self.page.locator(selector).all_inner_texts()]

    def get_color(self, selector):
        return self.page.eval_on_selector(selector, GET_COLOR_JS)

    def get_cards(self):
        return self.page.evaluate(GET_CARDS_JS)

    def get_counterfactual_value(self):
        return float(self.get_text(".what-if b >> nth=0"))

    def compute_weighted_sum(self, field="value"):
        return sum(float(card["weight"].strip("<%")) / 100 * float(card[field]) for card in self.get_cards())

    def find_on_map(self, color):
        """Return the position of `color` in the coordinates of `SolidColorEnv`, a square of side 256."""
        canvas_size, margin = 314, 14
        x, y = np.multiply(self.page.eval_on_selector(".maze canvas", FIND_COLOR_JS, color), canvas_size)
        return np.array([x - margin, canvas_size - margin - y]) * 256 / (canvas_size - 2 * margin)


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def open_report(browser, tmp_path):
    """Save and open an inspection. Any console message, error, dialog or other request fails the test."""
    page = browser.new_page(viewport={"width": 1300, "height": 900})
    page.set_default_timeout(15_000)
    path = tmp_path / "page.html"
    unexpected_events = []

    def check_console_message(message):
        if "getImageData" not in message.text:  # Chromium warns about the tests' own calls
            unexpected_events.append(message)

    def check_request(request):
        if request.url != path.as_uri():
            unexpected_events.append(request)

    page.on("pageerror", unexpected_events.append)
    page.on("dialog", unexpected_events.append)
    page.on("console", check_console_message)
    page.on("request", check_request)

    def open_inspection(inspection, **save_options):
        page.goto(inspection.save(path, **save_options).as_uri())
        report = ReportPage(page)
        report.wait_for_render()
        return report

    yield open_inspection
    page.close()
    assert not unexpected_events


@pytest.fixture
def training_colors(monkeypatch):
    """The color of every training step by ID, including steps that the replay buffer later evicts."""
    colors = {}
    original_write = memrl.Replay.write

    def record_and_write(replay, step, actions, outcome):
        for written in (step, outcome):
            colors[written.id[0]] = written.observation[0, :, 0, 0].tolist()
        original_write(replay, step, actions, outcome)

    monkeypatch.setattr(memrl.Replay, "write", record_and_write)
    return colors


def read_without_entries(memory, query, action, removed_entries):
    """Return the value that a DND without `removed_entries` computes for `query`."""
    entries = memory.get_entries(action)
    indices = np.delete(np.arange(len(entries.values)), removed_entries)
    reference = memrl.DND(
        memory.key_size, neighbours=memory.neighbours, kernel=memory.kernel, delta=memory.delta
    )
    reference.write(entries.keys[indices], entries.values[indices], hashes=indices)
    return reference(torch.tensor(query[None])).item()


@pytest.mark.parametrize(
    ("env", "setting"),
    [("gym", "id"), ("atari", "game"), ("vizdoom", "scenario"), ("doom_maze", "task"), ("sparse", "task")],
)
def test_task_name_settings_match_built_in_env(env, setting):
    """The report looks these up as strings, so without this test a rename would go unnoticed."""
    settings_class = list_entry_points("envs")[env].load().Settings
    names = {field.name for field in dataclasses.fields(settings_class)}
    assert names.intersection(TASK_NAME_SETTINGS) == {setting}


def test_cards_sum_to_action_values_and_show_source_frames(train, open_report, training_colors):
    run = train(MFEC_RUN)
    replay = run.agent.replay
    inspection = run.inspect(1)
    report = open_report(inspection)
    storage_states = set()
    for step, explanation in enumerate(inspection.episodes[0]):
        report.seek_to(step)
        displayed_values = report.get_floats("#actions .actual")
        assert displayed_values == pytest.approx(explanation.values, rel=1e-3)
        assert report.get_text(".chosen .name") == ACTION_NAMES[explanation.action]
        assert report.get_color("#frame canvas") == explanation.observation[:, 0, 0].tolist()
        for action in range(2):
            report.click_first(f"[data-key='row {action}']")
            assert report.compute_weighted_sum() == pytest.approx(displayed_values[action], rel=5e-3)
            assert report.get_floats("#total") == [displayed_values[action]]
            cards = report.get_cards()
            assert len(cards) == 4
            for card in cards:
                source = run.agent.memory.get_entries(action).sources[card["entry"]]
                is_stored = source >= replay.oldest
                storage_states.add(is_stored)
                assert card["missing"] == (None if is_stored else "frame no longer stored")
                assert card["color"] == (training_colors[source] if is_stored else [])
                assert int(card["age"]) == replay.newest - source
    assert storage_states == {True, False}


def test_cards_report_frames_omitted_for_size(train, open_report):
    report = open_report(train(f"{MFEC_RUN} agent.replay=1000").inspect(1), megabytes=0)
    assert {card["missing"] for card in report.get_cards()} == {"frame left out to keep this page small"}


def test_playback_shows_rest_of_source_episode(train, open_report):
    report = open_report(train(f"{MFEC_RUN} agent.replay=1000 env.count=3").inspect(1))
    report.seek_to(1)
    red, green, blue = report.get_cards()[0]["color"]
    frame_count = SolidColorEnv.EPISODE_LENGTH + 1 - blue // SolidColorEnv.BLUE_PER_STEP
    report.click_first(".card[data-entry] button")
    report.page.wait_for_selector(".caption:has-text('later')")  # playback starts automatically
    assert report.count_elements(".step-buttons button") == frame_count
    for offset in range(frame_count):
        report.click_first(f".step-buttons button:text-is('{offset}')")
        report.page.wait_for_selector(f".step-buttons [aria-pressed=true]:text-is('{offset}')")
        assert report.get_color("#playback canvas") == [
            red,
            green,
            blue + SolidColorEnv.BLUE_PER_STEP * offset,
        ]
    assert "record ends" in report.get_text(".caption")
    report.press_key("Escape")
    assert report.count_elements("#playback") == 0


@pytest.mark.parametrize("kernel", ["inverse", "gaussian agent.delta=0.05", "relative", "mean"])
def test_forget_matches_dnd_without_entry(train, open_report, kernel):
    run = train(f"{MFEC_RUN} agent.kernel={kernel}")
    inspection = run.inspect(1)
    explanation = inspection.episodes[0][2]
    action = explanation.action
    query = explanation.memories["memory"].query
    report = open_report(inspection)
    report.seek_to(2)
    expected_values = explanation.values.copy()
    forgotten_entries = []
    for card in report.get_cards():
        report.forget_entry(card["entry"])
        forgotten_entries.append(card["entry"])
        expected_values[action] = read_without_entries(run.agent.memory, query, action, forgotten_entries)
        assert report.get_counterfactual_value() == pytest.approx(expected_values[action], rel=2e-3)
        assert report.get_text("#counterfactual-action") == ACTION_NAMES[expected_values.argmax()]
    assert report.get_floats(".counterfactual") == pytest.approx([expected_values[action]], rel=2e-3)
    assert REWEIGHTING_NOTE not in report.get_text(".what-if")
    report.click_first("text=Remember all")
    assert report.count_elements(".counterfactual") == 0


def test_forget_exact_match_falls_back_to_neighbours(train, open_report):
    run = train(
        "agent=mfec env=helpers.components:Corridor env.start=0 env.count=2 steps=900 agent.neighbours=3"
    )
    inspection = run.inspect(1)
    explanation = inspection.episodes[0][0]
    report = open_report(inspection)
    (card,) = report.get_cards()
    report.forget_entry(card["entry"])
    query = explanation.memories["memory"].query
    expected = read_without_entries(run.agent.memory, query, explanation.action, [card["entry"]])
    assert report.get_counterfactual_value() == pytest.approx(expected, rel=2e-3)


def test_danger_view_shows_failures_and_recomputes_shield(train, open_report):
    run = train("agent=ddn_sdrl env=gym steps=500 agent.danger_neighbours=4")
    inspection = run.inspect(1, 40)
    episode = inspection.episodes[0]
    step = next(t for t in range(len(episode)) if np.ptp(episode[t].memories["danger"].value) > 0.05)
    evidence = episode[step].memories["danger"]
    worst_action = int(evidence.value.argmax())
    report = open_report(inspection)
    report.seek_to(step)
    assert report.get_floats("#actions .danger .actual") == pytest.approx(evidence.value, abs=1e-3)
    assert report.compute_weighted_sum("danger") == pytest.approx(evidence.value.max(), rel=5e-3)
    assert not episode[step].allowed[worst_action]
    assert report.count_elements("tr.blocked") == 1

    failure_cards = [card for card in report.get_cards() if float(card["danger"]) > 0]
    danger_decay = run.config.agent.danger_decay
    steps_to_failure = round(np.log(float(failure_cards[0]["danger"])) / np.log(danger_decay))
    assert report.get_text(".badge >> nth=0").startswith(f"failed {steps_to_failure or 'here'}")

    failure_entries = [card["entry"] for card in failure_cards]
    for entry in failure_entries:
        report.forget_entry(entry)
    estimator = run.agent.danger
    expected_dangers = evidence.value.copy()
    expected_dangers[worst_action] = read_without_entries(
        estimator.memory, evidence.query, worst_action, failure_entries
    )
    action_names = np.array(report.page.locator(".name").all_inner_texts())
    blocked_names = action_names[~estimator.compute_action_mask(expected_dangers)]
    assert report.get_counterfactual_value() == pytest.approx(expected_dangers[worst_action], abs=1e-3)
    assert f"the shield would block {' or '.join(blocked_names) or 'nothing'}," in report.get_text(".what-if")


def test_controls_navigate_episodes(train, open_report):
    report = open_report(train(MFEC_RUN).inspect(2, 10))
    for key, expected_step in [
        ("ArrowRight", 1),
        ("Shift+ArrowRight", 6),
        ("ArrowLeft", 5),
        ("Home", 0),
        ("ArrowLeft", 0),
    ]:
        report.press_key(key)
        assert report.get_text("#position") == f"Step {expected_step} of 6"
    report.seek_to(3)
    report.press_key("ArrowRight")  # the scrubber has the focus, and must not add a step of its own
    assert report.get_text("#position") == "Step 4 of 6"
    report.press_key("Space")
    report.page.wait_for_selector("#choice:has-text('The episode is over')")
    report.page.select_option("#episode", index=1)
    report.press_key("End")
    assert report.get_text("#position") == "Step 4 of 4"
    assert "before the episode's end" in report.get_text("#choice")


def test_report_escapes_markup(train, open_report, tmp_path):
    run_name = "<img src=x onerror=alert(1)> <!--<script> &amp; é"
    report = open_report(train(MFEC_RUN, out=tmp_path / run_name).inspect(1))
    assert report.get_text("#run") == run_name
    assert report.page.title().startswith(run_name)
    assert report.count_elements("img, .name b") == 0


def test_report_shows_custom_working_memory(train, open_report):
    run = train(
        f"agent=ppo agent.memory=helpers.inspection:UniformAttentionMemory {COLOR_ENV} env.count=1 steps=1"
    )
    inspection = run.inspect(2)
    report = open_report(inspection)
    report.page.select_option("#episode", index=1)
    report.seek_to(3)
    # The sources must resolve to this episode's steps, and not to training steps.
    expected_colors = [step.observation[:, 0, 0].tolist() for step in inspection.episodes[1][3::-1]]
    assert [card["color"] for card in report.get_cards()] == expected_colors
    assert report.compute_weighted_sum() == 2.5
    assert report.get_floats("#total") == [2.5]
    report.click_first(".card input")
    assert report.get_floats(".what-if b") == [3]


def test_report_shows_custom_episodic_memory(train, open_report):
    inspection = train(NEC_WITH_CUSTOM_MEMORY).inspect(1, 5)
    explanation = inspection.episodes[0][0]
    evidence = explanation.memories["memory"]
    entries = evidence.entries[explanation.action]
    report = open_report(inspection)
    cards = report.get_cards()
    assert sorted(card["entry"] for card in cards) == sorted(entries)
    assert {card["missing"] for card in cards} == {None}
    assert report.compute_weighted_sum() == pytest.approx(explanation.values[explanation.action], rel=5e-3)
    assert report.count_elements("canvas[aria-label='Keys in two dimensions']") == 1
    assert "AttentionTable" in report.get_text("#stores")
    assert "on gym CartPole-v1," in report.get_text("#about")

    report.forget_entry(entries[0])
    expected = np.average(
        evidence.values[explanation.action, 1:], weights=evidence.weights[explanation.action, 1:]
    )
    assert report.get_counterfactual_value() == pytest.approx(expected, rel=2e-3)
    assert REWEIGHTING_NOTE in report.get_text(".what-if")


@pytest.mark.parametrize(
    ("name", "has_projection", "is_exact"),
    [("danger", True, True), ("route", False, False), ("shared", True, False)],
)
def test_report_shows_custom_dnd_read(train, open_report, name, has_projection, is_exact):
    run = train(f"agent=helpers.inspection:CustomReadsAgent {COLOR_ENV} env.count=1 steps=120")
    report = open_report(run.inspect(1))
    report.click_first(f"[data-key='read {name}']")
    assert [card["missing"] for card in report.get_cards()] == [None] * 3
    assert ("The memory's keys" in report.get_text("body")) == has_projection
    report.click_first(".card input")
    assert (REWEIGHTING_NOTE not in report.get_text(".what-if")) == is_exact


@pytest.mark.parametrize(
    ("run_source", "expected_texts"),
    [
        ("nec", ["Where the memories were made", "The memory's keys", "trace"]),
        ("neural_map", ["Attention over the maze", "blank cells took", "probability"]),
        ("dnc", ["write head", "usage", "Over the episode"]),
        ("frmqn", ["1 step", "Over the episode"]),
        ("ddn_network", ["A network estimates", "What the agent saw"]),
        ("agent=ppo_lstm env=helpers.components:DelayedCue steps=10", ["has a state", "output"]),
        ("agent=nec env=helpers.components:NoisyFeatureBandit steps=10 env.count=1", ["average"]),
        ("agent=random env=atari env.game=ms_pacman steps=2", ["reads no memory"]),
        ("agent=sgdpg env=sparse env.task=point steps=1 agent.novelty=0", ["these controls"]),
    ],
)
def test_report_renders_in_wide_and_narrow_viewports(train, open_report, run_source, expected_texts):
    run = train(run_source) if "=" in run_source else memrl.load(FORMAT_1_DIRECTORY / run_source)
    inspection = run.inspect(1, 8)
    report = open_report(inspection)
    length = len(inspection.episodes[0])
    for step in (length, 0, length - 1):
        report.seek_to(step)
    body_text = report.get_text("body")
    for text in expected_texts:
        assert text in body_text
    for text in ("NaN", "undefined", "null"):
        assert text not in body_text

    report.page.set_viewport_size({"width": 360, "height": 700})
    for selector in (".card[data-entry] button:enabled", ".chips [aria-pressed=false]", "#back"):
        if report.count_elements(selector):
            report.click_first(selector)
    assert report.page.evaluate("document.documentElement.scrollWidth") <= 360


def test_report_renders_in_notebook_iframe(browser):
    explanation = memrl.load(FORMAT_1_DIRECTORY / "mfec").explain([0, 0.25, 0, 0])
    page = browser.new_page()
    page.set_content(explanation._repr_html_())
    frame = page.frame_locator("iframe")
    assert frame.locator("#frame").get_by_text("0, 0.25, 0, 0").is_enabled()
    assert float(frame.locator("#total").inner_text()) == pytest.approx(explanation.values.max(), rel=1e-3)


def test_map_draws_item_at_source_pose(train, open_report):
    inspection = train(f"{MFEC_RUN} agent.replay=1000 agent.neighbours=1").inspect(1)
    for record in inspection.episodes[0][0].records():
        assert np.array_equal(record["pose"], record["observation"][:, 0, 0])
    report = open_report(inspection)
    report.click_first(".card[data-entry] button")
    selection_color = [31, 95, 208]
    assert report.find_on_map(selection_color) == pytest.approx(report.get_cards()[0]["color"][:2], abs=5)


def test_map_outlines_written_cell(train, open_report):
    run = train(f"agent=neural_map {COLOR_ENV} steps=1 agent.memory.cells=4")
    inspection = run.inspect(episodes=1, steps=1, seed=3)
    assert inspection.episodes[0][0].pose.tolist() == [59, 156, 0]
    outline_color = [217, 119, 6]
    assert open_report(inspection).find_on_map(outline_color) == pytest.approx([32, 160], abs=3)


def test_report_attributes_action_to_followed_trajectory(train, open_report):
    run = train("agent=nec env=helpers.components:Corridor steps=600 agent.routes=5 env.start=3")
    report = open_report(run.inspect(1))
    assert "best episodes" in report.get_text("#choice")
    report.click_first("[data-key='read route']")
    assert [card["value"] for card in report.get_cards()] == ["1"]

    run_without_following = memrl.load(run.path, {"agent.eval_retrace": False}, trust=True)
    assert "best episodes" not in open_report(run_without_following.inspect(1)).get_text("#choice")
