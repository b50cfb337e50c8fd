// One card for each retrieved item.

const INITIAL_CARD_COUNT = 64;

function formatAge(step) {
  return isRecordedStep(step) ? formatCount(view.step - step, "step") : formatCompact(steps.age[step]);
}

function renderBadge(read, { sourceStep, value }) {
  if (read.isDanger && value > 0) return h("span.badge.warning", describeFailure(sourceStep));
  return isFarAway(sourceStep) ? h("span.badge.warning", "made far away") : null;
}

function describeFailure(sourceStep) {
  const stepsToFailure = getPlaybackSteps(sourceStep).findIndex((step) => steps.failure[step]);
  if (stepsToFailure < 0) return "led to a failure";
  return stepsToFailure === 0 ? "failed here" : `failed ${formatCount(stepsToFailure, "step")} on`;
}

function toggleForgotten(read, itemId) {
  if (read.forgottenIds.has(itemId)) read.forgottenIds.delete(itemId);
  else read.forgottenIds.add(itemId);
  updateView({ row: getDisplayedRow(read) });
}

/** Returns the [label, text] of each field that the item has. */
function getCardFields(read, { entry, weight, value, distance, sourceStep }) {
  const fields = [];
  if (weight !== undefined) fields.push(["weight", formatPercent(weight)]);
  if (value !== undefined) fields.push([read.valueName, formatNumber(value)]);
  if (distance !== undefined) fields.push(["distance", formatNumber(distance, 3)]);
  if (sourceStep >= 0) fields.push(["age", formatAge(sourceStep)]);
  if (read.grid) fields.push(["cell", String(entry)]);
  else if (read.usage || sourceStep < 0) fields.push(["slot", String(entry)]);
  return fields;
}

function renderCard(read, item, maxWeight, canForget) {
  const isForgotten = read.forgottenIds.has(item.id);
  const isSelected = item.id === view.selectedItem?.id;
  const button = h(
    "button",
    {
      "data-key": `card ${item.id}`,
      title: "Play what happened next",
      disabled: item.sourceStep < 0,
      onclick: () => toggleSelection(item),
    },
    renderObservation(item.sourceStep, true),
    renderBadge(read, item),
  );
  const fields = getCardFields(read, item).map(([label, text]) => [h("dt", label), h(`dd.${label}`, text)]);
  return h(
    `div.card.${isForgotten ? "forgotten" : ""}.${isSelected ? "selected" : ""}`,
    { "data-entry": item.entry },
    button,
    item.weight !== undefined && renderBar(Math.abs(item.weight / maxWeight)),
    h("dl", fields),
    canForget && renderForgetCheckbox(read, item.id),
  );
}

function renderForgetCheckbox(read, itemId) {
  const checkbox = h("input", {
    type: "checkbox",
    checked: read.forgottenIds.has(itemId),
    "data-key": `forget ${itemId}`,
    onchange: () => toggleForgotten(read, itemId),
  });
  return h("label", checkbox, "forget");
}

function renderCards(read, row, items) {
  // In a memory that reports sources but no values, a slot without a source has not been written yet.
  const hasBlankSlots = !read.values && read.sourceSteps.some((step) => step >= 0);
  const isBlank = (item) => hasBlankSlots && item.sourceStep < 0;
  const writtenItems = items.filter((item) => !isBlank(item));
  const visibleItems = view.showAllCards ? writtenItems : writtenItems.slice(0, INITIAL_CARD_COUNT);
  const canForget = isWeightedSum(read, row);
  const currentCard = h(
    "div.card.current",
    renderObservation(view.step, true),
    h("b", "Now"),
    h("span.note", "the agent's view"),
  );
  const itemCards = visibleItems.map((item) => renderCard(read, item, writtenItems[0].weight, canForget));
  return [
    h("div.cards", currentCard, itemCards),
    visibleItems.length < writtenItems.length &&
      renderChip("all", `Show all ${formatInteger(writtenItems.length)}`, false, { showAllCards: true }),
    renderBlankSlotNote(read, items.filter(isBlank)),
    items.length === 0 && h("p.note", "Nothing was retrieved: there is nothing here to find yet."),
  ];
}

function renderBlankSlotNote(read, blankItems) {
  if (blankItems.length === 0 || !read.weights) return null;
  const count = formatCount(blankItems.length, read.grid ? "blank cell" : "blank slot");
  const totalWeight = sum(blankItems.map((item) => item.weight));
  return h("p.note", `${count} took the other ${formatPercent(totalWeight)} of the weight.`);
}
