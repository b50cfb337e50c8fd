// Plays the steps that followed the selected item's source step, in the episode that it came from.

const PLAYBACK_STEPS = 20; // as in step_table.py
const PLAYBACK_INTERVAL_MS = 250;
let playbackTimer;

/** Returns `sourceStep` and up to PLAYBACK_STEPS of its successors. */
function getPlaybackSteps(sourceStep) {
  const playbackSteps = [];
  for (let step = sourceStep; step >= 0 && playbackSteps.length <= PLAYBACK_STEPS; step = steps.next[step]) {
    playbackSteps.push(step);
  }
  return playbackSteps;
}

const stopPlayback = () => clearInterval(playbackTimer);

/** Selects `item` and starts its playback. Clears the selection if `item` is null or already selected. */
function toggleSelection(item) {
  pauseEpisode();
  stopPlayback();
  const selectedItem = item && item.id !== view.selectedItem?.id ? item : null;
  updateView({
    selectedItem,
    playbackOffset: 0,
    row: view.read && getDisplayedRow(view.read),
    scrollToPlayback: selectedItem !== null,
  });
  const stepCount = selectedItem ? getPlaybackSteps(selectedItem.sourceStep).length : 0;
  if (stepCount > 1) {
    playbackTimer = setInterval(() => {
      if (view.selectedItem) setPlaybackOffset((view.playbackOffset + 1) % stepCount);
      else stopPlayback();
    }, PLAYBACK_INTERVAL_MS);
  }
}

/** Updates only the playback panel, so that the elements under the pointer are not replaced. */
async function setPlaybackOffset(offset) {
  const { selectedItem } = view;
  view.playbackOffset = offset;
  const { observation, caption } = renderPlaybackStep(offset);
  await waitForPendingDraws();
  const panel = getById("playback");
  const isStale = view.selectedItem !== selectedItem || view.playbackOffset !== offset;
  if (isStale || !panel) return;
  panel.firstChild.replaceChildren(observation);
  panel.querySelector(".caption").replaceWith(caption);
  for (const [index, button] of panel.querySelectorAll(".step-buttons button").entries()) {
    button.setAttribute("aria-pressed", index === offset);
  }
}

function describePlaybackStep(step) {
  if (hasAction(step)) {
    return [
      " the agent chose ",
      h("b", formatAction(step)),
      ` and got reward ${formatNumber(steps.reward[step])}.`,
    ];
  }
  if (steps.observationIndex[step] === MISSING)
    return ": the run no longer stores this step or what followed it.";
  return " the episode's record ends.";
}

function renderPlaybackStep(offset) {
  const step = getPlaybackSteps(view.selectedItem.sourceStep)[offset];
  const prefix = offset > 0 ? `${formatCount(offset, "step")} later` : "At the remembered step";
  return {
    observation: renderObservation(step),
    caption: h("p.caption", prefix, describePlaybackStep(step), renderFailureTag(step)),
  };
}

function renderStepButton(step, offset) {
  let className = "";
  if (steps.failure[step]) className = "failed";
  else if (steps.reward[step] > 0) className = "rewarded";
  const onclick = () => {
    stopPlayback();
    setPlaybackOffset(offset);
  };
  return h(
    `button.${className}`,
    { "aria-pressed": offset === view.playbackOffset, onclick },
    String(offset),
  );
}

function renderPlayback() {
  const playbackSteps = getPlaybackSteps(view.selectedItem.sourceStep);
  const isTruncated = steps.next[playbackSteps.at(-1)] === OMITTED && playbackSteps.length <= PLAYBACK_STEPS;
  const { observation, caption } = renderPlaybackStep(view.playbackOffset);
  const closeButton = h("button", { "data-key": "close", onclick: () => toggleSelection(null) }, "Close");
  return h(
    "div.playback",
    { id: "playback" },
    h("div", observation),
    h(
      "div",
      h("h3", "What happened next", closeButton),
      caption,
      h("div.step-buttons", playbackSteps.map(renderStepButton)),
      h(
        "p.note",
        "Green steps had a positive reward and red ones failed. Rewards are as stored, after any clipping.",
        isTruncated && " Later frames were left out to keep this page small.",
      ),
    ),
  );
}
