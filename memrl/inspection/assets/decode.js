// Decodes the data that encoding.py wrote, and holds the view state.

const TYPED_ARRAYS = { float32: Float32Array, float64: Float64Array, int32: Int32Array, uint8: Uint8Array };
// Sentinels for an atlas index or a step index, as in step_table.py.
const MISSING = -1; // the run does not have it
const OMITTED = -2; // it did not fit in the size budget

function decodeBase64(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  return bytes;
}

/** Returns a flat typed array with a `shape`, and `getRow(i, j, …)` for the view at those leading indices. */
async function decodeArray({ dtype, shape, compressed }) {
  const stream = new Response(decodeBase64(compressed)).body.pipeThrough(new DecompressionStream("deflate"));
  const bytePlanes = new Uint8Array(await new Response(stream).arrayBuffer());
  const elementSize = TYPED_ARRAYS[dtype].BYTES_PER_ELEMENT;
  const elementCount = bytePlanes.length / elementSize;
  const bytes = new Uint8Array(bytePlanes.length);
  for (let plane = 0; plane < elementSize; plane++) {
    for (let i = 0; i < elementCount; i++)
      bytes[i * elementSize + plane] = bytePlanes[plane * elementCount + i];
  }
  const array = new TYPED_ARRAYS[dtype](bytes.buffer);
  const getRow = (...indices) => {
    let offset = 0;
    let length = elementCount;
    for (const [axis, index] of indices.entries()) {
      if (length > 0) length /= shape[axis];
      offset += index * length;
    }
    return array.subarray(offset, offset + length);
  };
  return Object.assign(array, { shape, getRow });
}

/** Replaces each encoded array in a JSON tree, except in atlas pages, which images.js decodes on demand. */
async function decodeTree(node) {
  if (node === null || typeof node !== "object" || "firstIndex" in node) return node;
  if ("compressed" in node) return decodeArray(node);
  await Promise.all(
    Object.keys(node).map(async (key) => {
      node[key] = await decodeTree(node[key]);
    }),
  );
  return node;
}

const data = await decodeTree(JSON.parse(document.getElementById("data").textContent));
/** The step table. A variable named `step` is an index into it: recorded steps first, then training steps. */
const steps = data.steps;
for (const [index, episode] of data.episodes.entries()) {
  const previous = data.episodes[index - 1];
  episode.start = previous ? previous.start + previous.length : 0;
}

const view = {
  step: data.initialStep,
  read: null, // an element of `data.reads`
  row: null, // the row of `read` that the user selected, or null to follow the agent
  selectedItem: null, // the retrieved item whose subsequent steps are playing
  playbackOffset: 0, // in steps after the selected item's source step
  scrollToPlayback: false,
  showAllCards: false,
};

const getCurrentEpisode = () => data.episodes.findLast((episode) => episode.start <= view.step);
const isRecordedStep = (step) => step < steps.recordedCount;
const hasAction = (step) => !Number.isNaN(steps.action.getRow(step)[0]);
const getDiscreteAction = (step) => steps.action.getRow(step)[0];
