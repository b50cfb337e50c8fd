// Canvas plots: the timeline, the key projection and the heat maps.

const COLORS = {
  text: "#1c2430",
  muted: "#5b6676",
  axis: "#c3cbd6",
  blue: "#1f5fd0",
  red: "#c62f2f",
  green: "#1d8a4a",
  amber: "#d97706",
  white: "#fff",
};
const COLORMAPS = {
  value: [
    [68, 1, 84],
    [59, 82, 139],
    [33, 145, 140],
    [94, 201, 98],
    [245, 215, 30],
  ],
  danger: [
    [150, 180, 205],
    [245, 190, 110],
    [198, 30, 30],
  ],
  heat: [
    [244, 246, 249],
    [110, 160, 235],
    [10, 40, 120],
  ],
};
// Sizes are in CSS pixels.
const SIDE_PLOT_WIDTH = 314;
const PROJECTION_HEIGHT = 210;
const PROJECTION_MARGIN = 10;
const HEAT_MAP_WIDTH = 660;
const HEAT_MAP_HEIGHT = 90;
const TIMELINE_LABEL_WIDTH = 92;
const LANE_HEIGHT = 28;
const MAX_CLICK_DISTANCE = 14;
const MAX_HEAT_MAPS = 8; // rows of one read

function interpolateColor(colormap, fraction) {
  const position = (fraction || 0) * (colormap.length - 1);
  const index = Math.min(Math.floor(position), colormap.length - 2);
  const [low, high] = colormap.slice(index);
  return low.map((channel, i) => Math.round(channel + (position - index) * (high[i] - channel)));
}

const getColormap = (read) => (read.isDanger ? COLORMAPS.danger : COLORMAPS.value);

function getValueColor(read, value) {
  if (value === undefined) return COLORS.blue;
  return `rgb(${interpolateColor(getColormap(read), normalize(value, read.valueExtent))})`;
}

function renderLegend(label, colormap, [min, max]) {
  const style = `background:linear-gradient(to right,${colormap.map((color) => `rgb(${color})`)})`;
  return h("div.legend.note", h("b", label), formatNumber(min, 2), h("i", { style }), formatNumber(max, 2));
}

/** Renders a canvas. `draw(context)` and the optional `onClick(x, y)` use the units of `width` and `height`. */
function renderPlot(label, width, height, draw, onClick) {
  const canvas = h(`canvas.plot.${onClick ? "clickable" : ""}`, {
    width: width * devicePixelRatio,
    height: height * devicePixelRatio,
    role: "img",
    "aria-label": label,
  });
  const context = canvas.getContext("2d", CONTEXT_OPTIONS);
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = "11px system-ui, sans-serif";
  draw(context);
  if (onClick) {
    const toPlotUnits = (offset) => (offset * width) / canvas.clientWidth;
    canvas.onclick = (event) => onClick(toPlotUnits(event.offsetX), toPlotUnits(event.offsetY));
  }
  return canvas;
}

function drawLine(context, points, color, lineWidth = 1) {
  Object.assign(context, { strokeStyle: color, lineWidth, lineJoin: "round" });
  context.beginPath();
  for (const point of points) context.lineTo(...point); // `lineTo` ignores a point with NaN
  context.stroke();
}

function drawVerticalLine(context, x, height, color, lineWidth) {
  drawLine(
    context,
    [
      [x, 0],
      [x, height],
    ],
    color,
    lineWidth,
  );
}

function drawCircle(context, [x, y], radius, fillStyle, strokeStyle, lineWidth = 1) {
  Object.assign(context, { fillStyle, strokeStyle, lineWidth });
  context.beginPath();
  context.arc(x, y, radius, 0, 2 * Math.PI);
  context.fill();
  if (strokeStyle) context.stroke();
}

/** Returns the items that have a position, each with its canvas `point`. */
function createMarkers(items, getPoint) {
  return items
    .map((item) => ({ ...item, point: getPoint(item) }))
    .filter(({ point }) => Number.isFinite(point[0]));
}

/** Draws a circle for each marker. Those of higher weight are larger and on top. */
function drawMarkers(context, read, markers) {
  for (const { id, point, weight, value } of markers.toReversed()) {
    const radius = 3 + 7 * Math.sqrt(Math.abs(weight ?? 0));
    const [outlineColor, outlineWidth] = id === view.selectedItem?.id ? [COLORS.blue, 3] : [COLORS.text, 1];
    drawCircle(context, point, radius, getValueColor(read, value), outlineColor, outlineWidth);
  }
}

function selectNearestMarker(markers, x, y) {
  const distances = markers.map(({ point }) => Math.hypot(point[0] - x, point[1] - y));
  const minDistance = Math.min(...distances);
  if (minDistance < MAX_CLICK_DISTANCE) toggleSelection(markers[distances.indexOf(minDistance)]);
}

function getStateValue(step) {
  if (!Number.isNaN(data.expectedReturn[step])) return data.expectedReturn[step];
  // Under another label, the action values may be probabilities.
  return data.valueLabel === "value" && data.actionValues ? Math.max(...data.actionValues.getRow(step)) : NaN;
}

/** Returns the timeline's lanes that have data. Each has a value for each of `episodeSteps`. */
function getLanes(episodeSteps) {
  const values = episodeSteps.map(getStateValue);
  const dangers = episodeSteps.map((step) =>
    dangerRead ? Math.max(...dangerRead.output.getRow(step)) : NaN,
  );
  const rewards = episodeSteps.map((step) => (hasAction(step) ? steps.reward[step] : NaN));
  const lanes = [
    { label: "value", color: COLORS.blue, series: values, extent: computeExtent(values) },
    { label: "danger", color: COLORS.red, series: dangers, extent: [0, 1] },
    {
      label: "reward",
      color: COLORS.green,
      series: rewards,
      extent: computeExtent(rewards, [0]),
      useBars: true,
    },
  ];
  return lanes.filter(({ series }) => series.some(Number.isFinite));
}

function renderTimeline(width) {
  const { start, length } = getCurrentEpisode();
  const episodeSteps = range(length).map((t) => start + t);
  const lanes = getLanes(episodeSteps);
  const height = LANE_HEIGHT * lanes.length + 2;
  const barWidth = clamp((width - TIMELINE_LABEL_WIDTH) / length - 1, 1.5, 6);
  // `t` counts steps from the start of the episode.
  const toX = (t) =>
    TIMELINE_LABEL_WIDTH + (t * (width - TIMELINE_LABEL_WIDTH - 8)) / Math.max(length - 1, 1);

  const drawLane = (context, { label, color, series, extent, useBars }, top) => {
    const toY = (value) =>
      Number.isFinite(value) ? top + LANE_HEIGHT - 2 - (LANE_HEIGHT - 6) * normalize(value, extent) : NaN;
    context.fillStyle = color;
    context.fillText(
      `${label} ${formatNumber(series[view.step - start], 3)}`,
      0,
      top + 19,
      TIMELINE_LABEL_WIDTH - 6,
    );
    if (!useBars) {
      const points = series.map((value, t) => [toX(t), toY(value)]);
      drawLine(context, points, color, 1.5);
      return;
    }
    const baseline = [0, length - 1].map((t) => [toX(t), toY(0)]);
    drawLine(context, baseline, COLORS.axis);
    for (const [t, value] of series.entries()) {
      context.fillStyle = value > 0 ? color : COLORS.amber;
      context.fillRect(toX(t) - barWidth / 2, toY(0), barWidth, toY(value) - toY(0));
    }
  };
  const draw = (context) => {
    lanes.forEach((lane, index) => drawLane(context, lane, LANE_HEIGHT * index));
    for (const t of range(length).filter((t) => steps.failure[start + t])) {
      drawVerticalLine(context, toX(t), height, COLORS.red, 2);
      context.fillStyle = COLORS.red;
      context.fillText("failure", toX(t) - context.measureText("failure ").width, 9);
    }
    drawVerticalLine(context, toX(view.step - start), height, COLORS.text);
  };
  const onClick = (x) => pauseAndSeek(start + Math.round((x - toX(0)) / (toX(1) - toX(0))));
  return renderPlot("Value and reward over the episode", width, height, draw, onClick);
}

function drawCrosshair(context, [x, y]) {
  // A white outline keeps it visible over the markers.
  for (const [color, lineWidth] of [
    [COLORS.white, 4],
    [COLORS.text, 2],
  ]) {
    const horizontal = [-9, 9].map((offset) => [x + offset, y]);
    const vertical = [-9, 9].map((offset) => [x, y + offset]);
    drawLine(context, horizontal, color, lineWidth);
    drawLine(context, vertical, color, lineWidth);
  }
}

function renderKeyProjection(read, items) {
  const { projection } = read;
  const { sample, sampleValues, queries, explainedVariance } = projection;
  const [width, height] = [SIDE_PLOT_WIDTH, PROJECTION_HEIGHT];
  projection.extents ??= [0, 1].map((axis) =>
    computeExtent(getCoordinates(sample, axis), getCoordinates(projection.items, axis)),
  );
  const toCanvas = (point) =>
    [width, height].map(
      (size, axis) =>
        PROJECTION_MARGIN + (size - 2 * PROJECTION_MARGIN) * normalize(point[axis], projection.extents[axis]),
    );
  projection.background ??= renderPlot("", width, height, (context) => {
    context.globalAlpha = 0.45;
    sampleValues.forEach((value, i) =>
      drawCircle(context, toCanvas(sample.getRow(i)), 1.6, getValueColor(read, value)),
    );
  });

  const markers = createMarkers(items, ({ id }) => toCanvas(projection.items.getRow(id)));
  const draw = (context) => {
    context.drawImage(projection.background, 0, 0, width, height);
    drawMarkers(context, read, markers);
    if (queries && hasAction(view.step)) drawCrosshair(context, toCanvas(queries.getRow(view.step)));
  };
  return h(
    "section",
    h("h2", "The memory's keys"),
    renderPlot("Keys in two dimensions", width, height, draw, (x, y) => selectNearestMarker(markers, x, y)),
    renderLegend(read.valueName, getColormap(read), read.valueExtent),
    h(
      "p.note",
      `${formatInteger(sampleValues.length)} keys, projected on the two axes that explain ${formatPercent(explainedVariance)} of their variance. `,
      queries ? "The cross is now, and outlined dots were retrieved." : "Outlined dots were retrieved.",
    ),
  );
}

/** Returns a canvas with one pixel for each element of `columns`, and the extent and colormap of its legend. */
function createHeatMapImage(columns) {
  const columnExtents = columns.flatMap((column) => computeExtent(column));
  const extent = computeExtent([0], columnExtents);
  // A square-root scale keeps small weights visible. Signed values use a linear scale.
  const isSigned = extent[0] < 0;
  const getColor = (fraction) => interpolateColor(COLORMAPS.heat, isSigned ? fraction : Math.sqrt(fraction));
  const pixels = new ImageData(columns.length, columns[0].length);
  for (const [x, column] of columns.entries()) {
    column.forEach((value, y) => {
      pixels.data.set([...getColor(normalize(value, extent)), 255], 4 * (y * pixels.width + x));
    });
  }
  const image = h("canvas", { width: pixels.width, height: pixels.height });
  image.getContext("2d").putImageData(pixels, 0, 0);
  const colormap = isSigned ? COLORMAPS.heat : range(9).map((stop) => getColor(stop / 8));
  return { image, extent, colormap };
}

/** Renders `getColumn(step)` for each step of the current episode, from left to right. */
function renderHeatMap(read, title, getColumn) {
  const { start, length } = getCurrentEpisode();
  const cacheKey = `${title} ${start}`;
  read.heatMapCache ??= new Map();
  if (!read.heatMapCache.has(cacheKey)) {
    read.heatMapCache.set(cacheKey, createHeatMapImage(range(length).map((t) => getColumn(start + t))));
  }
  const { image, extent, colormap } = read.heatMapCache.get(cacheKey);
  const [width, height] = [HEAT_MAP_WIDTH, HEAT_MAP_HEIGHT];
  const draw = (context) => {
    context.imageSmoothingEnabled = length > width;
    context.drawImage(image, 0, 0, width, height);
    drawVerticalLine(context, ((view.step - start + 0.5) * width) / length, height, COLORS.amber, 1.5);
  };
  const onClick = (x) => pauseAndSeek(start + Math.floor((x * length) / width));
  return h("figure", renderLegend(title, colormap, extent), renderPlot(title, width, height, draw, onClick));
}

/** Renders the heat maps of a working memory, or returns null if the read has none. */
function renderHeatMaps(read) {
  if (read.grid || read.isFromTraining || read.isDanger) return null;
  const heatMaps = [];
  if (!read.hasItems) {
    heatMaps.push(renderHeatMap(read, "output", (step) => read.output.getRow(step)));
  } else if (read.weights) {
    for (const row of range(Math.min(read.rowCount, MAX_HEAT_MAPS))) {
      const title = read.rowCount > 1 ? getRowName(read, row) : "weight";
      heatMaps.push(renderHeatMap(read, title, (step) => read.weights.getRow(step, row)));
    }
  }
  if (read.usage) heatMaps.push(renderHeatMap(read, "usage", (step) => read.usage.getRow(step)));
  if (heatMaps.length === 0) return null;
  const rowLabel = read.hasItems
    ? "slot of the memory, or position in its window"
    : "output dimension";
  return h(
    "section",
    h("h2", "Over the episode"),
    heatMaps,
    h("p.note", `Time runs left to right, with a row for each ${rowLabel}. The line is now.`),
  );
}
