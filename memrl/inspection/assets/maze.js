// The top-down map: the agent's path, and the source pose of each retrieved item.

const FAR_DISTANCE_FRACTION = 0.12; // of the map's longer side
const MAP_MARGIN = 14; // CSS pixels
const PATH_COLOR = "#8d99aa";
const FAR_LINE_COLOR = "#c62f2f88";
// The outline of the agent's arrow, as [angle from the heading, radius].
const ARROW_VERTICES = [
  [0, 11],
  [2.5, 8],
  [Math.PI, 2],
  [-2.5, 8],
  [0, 11],
];

const getPose = (step) => (step < 0 ? [NaN, NaN, NaN] : steps.pose.getRow(step));

/** Returns the x and y extents of the current episode's map. */
function getMapExtents() {
  const episode = getCurrentEpisode();
  episode.mapExtents ??= computeMapExtents(episode.floorPlan);
  return episode.mapExtents;
}

function computeMapExtents(floorPlan) {
  const bounds = data.envBounds ?? [];
  const walls = floorPlan?.walls ?? [];
  if (bounds.length === 0 && walls.length === 0) {
    return [0, 1].map((axis) => computeExtent(getCoordinates(steps.pose, axis, 3)));
  }
  // The bounds cover the env's largest layout, so they are used only if something may lie outside the walls.
  const useBounds =
    walls.length === 0 ||
    data.reads.some((read) => read.grid || (read.isFromTraining && !floorPlan.matchesTraining));
  const points = useBounds ? [...bounds, ...walls] : walls;
  return [0, 1].map((axis) => computeExtent(getCoordinates(points, axis)));
}

const getMapSize = () => getMapExtents().map(([min, max]) => max - min);

/** Returns whether `step` is a training step in the same layout, far from the current position. */
function isFarAway(step) {
  if (isRecordedStep(step) || !getCurrentEpisode().floorPlan?.matchesTraining) return false;
  const [x, y] = getPose(view.step);
  const [sourceX, sourceY] = getPose(step);
  return Math.hypot(x - sourceX, y - sourceY) > FAR_DISTANCE_FRACTION * Math.max(...getMapSize());
}

/** Renders the map, or returns null if the env has no pose. */
function renderMap(read, items) {
  const [x, , heading] = getPose(view.step);
  if (Number.isNaN(x)) return null;
  const { floorPlan, start } = getCurrentEpisode();
  const [mapWidth, mapHeight] = getMapSize();
  const [centerX, centerY] = getMapExtents().map(([min, max]) => (min + max) / 2);
  const width = SIDE_PLOT_WIDTH;
  const scale = (width - 2 * MAP_MARGIN) / (Math.max(mapWidth, mapHeight) || 1);
  const height = Math.round(mapHeight * scale + 2 * MAP_MARGIN);
  const ySign = floorPlan?.yUp === false ? 1 : -1;
  const toCanvas = ([x, y]) => [
    width / 2 + (x - centerX) * scale,
    height / 2 + ySign * (y - centerY) * scale,
  ];
  const getPoint = (step) => toCanvas(getPose(step));

  const showGrid = Boolean(data.envBounds && read?.grid);
  const markers = showGrid ? [] : createMarkers(items, (item) => getPoint(item.sourceStep));
  const draw = (context) => {
    const agentPoint = getPoint(view.step);
    const path = range(view.step - start + 1).map((t) => getPoint(start + t));
    if (showGrid) drawGridCells(context, read, items, toCanvas);
    if (floorPlan) drawFloorPlan(context, floorPlan, toCanvas);
    drawLine(context, path, PATH_COLOR, 1.2);
    for (const { sourceStep, point } of markers) {
      if (isFarAway(sourceStep)) drawLine(context, [agentPoint, point], FAR_LINE_COLOR);
    }
    if (view.selectedItem) {
      drawLine(context, getPlaybackSteps(view.selectedItem.sourceStep).map(getPoint), COLORS.blue, 2.5);
    }
    drawMarkers(context, read, markers);
    drawAgent(context, agentPoint, heading, ySign);
  };

  let title = markers.length > 0 ? "Where the memories were made" : "The agent's path";
  let caption = describeMarkers(read, markers, items.length - markers.length);
  if (showGrid) {
    title = "Attention over the maze";
    caption =
      "The bluer a cell of the neural map, the more attention it gets. The orange one is being written.";
  }
  return h(
    "section.maze",
    h("h2", title),
    renderPlot("Map", width, height, draw, (x, y) => selectNearestMarker(markers, x, y)),
    renderMapLegend(floorPlan),
    h("p.note", caption),
  );
}

function renderMapLegend(floorPlan) {
  const renderSwatch = (color) =>
    h("b", { style: `color:${CSS.supports("color", color) ? color : COLORS.text}` }, " ■ ");
  const distinctMarks = new Map(
    floorPlan?.marks.map(([, , color, label]) => [color + label, { color, label }]),
  );
  return h(
    "p.note",
    "➤ agent, with its path",
    Array.from(distinctMarks.values(), ({ color, label }) => [renderSwatch(color), label]),
    view.selectedItem && [renderSwatch(COLORS.blue), "what happened next"],
  );
}

function describeMarkers(read, markers, missingPoseCount) {
  let missingNote = "";
  if (missingPoseCount > 0 && read.isFromTraining) {
    missingNote = `The positions of ${formatCount(missingPoseCount, "memory", "memories")} are not stored. `;
  }
  if (markers.length === 0) return missingNote;
  const colorNote = read.values ? ", coloured by value" : "";
  const description = `Dots are the retrieved memories: larger for more weight${colorNote}. ${missingNote}`;
  if (!read.isFromTraining) return description;
  if (!getCurrentEpisode().floorPlan?.matchesTraining) {
    return `${description}They were made in training, where the walls may have stood elsewhere.`;
  }
  const farCount = markers.filter((marker) => isFarAway(marker.sourceStep)).length;
  if (farCount === 0) return `${description}All those shown were made near here.`;
  return `${description}Red lines lead to the ${farCount} made far away: positions that the agent confuses with this one.`;
}

function drawFloorPlan(context, { walls, marks }, toCanvas) {
  for (const index of range(walls.shape[0])) {
    const [x1, y1, x2, y2] = walls.getRow(index);
    drawLine(context, [toCanvas([x1, y1]), toCanvas([x2, y2])], COLORS.muted, 1.5);
  }
  for (const [x, y, color] of marks) {
    const [canvasX, canvasY] = toCanvas([x, y]);
    context.fillStyle = color;
    context.fillRect(canvasX - 5, canvasY - 5, 10, 10);
  }
}

function drawAgent(context, [x, y], heading, ySign) {
  const outline = ARROW_VERTICES.map(([angle, radius]) => [
    x + radius * Math.cos(heading + angle),
    y + ySign * radius * Math.sin(heading + angle),
  ]);
  drawLine(context, outline, COLORS.white, 3);
  context.fillStyle = COLORS.text;
  context.fill();
}

/** Fills each cell according to its attention weight, and outlines the cell that is being written. */
function drawGridCells(context, read, items, toCanvas) {
  const [rowCount, columnCount] = read.grid;
  const [minX, minY, maxX, maxY] = data.envBounds;
  const getCorner = (row, column) =>
    toCanvas([minX + (column * (maxX - minX)) / columnCount, minY + (row * (maxY - minY)) / rowCount]);
  const getRect = (cell) => {
    const row = Math.floor(cell / columnCount);
    const column = cell % columnCount;
    const [x1, y1] = getCorner(row, column);
    const [x2, y2] = getCorner(row + 1, column + 1);
    return [x1, y1, x2 - x1, y2 - y1];
  };
  for (const { entry, weight } of items) {
    context.fillStyle = `rgb(31 95 208 / ${0.85 * Math.sqrt(weight)})`;
    context.fillRect(...getRect(entry));
  }
  const writtenCell = read.written[view.step];
  if (writtenCell >= 0) {
    Object.assign(context, { strokeStyle: COLORS.amber, lineWidth: 2.5 });
    context.strokeRect(...getRect(writtenCell));
  }
}
