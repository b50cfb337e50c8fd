// The items that a read retrieved, and the counterfactual result without the items marked as forgotten.

// These mirror memory/episodic/kernels.py and the shield's rule in safety/. The page tests compare them.
const LOG_KERNELS = {
  inverse: (distance, delta) => -Math.log(distance ** 2 + delta),
  gaussian: (distance, delta) => -(distance ** 2) / delta,
  relative: (distance, delta, minDistance) => -distance / (minDistance + delta),
  mean: () => 0,
};
const SHIELD_TOLERANCE = 1e-4;

const WEIGHTED_SUM_TOLERANCE = 1e-4; // relative

for (const read of data.reads) {
  read.forgottenIds = new Set();
  read.rowCount = read.itemIds.shape[1];
  read.hasItems = read.itemCount > 0;
  read.isDanger = read.shieldMargin !== null;
  read.isFromTraining = Boolean(read.projection) || !read.sourceSteps.every(isRecordedStep);
  read.valueName = read.isDanger ? "danger" : "value";
  read.valueExtent = read.isDanger
    ? [0, 1]
    : computeExtent(read.values ?? [], read.projection?.sampleValues ?? []);
}
const dangerRead = data.reads.find((read) => read.isDanger);
const actionValueRead = data.reads.find((read) => read.providesActionValues);
const actionSelectingRead = data.reads.find((read) => read.selectsAction);

const getOutput = (read, row) => read.output.getRow(view.step)[row];

/**
 * Returns a row's items at the current step, by descending weight.
 *
 * With `includeExtra`, these include the next nearest entries, which the agent did not retrieve.
 */
function getItems(read, row, includeExtra = false) {
  const ids = read.itemIds.getRow(view.step, row);
  const weights = read.weights?.getRow(view.step, row);
  const distances = read.distances?.getRow(view.step, row);
  return range(includeExtra ? ids.length : read.itemCount)
    .filter((index) => ids[index] >= 0)
    .map((index) => {
      const id = ids[index];
      return {
        id,
        isExtra: index >= read.itemCount,
        weight: weights?.[index],
        distance: distances?.[index],
        entry: read.entries[id],
        value: read.values?.[id],
        sourceStep: read.sourceSteps[id],
      };
    })
    .sort((a, b) => b.weight - a.weight || a.distance - b.distance);
}

/** Returns whether a row's output is Σ weight × value, so that it can be recomputed without an item. */
function isWeightedSum(read, row) {
  if (read.selectsAction || !read.weights || !read.values) return false;
  if (read.output.shape[1] !== read.rowCount) return false;
  const terms = getItems(read, row).map(({ weight, value }) => weight * value);
  const tolerance = WEIGHTED_SUM_TOLERANCE * sum(terms.map(Math.abs)) + 1e-30;
  return terms.length > 0 && Math.abs(sum(terms) - getOutput(read, row)) <= tolerance;
}

function computeWeightedMean(items, weights) {
  return sum(items.map((item, i) => weights[i] * item.value)) / (sum(weights) || 1);
}

/**
 * Recomputes a row's output without the forgotten items.
 *
 * `isExact` is false if the memory might use entries or a kernel that the page does not have. `isEmpty` is true
 * if no item is left. `replacements` are the extra neighbours that would be retrieved instead.
 */
function computeCounterfactual(read, row) {
  const items = getItems(read, row, true);
  const isForgotten = (item) => read.forgottenIds.has(item.id);
  if (!items.some((item) => isForgotten(item) && !item.isExtra) || !isWeightedSum(read, row)) {
    const isEmpty = read.hasItems && items.length === 0;
    return { value: getOutput(read, row), isChanged: false, isExact: true, isEmpty, replacements: [] };
  }

  const remaining = items.filter((item) => !isForgotten(item));
  const isEmpty = remaining.length === 0;
  const logKernel = LOG_KERNELS[read.knnRule?.kernel];
  if (!logKernel) {
    const weights = remaining.map((item) => item.weight);
    return {
      value: computeWeightedMean(remaining, weights),
      isChanged: true,
      isExact: false,
      isEmpty,
      replacements: [],
    };
  }

  const { neighbours, delta, extraCount } = read.knnRule;
  const nearest = remaining.toSorted((a, b) => a.distance - b.distance).slice(0, neighbours);
  const logWeights = nearest.map((item) => logKernel(item.distance, delta, nearest[0].distance));
  const weights = logWeights.map((logWeight) => Math.exp(logWeight - logWeights[0]));
  const hasAllEntries = items.length < neighbours + extraCount;
  return {
    value: computeWeightedMean(nearest, weights),
    isChanged: true,
    isExact: nearest.length === neighbours || hasAllEntries,
    isEmpty,
    replacements: nearest.filter((item) => item.isExtra),
  };
}

/** Returns the recorded action values, dangers, shield mask and best actions at the current step. */
function getActualDecision() {
  const values = data.actionValues && Array.from(data.actionValues.getRow(view.step));
  const dangers = dangerRead && Array.from(dangerRead.output.getRow(view.step));
  const allowed = data.allowed && Array.from(data.allowed.getRow(view.step), Boolean);
  const hasEntries = (action) => !actionValueRead || getItems(actionValueRead, action).length > 0;
  return { values, dangers, allowed, bestActions: findBestActions(values, allowed, hasEntries) };
}

/** Returns what `getActualDecision` would without the forgotten items, and whether those were retrieved. */
function computeCounterfactualDecision() {
  const actual = getActualDecision();
  const recomputeRows = (read) =>
    read && range(data.actionNames.length).map((action) => computeCounterfactual(read, action));
  const valueRows = recomputeRows(actionValueRead);
  const dangerRows = recomputeRows(dangerRead);
  const values = valueRows?.map((row) => row.value) ?? actual.values;
  const dangers = dangerRows?.map((row) => row.value);
  const valuesChanged = valueRows?.some((row) => row.isChanged);
  const dangersChanged = dangerRows?.some((row) => row.isChanged);
  const allowed = actual.allowed && dangersChanged ? computeShieldMask(dangers) : actual.allowed;
  const bestActions = findBestActions(values, allowed, (action) => !valueRows?.[action].isEmpty);
  return { values, dangers, allowed, bestActions, valuesChanged, dangersChanged };
}

function computeShieldMask(dangers) {
  const minDanger = Math.min(...dangers);
  const threshold = minDanger + dangerRead.shieldMargin * Math.max(1 - minDanger, SHIELD_TOLERANCE);
  return dangers.map((danger) => danger <= threshold);
}

/** Returns the allowed actions of the highest value. As in evaluation, those with entries take precedence. */
function findBestActions(values, allowed, hasEntries) {
  const allowedActions = range(values?.length ?? 0).filter((action) => !allowed || allowed[action]);
  const actionsWithEntries = allowedActions.filter(hasEntries);
  const candidates = actionsWithEntries.length > 0 ? actionsWithEntries : allowedActions;
  const maxValue = Math.max(...candidates.map((action) => values[action]));
  return candidates.filter((action) => values[action] === maxValue);
}

/** Returns the row that the user selected, or else that of the most dangerous or the chosen action. */
function getDisplayedRow(read) {
  if (view.row !== null) return view.row;
  if (!read.isPerAction || !hasAction(view.step)) return 0;
  if (read.isDanger) {
    const dangers = read.output.getRow(view.step);
    const maxDanger = Math.max(...dangers);
    if (maxDanger > 0) return dangers.indexOf(maxDanger);
  }
  return getDiscreteAction(view.step);
}

function getRowName(read, row) {
  return read.isPerAction ? data.actionNames[row] : (read.rowNames[row] ?? `row ${row}`);
}
