// Helpers for building elements and formatting numbers.

/**
 * Creates an element, hyperscript style: `h("p.note", { title }, ...children)`.
 *
 * Falsy children other than "" are skipped. Strings become text nodes, so they are never parsed as markup.
 */
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node || typeof child === "string") element.append(child);
    else if (child) setProperties(element, child);
  }
  return element;
}

function setProperties(element, properties) {
  for (const [key, value] of Object.entries(properties)) {
    if (key.includes("-")) element.setAttribute(key, value);
    else element[key] = value;
  }
}

const getById = (id) => document.getElementById(id);
const range = (length) => Array.from({ length }, (_, index) => index);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

/** Returns the [min, max] of the finite values in all arrays, or [0, 0] if there are none. */
function computeExtent(...arrays) {
  let min = Infinity;
  let max = -Infinity;
  for (const array of arrays) {
    for (const value of array) {
      if (!Number.isFinite(value)) continue;
      min = Math.min(min, value);
      max = Math.max(max, value);
    }
  }
  return min <= max ? [min, max] : [0, 0];
}

/** Maps `value` from an extent to [0, 1]. */
const normalize = (value, [min, max]) => (max > min ? clamp((value - min) / (max - min), 0, 1) : 0.5);

/** Returns one coordinate of the points in a flat array. */
const getCoordinates = (points, axis, dimensions = 2) => points.filter((_, i) => i % dimensions === axis);

const formatInteger = new Intl.NumberFormat("en").format;
const formatCompact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 })
  .format;
const formatCount = (count, singular, plural = `${singular}s`) =>
  `${formatInteger(count)} ${count === 1 ? singular : plural}`;

function formatPercent(fraction) {
  if (fraction > 0 && fraction < 1e-5) return "<0.001%";
  return `${Number((100 * fraction).toPrecision(3))}%`;
}

function formatNumber(value, significantDigits = 4) {
  if (!Number.isFinite(value)) return "–";
  const rounded = Number(value.toPrecision(significantDigits));
  return rounded !== 0 && Math.abs(rounded) < 1e-5 ? rounded.toExponential(2) : String(rounded);
}

function formatAction(step) {
  if (steps.isDiscrete) return data.actionNames[getDiscreteAction(step)];
  const components = Array.from(steps.action.getRow(step), (value) => formatNumber(value, 2));
  return `[${components.join(", ")}]`;
}

const formatActionList = (actions) => actions.map((action) => data.actionNames[action]).join(" or ");

const renderBar = (fraction) => h("div.bar", h("div", { style: `width:${100 * (fraction || 0)}%` }));
const renderFailureTag = (step) => (steps.failure[step] ? h("b.tag.warning", "That was a failure.") : null);

/** A toggle button that applies `viewChanges`. Its `key` lets it keep the focus when it is rendered again. */
function renderChip(key, label, isPressed, viewChanges) {
  return h(
    "button",
    { "data-key": key, "aria-pressed": isPressed, onclick: () => updateView(viewChanges) },
    label,
  );
}
