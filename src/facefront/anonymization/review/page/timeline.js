// The tracks as bars over time. Of a long video, only the stretch around the playhead is shown.

import { byId, clamp, element, formatTime } from "./dom.js";
import { seek } from "./player.js";
import { state, update, watch } from "./state.js";
import { thumbnail } from "./thumbnails.js";
import { trackName } from "./tracks.js";

const MAX_SPAN = 60; // seconds
const LANE_HEIGHT = 32; // pixels
const MAX_LANES = 30;
const MIN_THUMBNAIL_WIDTH = 0.02; // of the timeline, for a bar to show one
const MIN_TEXT_WIDTH = 0.06; // that a time takes; a bar needs twice that for its name

const timeline = byId("timeline");
let start = 0; // the first frame shown
let span = 1; // frames
let isScrubbing = false;

const isDoubtful = (track) => track.state === "doubtful" || track.state === "dismissed";
const percent = (frames) => `${(100 * frames) / span}%`;

/** Return the frame under the pointer. */
function frameAt(event) {
  const { x, width } = timeline.getBoundingClientRect();
  return start + clamp(Math.floor(((event.clientX - x) / width) * span), 0, span - 1);
}

function createBar(track, lane) {
  const first = Math.max(track.first, start);
  const length = Math.min(track.last + 1, start + span) - first;
  const selected = track.id === state.selected ? " selected" : "";
  const bar = element("div", {
    className: `bar ${track.state}${selected}`,
    title: trackName(track),
  });
  if (length >= MIN_THUMBNAIL_WIDTH * span) bar.append(thumbnail(track));
  if (length >= 2 * MIN_TEXT_WIDTH * span) bar.append(trackName(track));
  bar.dataset.track = track.id;
  Object.assign(bar.style, {
    left: percent(first - start),
    width: percent(length),
    top: `${3 + lane * LANE_HEIGHT}px`,
  });
  return bar;
}

/** Put each track in the first lane that has room, so that the prominent ones are on top.
 * Doubtful ones have lanes of their own. */
function showBars() {
  const lanes = [];
  const bars = [];
  for (const track of state.file.tracks) {
    if (track.last < start || track.first >= start + span) continue;
    const overlaps = (other) => other.first <= track.last && track.first <= other.last;
    let lane = lanes.findIndex(
      (others) => isDoubtful(others[0]) === isDoubtful(track) && !others.some(overlaps),
    );
    if (lane < 0 && lanes.length === MAX_LANES) continue;
    if (lane < 0) lane = lanes.push([]) - 1;
    lanes[lane].push(track);
    bars.push(createBar(track, lane));
  }
  byId("lanes").style.height = `${lanes.length * LANE_HEIGHT + 3}px`;
  byId("lanes").replaceChildren(...bars);
}

/** Label up to ten of the seconds in view. They lie unevenly where the frame rate varies. */
function showRuler() {
  const ticks = [...state.file.seconds.entries()].filter(
    ([, frame]) => frame >= start && frame < start + span,
  );
  const interval = [1, 2, 5, 10].find((seconds) => ticks.length <= 10 * seconds) ?? MAX_SPAN;
  const labels = [];
  let next = Infinity; // the frame of the label on the right
  for (const [second, frame] of ticks.toReversed()) {
    if (second % interval || next - frame < MIN_TEXT_WIDTH * span) continue;
    next = frame;
    labels.push(element("span", {}, formatTime(second)));
    labels.at(-1).style.left = percent(frame - start);
  }
  byId("ruler").replaceChildren(...labels);
}

function showTimeline() {
  const { file, frame } = state;
  timeline.hidden = !file?.duration;
  if (timeline.hidden) return;
  const rate = file.frames / file.duration;
  const number = frame?.number ?? 0;
  span = clamp(Math.round(MAX_SPAN * rate), 1, file.frames);
  if (number < start || number >= start + span) start = number - Math.floor(span / 4);
  start = clamp(start, 0, file.frames - span);
  showRuler();
  showBars();
}

function showPlayhead() {
  if (timeline.hidden || !state.frame) return;
  const { number } = state.frame;
  if (number < start || number >= start + span) showTimeline();
  byId("playhead").style.left = percent(number - start + 0.5);
}

timeline.onpointerdown = (event) => {
  if (event.button !== 0) return;
  const bar = event.target.closest(".bar");
  isScrubbing = true;
  timeline.setPointerCapture(event.pointerId);
  if (bar) update({ selected: Number(bar.dataset.track) });
  seek(frameAt(event));
};
timeline.onpointermove = (event) => isScrubbing && seek(frameAt(event));
timeline.onlostpointercapture = () => (isScrubbing = false);

watch(["file", "selected"], showTimeline);
watch(["frame"], showPlayhead);
