// The image with its masks: zooming, selecting a mask, and drawing a new one.

import { byId, clamp } from "./dom.js";
import { drawMask } from "./edits.js";
import { setFrameSize } from "./player.js";
import { state, update, watch } from "./state.js";

const MAX_ZOOM = 16;
const MIN_DRAG = 5; // screen pixels; less is a click
const SIZE_STEP = 256; // pixels, so that resizing the window fetches few frames

const [stage, picture, canvas, overlay] = ["stage", "picture", "canvas", "overlay"].map(byId);
let zoom = 1;
let drag = null; // the pointer event that began it

function setAttributes(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

function showFrame() {
  const { frame, problem } = state;
  picture.hidden = !frame;
  byId("placeholder").hidden = Boolean(frame);
  byId("placeholder").textContent = problem || "Loading…";
  if (!frame) return;
  const { width, height } = frame.image;
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  canvas.getContext("2d", { alpha: false }).drawImage(frame.image, 0, 0);
  frame.image.close();
  // Masks are in stored pixels, which the overlay stretches as the image is stretched.
  overlay.setAttribute("viewBox", `0 0 ${frame.width} ${frame.height}`);
  picture.dataset.frame = frame.number;
  fit();
}

/** Outline the frame's masks, with the small ones on top so that each can be clicked. */
function showMasks() {
  const masks = (state.frame?.masks ?? []).toSorted((a, b) => b.region[2] - a.region[2]);
  const shapes = masks.map(({ track, state: trackState, region: [x, y, width, height] }) =>
    setAttributes(document.createElementNS(overlay.namespaceURI, "rect"), {
      x,
      y,
      width,
      height,
      ...(state.run.shape === "ellipse" && { rx: width / 2, ry: height / 2 }),
      class: `mask ${trackState}${track === state.selected ? " selected" : ""}`,
      "data-track": track,
    }),
  );
  byId("masks").replaceChildren(...shapes);
}

function showView() {
  picture.classList.toggle("result", state.result);
  byId("view-original").setAttribute("aria-pressed", !state.result);
  byId("view-result").setAttribute("aria-pressed", state.result);
}

/** Size the image to the stage and the zoom, and ask for frames that are sharp at that size. */
function fit() {
  const { offsetWidth: width, offsetHeight: height } = stage;
  const scale = zoom * Math.min(width / canvas.width, height / canvas.height);
  picture.style.width = `${Math.floor(canvas.width * scale)}px`;
  picture.style.height = `${Math.floor(canvas.height * scale)}px`;
  byId("zoom-out").disabled = zoom === 1;
}

function requestSharpFrames() {
  const pixels = zoom * devicePixelRatio * Math.max(stage.offsetWidth, stage.offsetHeight);
  setFrameSize(Math.max(1, Math.ceil(pixels / SIZE_STEP)) * SIZE_STEP);
}

/** Zoom by a factor, onto the selected mask if it is in this frame. */
export function zoomBy(factor) {
  const view = stage.getBoundingClientRect();
  const focus = overlay.querySelector(".selected")?.getBoundingClientRect() ?? view;
  const before = picture.getBoundingClientRect();
  const x = (focus.x + focus.width / 2 - before.x) / before.width;
  const y = (focus.y + focus.height / 2 - before.y) / before.height;
  zoom = clamp(zoom * factor, 1, MAX_ZOOM);
  fit();
  stage.scrollTo(
    x * picture.offsetWidth - view.width / 2,
    y * picture.offsetHeight - view.height / 2,
  );
  requestSharpFrames();
}

/** Return the box between the start of the drag and an event, in the frame's stored pixels. */
function draggedBox(event) {
  const view = overlay.getBoundingClientRect();
  const [[x0, y0], [x1, y1]] = [drag, event].map(({ clientX, clientY }) => [
    clamp((clientX - view.x) / view.width, 0, 1) * state.frame.width,
    clamp((clientY - view.y) / view.height, 0, 1) * state.frame.height,
  ]);
  return [Math.min(x0, x1), Math.min(y0, y1), Math.abs(x1 - x0), Math.abs(y1 - y0)];
}

function endDrag() {
  drag = null;
  byId("draft").removeAttribute("width");
}

overlay.onpointerdown = (event) => {
  if (event.button !== 0) return;
  drag = { clientX: event.clientX, clientY: event.clientY, track: event.target.dataset.track };
  overlay.setPointerCapture(event.pointerId);
  if (state.playing) update({ playing: false });
};
overlay.onpointermove = (event) => {
  if (!drag) return;
  const [x, y, width, height] = draggedBox(event);
  setAttributes(byId("draft"), { x, y, width, height });
};
overlay.onpointerup = (event) => {
  if (!drag) return;
  const distance = Math.min(
    Math.abs(event.clientX - drag.clientX),
    Math.abs(event.clientY - drag.clientY),
  );
  if (distance >= MIN_DRAG) drawMask(draggedBox(event));
  else update({ selected: drag.track === undefined ? null : Number(drag.track) });
  endDrag();
};
overlay.onpointercancel = endDrag;

watch(["index"], () => {
  endDrag();
  zoomBy(0);
});
watch(["frame", "problem"], showFrame);
watch(["frame", "selected"], showMasks);
watch(["run", "result"], showView);
new ResizeObserver(() => {
  fit();
  requestSharpFrames();
}).observe(stage, { box: "border-box" });
byId("view-original").onclick = () => update({ result: false });
byId("view-result").onclick = () => update({ result: true });
byId("zoom-in").onclick = () => zoomBy(2);
byId("zoom-out").onclick = () => zoomBy(1 / 2);
