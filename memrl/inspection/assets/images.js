// Renders frames and vector observations from the atlas pages.

const MAX_CACHED_PAGES = 500;
const MAX_ABBREVIATED_LENGTH = 6; // vector elements on a card
// Selects software rendering: these canvases are too small and short-lived to benefit from a GPU surface.
const CONTEXT_OPTIONS = { willReadFrequently: true };
const pageCache = new Map(); // least recently used first
const pendingDraws = [];

/** Callers await this before they attach new elements, so that the document never shows a stale frame. */
const waitForPendingDraws = () => Promise.all(pendingDraws.splice(0));

function decodePage(page) {
  return page.vectors ? decodeArray(page.vectors) : createImageBitmap(new Blob([decodeBase64(page.image)]));
}

function loadPage(page) {
  const decodedPage = pageCache.get(page) ?? decodePage(page);
  pageCache.delete(page);
  pageCache.set(page, decodedPage);
  if (pageCache.size > MAX_CACHED_PAGES) pageCache.delete(pageCache.keys().next().value);
  return decodedPage;
}

function renderAtlasItem(atlas, index, abbreviate = false) {
  const page = atlas.findLast(({ firstIndex }) => firstIndex <= index);
  const indexInPage = index - page.firstIndex;
  const { width, height, pitch } = page;
  const element = page.vectors ? h("div.vector") : h("canvas.image", { width, height });
  const draw = (decoded) => {
    if (page.vectors) {
      element.textContent = formatVector(decoded.getRow(indexInPage), abbreviate);
    } else {
      const context = element.getContext("2d", CONTEXT_OPTIONS);
      context.drawImage(decoded, 0, indexInPage * pitch, width, height, 0, 0, width, height);
    }
  };
  pendingDraws.push(loadPage(page).then(draw));
  return element;
}

function formatVector(vector, abbreviate) {
  const isMultiHot =
    vector.length > MAX_ABBREVIATED_LENGTH &&
    vector.includes(1) &&
    vector.every((value) => value === 0 || value === 1);
  let parts = isMultiHot
    ? range(vector.length).filter((i) => vector[i])
    : Array.from(vector, (value) => formatNumber(value, abbreviate ? 2 : 3));
  if (abbreviate && parts.length > MAX_ABBREVIATED_LENGTH) {
    parts = [...parts.slice(0, MAX_ABBREVIATED_LENGTH - 1), "…"];
  }
  return (isMultiHot ? "ones at " : "") + parts.join(", ");
}

/** Renders a step's observation, or the reason why it is unavailable. */
function renderObservation(step, abbreviate = false) {
  if (step === MISSING) return h("div.missing", "source not recorded");
  const index = steps.observationIndex[step];
  if (index === MISSING) return h("div.missing", "frame no longer stored");
  if (index === OMITTED) return h("div.missing", "frame left out to keep this page small");
  return renderAtlasItem(steps.observationAtlas, index, abbreviate);
}

const hasFrame = (step) => isRecordedStep(step) && steps.frameIndex[step] >= 0;

/** Renders the env's rendering of a step, or else its observation. */
function renderFrame(step) {
  return hasFrame(step) ? renderAtlasItem(steps.frameAtlas, steps.frameIndex[step]) : renderObservation(step);
}
