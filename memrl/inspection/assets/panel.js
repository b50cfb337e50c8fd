// The middle column, which explains the selected read, and the table of stores in the footer.

const MAX_LISTED_REPLACEMENTS = 8;

function describeRead(read) {
  if (read.isDanger && read.hasItems) {
    return "Before acting, the agent retrieves similar steps at which it took each action. Those that led to a failure raise the action's danger.";
  }
  if (read.isDanger) {
    return "A network estimates each action's danger. It retrieves nothing, so there are no past failures to show.";
  }
  if (read.selectsAction) {
    return "Where the agent sees an observation identical to one in its best training episodes, it repeats that episode's action. The value is the score that followed.";
  }
  if (!read.hasItems) {
    return "This memory has a state and retrieves no particular step. Its output is drawn over the episode.";
  }
  if (read.providesActionValues) {
    return "To value an action, the agent retrieves the most similar steps at which it took that action, and averages their values.";
  }
  if (read.grid) {
    return "The agent writes to the map cell where it stands and attends to all cells. Each card is the view that last wrote a cell.";
  }
  if (read.usage) {
    return "Heads read and write the memory's slots. Each card is the step that has the largest write weight in a slot. A head's weights may sum to less than 100%.";
  }
  if (read.isFromTraining) return "The training steps that the agent retrieved at this step.";
  return "What the agent retrieved from this episode, highest weight first.";
}

function renderWeightedSum(read, row, items) {
  const subject = read.isPerAction
    ? [`The ${read.valueName} of `, h("b", getRowName(read, row))]
    : "The read's value";
  const terms = items.length > 1 ? `these ${formatInteger(items.length)} memories` : "this memory";
  const isBlocked = read.isDanger && data.allowed?.getRow(view.step)[row] === 0;
  return h(
    "p.sum",
    subject,
    " is ",
    h("b", { id: "total" }, formatNumber(getOutput(read, row))),
    `: the sum of weight × ${read.valueName} over ${terms}.`,
    isBlocked && h("b.tag.warning", "The shield blocked it."),
  );
}

const affectsDecision = (read) => read.providesActionValues || read.isDanger;

function renderWhatIf(read, row) {
  // The box is there before anything is forgotten, so that the first checkbox click does not move the cards.
  if (read.forgottenIds.size === 0) {
    const subject = affectsDecision(read) ? "values, and the choice," : "read's value";
    return h(
      "div.what-if",
      h(
        "p",
        h("b", "What if it forgot this? "),
        `Tick “forget” on any card to see the ${subject} without it.`,
      ),
    );
  }
  const onclick = () => {
    read.forgottenIds.clear();
    updateView({});
  };
  const forgottenCount = formatCount(read.forgottenIds.size, "memory", "memories");
  return h(
    "div.what-if",
    h("p", `With ${forgottenCount} forgotten, `, describeCounterfactual(read, row)),
    h("button", { "data-key": "restore", onclick }, "Remember all"),
  );
}

function describeCounterfactual(read, row) {
  const results = range(read.rowCount).map((index) => computeCounterfactual(read, index));
  if (!results.some((result) => result.isChanged)) return "nothing changes at this step.";
  const { value, replacements } = results[row];
  const rowNote = read.isPerAction ? ` of ${getRowName(read, row)}` : "";
  return [
    `the ${read.valueName}${rowNote} would be `,
    h("b", formatNumber(value)),
    affectsDecision(read) && describeCounterfactualDecision(read),
    ". ",
    replacements.length > 0 && renderReplacementNote(replacements),
    results.some((result) => !result.isExact) &&
      h("span.note", "This reweights what is left; the agent might retrieve others too."),
  ];
}

function describeCounterfactualDecision(read) {
  const actual = getActualDecision();
  const { allowed, bestActions } = computeCounterfactualDecision();
  const parts = [];
  if (read.isDanger && actual.allowed) {
    const blockedActions = range(read.rowCount).filter((action) => !allowed[action]);
    parts.push(`, the shield would block ${formatActionList(blockedActions) || "nothing"}`);
  }
  if (bestActions.length > 0) {
    const isUnchanged = String(actual.bestActions) === String(bestActions);
    parts.push(`, and the best action would ${isUnchanged ? "still " : ""}be `);
    parts.push(h("b", { id: "counterfactual-action" }, formatActionList(bestActions)));
    if (!isUnchanged) parts.push(` instead of ${formatActionList(actual.bestActions)}`);
  }
  return parts;
}

function renderReplacementNote(replacements) {
  const values = replacements.slice(0, MAX_LISTED_REPLACEMENTS).map((item) => formatNumber(item.value));
  if (replacements.length > MAX_LISTED_REPLACEMENTS) values.push("…");
  return h("span.note", `The next nearest would be read instead, worth ${values.join(", ")}. `);
}

function renderReadTabs() {
  return data.reads.map((read) =>
    renderChip(`read ${read.name}`, read.name, read === view.read, { read, row: null, selectedItem: null }),
  );
}

function renderRowSelector(read, displayedRow) {
  const chips = range(read.rowCount).map((row) =>
    renderChip(`row ${row}`, getRowName(read, row), row === displayedRow, { row, selectedItem: null }),
  );
  if (read.isPerAction && view.row !== null) {
    chips.push(renderChip("follow", "follow the agent", false, { row: null, selectedItem: null }));
  }
  return h("div.chips", h("span.note", read.isPerAction ? "Memories of:" : "Show:"), chips);
}

function renderMemoryPanel(read, row, items) {
  const title = h("h2", "What it remembered");
  if (!read) return h("section", title, h("p.note", "This agent reads no memory as it acts."));
  const header = [
    h("div.chips", title, data.reads.length > 1 && renderReadTabs()),
    h("p", describeRead(read)),
  ];
  if (!hasAction(view.step)) {
    return h("section", header, h("p.note", "No action is chosen at the last frame, so nothing was read."));
  }
  if (!read.hasItems) return h("section", header);
  const canForget = isWeightedSum(read, row);
  return h(
    "section",
    { id: "memory" },
    header,
    read.rowCount > 1 && renderRowSelector(read, row),
    canForget && renderWeightedSum(read, row, items),
    (canForget || read.forgottenIds.size > 0) && renderWhatIf(read, row),
    view.selectedItem && renderPlayback(),
    renderCards(read, row, items),
    h(
      "p.note",
      "Click a frame to play what happened next. ",
      read.isFromTraining && "Age counts the observations that training saw afterwards.",
    ),
  );
}

function renderStoreTable() {
  const columns = [
    { label: "store", field: "name", format: String },
    { label: "class", field: "kind", format: String },
    { label: "entries", field: "size", format: formatInteger },
    { label: "capacity", field: "capacity", format: formatInteger },
    { label: "median age", field: "median_age", format: formatInteger },
    { label: "oldest", field: "oldest_age", format: formatInteger },
    { label: "used again in training", field: "used", format: formatPercent },
    { label: "frames stored", field: "frames_kept", format: formatPercent },
  ];
  const renderCell = (store, { field, format }) =>
    h("td", store[field] === null ? "–" : format(store[field]));
  const header = h(
    "tr",
    columns.map(({ label }) => h("th", label)),
  );
  const rows = data.stores.map((store) =>
    h(
      "tr",
      columns.map((column) => renderCell(store, column)),
    ),
  );
  return h("section", h("h2", "The agent's stores"), h("table", header, rows));
}
