// Choosing the frame on screen: seeking, and playing at each frame's own time.

import { getFrame } from "./api.js";
import { byId, clamp, formatTime } from "./dom.js";
import { startSound, stopSound } from "./sound.js";
import { state, update, watch } from "./state.js";

const READ_AHEAD = 6; // frames
const MAX_LAG = 0.15; // seconds; beyond this the clock waits for the frames, so that none is skipped
const STEADY_FRAMES = 12; // on time in a row, after which the sound comes back

let target = 0; // the number of the frame that is wanted
let size = 1024; // pixels along its longer side
let epoch = 0; // counts the changes that outdate a frame on its way
let isFetching = false;

const now = () => performance.now() / 1000;
const fetchFrame = (number) => getFrame(state.index, number, size, state.result);

/** Pause, and show a frame. */
export function seek(number) {
  if (!state.file) return;
  target = clamp(Math.round(number), 0, state.file.frames - 1);
  update({ playing: false });
}

/** Move by some frames. */
export function step(frames) {
  seek(target + frames);
}

export function togglePlay() {
  if (!state.file?.duration) return;
  if (!state.playing && target === state.file.frames - 1) target = 0;
  update({ playing: !state.playing });
}

/** Ask for frames of this many pixels along the longer side. */
export function setFrameSize(pixels) {
  if (pixels === size) return;
  size = pixels;
  restart();
}

/** Drop the frames that are on their way, and fetch from the target on. */
function restart() {
  epoch++;
  stopSound();
  if (!state.file) return;
  const file = state.file;
  (state.playing ? play(epoch) : showTarget()).catch((error) => {
    if (state.file !== file) return restart();
    update({ file: null, frame: null, playing: false, problem: error.message });
  });
}

/** Fetch the target. While one request runs, only the latest of further wishes is remembered. */
async function showTarget() {
  if (isFetching) return;
  isFetching = true;
  try {
    for (let fetched = null; fetched !== epoch && state.file && !state.playing;) {
      fetched = epoch;
      const file = state.file;
      const frame = await fetchFrame(target);
      if (state.file === file && !state.playing) update({ frame });
    }
  } finally {
    isFetching = false;
  }
}

/** Show the frames from the target on, until the end or until `own` is no longer the epoch. */
async function play(own) {
  const ahead = [];
  let next = target;
  let origin = null; // the clock's time at the video's time 0
  let onTime = STEADY_FRAMES - 1;
  do {
    while (ahead.length < READ_AHEAD && next < state.file.frames) {
      const number = next++; // one after the other, so that the decoder never seeks
      ahead.push(Promise.resolve(ahead.at(-1)).then(() => own === epoch && fetchFrame(number)));
    }
    const frame = await ahead.shift();
    if (own !== epoch) return;
    if (origin !== null && now() - origin - frame.time > MAX_LAG) {
      [origin, onTime] = [null, 0];
      stopSound();
    }
    origin ??= now() - frame.time;
    if (++onTime === STEADY_FRAMES) startSound(now() - origin);
    await new Promise((resolve) => setTimeout(resolve, 1000 * (origin + frame.time - now())));
    if (own !== epoch) return;
    target = frame.number;
    update({ frame });
  } while (own === epoch && target < state.file.frames - 1);
  if (own === epoch) update({ playing: false });
}

function showControls() {
  const { file, frame, playing, muted } = state;
  byId("transport").hidden = !(file?.frames > 1);
  if (!file) return;
  byId("play").hidden = !file.duration;
  byId("play").textContent = playing ? "Pause" : "Play";
  byId("mute").hidden = !file.has_sound;
  byId("mute").textContent = muted ? "Unmute" : "Mute";
  Object.assign(byId("scrubber"), { max: file.frames - 1, value: target });
  if (!frame) return;
  byId("clock").textContent = file.duration
    ? `${formatTime(frame.time)} / ${formatTime(file.duration)} · frame ${frame.number}`
    : `Page ${frame.number + 1} of ${file.frames}`;
}

watch(["index"], () => (target = 0));
watch(["file", "playing", "result", "muted"], restart);
watch(["file", "playing", "frame", "muted"], showControls);
byId("play").onclick = togglePlay;
byId("mute").onclick = () => update({ muted: !state.muted });
byId("scrubber").oninput = (event) => seek(event.target.valueAsNumber);
