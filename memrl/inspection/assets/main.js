// The render loop, the episode controls and the page's initialization.

const MAX_STEPS_PER_SECOND = 30;
const SHIFT_STRIDE = 10; // steps for an arrow key with Shift
let isRendering = false;
let isViewDirty = false;
let episodeTimer = null;

/** Applies `changes` to `view` and renders it. Changes that arrive during a render are coalesced. */
async function updateView(changes) {
  Object.assign(view, changes);
  isViewDirty = true;
  if (isRendering) return;
  isRendering = true;
  document.body.ariaBusy = "true";
  try {
    while (isViewDirty) {
      isViewDirty = false;
      await renderView();
    }
  } finally {
    isRendering = false;
    document.body.ariaBusy = "false";
  }
}

function renderColumns(read) {
  const row = read && getDisplayedRow(read);
  const items = read?.hasItems ? getItems(read, row) : [];
  const heatMaps = read && renderHeatMaps(read);
  const memoryPanel = renderMemoryPanel(read, row, items);
  return [
    renderDecisionPanel(),
    h("div.stack", read?.usage ? [heatMaps, memoryPanel] : [memoryPanel, heatMaps]),
    h("div.plots", renderMap(read, items), read?.projection && renderKeyProjection(read, items)),
  ];
}

async function renderView() {
  const { start, length } = getCurrentEpisode();
  const positionText = `Step ${formatInteger(view.step - start)} of ${formatInteger(length - 1)}`;
  const columns = renderColumns(view.read);
  const timeline = renderTimeline(getById("timeline").clientWidth);
  await waitForPendingDraws();

  const focusedKey = document.activeElement.dataset.key;
  getById("columns").replaceChildren(...columns);
  getById("timeline").replaceChildren(timeline);
  getById("position").value = positionText;
  if (focusedKey) {
    document.querySelector(`[data-key="${CSS.escape(focusedKey)}"]`)?.focus({ preventScroll: true });
  }
  const playback = getById("playback");
  if (view.scrollToPlayback && playback) {
    view.scrollToPlayback = false;
    playback.style.scrollMarginTop = `${document.querySelector("nav").offsetHeight + 8}px`;
    playback.scrollIntoView({ block: "nearest" });
  }
}

/** Moves to `step`, clamped to `episode`. */
function seekTo(step, episode = getCurrentEpisode()) {
  const stepInEpisode = clamp(step - episode.start, 0, episode.length - 1);
  Object.assign(getById("scrubber"), { max: episode.length - 1, value: stepInEpisode });
  updateView({ step: episode.start + stepInEpisode, selectedItem: null });
}

function pauseAndSeek(step, episode) {
  pauseEpisode();
  seekTo(step, episode);
}

function pauseEpisode() {
  clearInterval(episodeTimer);
  episodeTimer = null;
  getById("play").textContent = "Play";
}

function playEpisode() {
  const { start, length } = getCurrentEpisode();
  const lastStep = start + length - 1;
  if (view.step === lastStep) seekTo(start);
  getById("play").textContent = "Pause";
  const intervalMs = 1000 / Math.min(data.stepsPerSecond, MAX_STEPS_PER_SECOND);
  episodeTimer = setInterval(() => {
    if (view.step < lastStep) seekTo(view.step + 1);
    else pauseEpisode();
  }, intervalMs);
}

function togglePlaying() {
  if (episodeTimer === null) playEpisode();
  else pauseEpisode();
}

function handleKeyDown(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const stride = event.shiftKey ? SHIFT_STRIDE : 1;
  const offset = { ArrowLeft: -stride, ArrowRight: stride, Home: -Infinity, End: Infinity }[event.key];
  if (offset) pauseAndSeek(view.step + offset);
  else if (event.key === "Escape") toggleSelection(null);
  else if (event.key === " " && !event.target.matches("button, select, [type=checkbox]")) togglePlaying();
  else return;
  event.preventDefault();
}

function renderEpisodeOption({ result, length }, index) {
  let outcome = "unfinished";
  if (result) outcome = `return ${formatNumber(result.score)}${result.success ? ", success" : ""}`;
  return h("option", `Episode ${index + 1}: ${formatCount(length - 1, "step")}, ${outcome}`);
}

document.title = `${data.runName} · memrl inspect`;
getById("run").textContent = data.runName;
getById("about").textContent =
  `${data.agentName} on ${data.envName}, after ${formatCount(data.trainingSteps, "step")} of training`;
getById("episode").append(...data.episodes.map(renderEpisodeOption));
if (data.stores.length > 0) getById("stores").append(renderStoreTable());

getById("episode").onchange = ({ target }) => pauseAndSeek(0, data.episodes[target.selectedIndex]);
getById("scrubber").oninput = ({ target }) => pauseAndSeek(getCurrentEpisode().start + target.valueAsNumber);
getById("play").onclick = togglePlaying;
getById("back").onclick = () => pauseAndSeek(view.step - 1);
getById("forward").onclick = () => pauseAndSeek(view.step + 1);
// A click fires only if its target survives from press to release, and each played step replaces the target.
for (const id of ["columns", "timeline"]) getById(id).onpointerdown = pauseEpisode;
addEventListener("keydown", handleKeyDown);
addEventListener("resize", () => updateView({}));

view.read = [dangerRead, actionValueRead, ...data.reads].find((read) => read?.hasItems) ?? data.reads[0];
seekTo(view.step);
