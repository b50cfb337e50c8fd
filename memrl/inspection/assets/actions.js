// The left column: the current frame and the agent's decision.

function renderDecisionPanel() {
  const { step } = view;
  // The frame does not show a vector observation, so that is listed separately.
  const showVector = hasFrame(step) && Boolean(steps.observationAtlas[0].vectors);
  return h(
    "section",
    h("h2", "What happened"),
    h("div", { id: "frame" }, renderFrame(step)),
    showVector && h("div", h("p.note", "What the agent saw"), renderObservation(step)),
    h("p", { id: "choice" }, hasAction(step) ? describeAction() : describeEpisodeEnd()),
    hasAction(step) && (steps.isDiscrete ? renderDiscreteActionTable() : renderContinuousActionTable()),
  );
}

function describeEpisodeEnd() {
  const { result } = getCurrentEpisode();
  if (!result) return "The recording stops here, before the episode's end.";
  const successNote = result.success ? ", a success" : "";
  const failures = formatCount(result.failures, "failure");
  return `The episode is over${successNote}: return ${formatNumber(result.score, 6)}, ${failures}.`;
}

function describeAction() {
  const { step } = view;
  const rewardNote = steps.next[step] >= 0 ? ` Reward: ${formatNumber(steps.reward[step])}.` : "";
  const outcome = [rewardNote, renderFailureTag(step)];
  if (!steps.isDiscrete) return ["The agent set these controls.", outcome];
  return ["The agent chose ", h("b", formatAction(step)), `${describeActionReason()}.`, outcome];
}

function describeActionReason() {
  if (actionSelectingRead && getItems(actionSelectingRead, 0).length > 0) {
    return ` because it did so here in one of its best episodes, whatever the values below; see “${actionSelectingRead.name}”`;
  }
  const { values, allowed, bestActions } = getActualDecision();
  if (!values) return "";
  if (!bestActions.includes(getDiscreteAction(view.step))) {
    return ` at random; the highest ${data.valueLabel} is that of ${formatActionList(bestActions)}`;
  }
  const relation = bestActions.length > 1 ? "which ties for" : "the action with";
  const shieldNote = allowed?.includes(false) ? " that the shield allows" : "";
  return `, ${relation} the highest ${data.valueLabel}${shieldNote}`;
}

function renderDiscreteActionTable() {
  const actual = getActualDecision();
  const counterfactual = computeCounterfactualDecision();
  const columns = [];
  if (actual.values) {
    columns.push({
      label: data.valueLabel,
      className: "value",
      values: actual.values,
      counterfactuals: counterfactual.valuesChanged ? counterfactual.values : null,
      // Q-values are close together and far from 0, so their bars are relative to each other.
      barExtent: data.valueLabel === "value" ? computeExtent(actual.values) : null,
    });
  }
  if (actual.dangers) {
    columns.push({
      label: "danger",
      className: "danger",
      values: actual.dangers,
      counterfactuals: counterfactual.dangersChanged ? counterfactual.dangers : null,
      barExtent: null,
    });
  }

  const renderRow = (name, action) => {
    const isChosen = action === getDiscreteAction(view.step);
    const isBlocked = actual.allowed?.[action] === false;
    return h(
      `tr.${isChosen ? "chosen" : ""}.${isBlocked ? "blocked" : ""}`,
      h(
        "td",
        h("span.name", name),
        isChosen && h("span.tag", "chosen"),
        isBlocked && h("span.tag.warning", "blocked"),
      ),
      columns.map((column) => renderActionCell(column, action)),
    );
  };
  const header = h(
    "tr",
    h("th", "action"),
    columns.map(({ label }) => h("th", label)),
  );
  return h("table", { id: "actions" }, header, data.actionNames.map(renderRow));
}

function renderActionCell({ className, values, counterfactuals, barExtent }, action) {
  const value = values[action];
  const isChanged = counterfactuals !== null && counterfactuals[action] !== value;
  return h(
    `td.${className}`,
    h("span.actual", formatNumber(value)),
    isChanged && h("div.changed", "→ ", h("span.counterfactual", formatNumber(counterfactuals[action]))),
    renderBar(barExtent ? 0.1 + 0.9 * normalize(value, barExtent) : value),
  );
}

function renderContinuousActionTable() {
  const bounds = data.actionBounds;
  const rows = Array.from(steps.action.getRow(view.step), (value, i) => {
    const bar = bounds && renderBar(normalize(value, [bounds.getRow(0)[i], bounds.getRow(1)[i]]));
    return h("tr", h("td", data.actionNames[i]), h("td", formatNumber(value), bar));
  });
  return h("table", { id: "actions" }, rows);
}
