// The tracks' thumbnails. They are fetched one at a time, so that they never hold up the player.

import { request } from "./api.js";
import { element } from "./dom.js";
import { state } from "./state.js";

const SIZE = 160; // pixels
const MAX_CACHED = 400;

const cache = new Map(); // bitmaps by path, in memory only
let waiting = [];
let isLoading = false;

/** Return a canvas on which a track of the open file will appear. */
export function thumbnail(track, isUrgent = false) {
  const canvas = element("canvas", { className: "thumbnail", width: SIZE, height: SIZE });
  // The query tells a drawn track from a removed one that had its id.
  const path = `files/${state.index}/tracks/${track.id}/thumbnail?${track.best},${track.box}`;
  if (cache.has(path)) {
    paint(canvas, path);
  } else {
    waiting[isUrgent ? "unshift" : "push"]({ canvas, path });
    queueMicrotask(loadWaiting);
  }
  return canvas;
}

function paint(canvas, path) {
  canvas.getContext("2d").drawImage(cache.get(path), 0, 0, SIZE, SIZE);
  canvas.classList.add("loaded");
}

/** Load the thumbnails that are still on the page. */
async function loadWaiting() {
  if (isLoading) return;
  isLoading = true;
  while ((waiting = waiting.filter(({ canvas }) => canvas.isConnected)).length) {
    const { canvas, path } = waiting.shift();
    try {
      if (!cache.has(path))
        cache.set(path, await createImageBitmap(await (await request(path)).blob()));
      paint(canvas, path);
    } catch (error) {
      canvas.title = error.message;
    }
    if (cache.size > MAX_CACHED) cache.delete(cache.keys().next().value);
  }
  isLoading = false;
}
