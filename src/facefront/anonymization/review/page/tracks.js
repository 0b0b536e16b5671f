// The open file's tracks, the most prominent first, each with its buttons.

import { byId, element, formatTime } from "./dom.js";
import { removeTrack, setTrackState } from "./edits.js";
import { LazyList } from "./list.js";
import { seek } from "./player.js";
import { selectedTrack, state, update, watch } from "./state.js";
import { thumbnail } from "./thumbnails.js";

const ROW_HEIGHT = 72; // pixels
const STATE_NAMES = {
  hidden: "Hidden",
  kept: "Kept visible",
  doubtful: "Doubtful",
  dismissed: "Not a face",
};

const list = new LazyList(byId("tracks"), ROW_HEIGHT, createRow);

/** Select a track, and go to the frame that shows it best. */
export function showTrack(track) {
  update({ selected: track.id });
  seek(track.best);
}

export function trackName(track) {
  return track.is_drawn ? "Drawn mask" : `Face ${track.id}`;
}

/** Say when a track is seen: as times, or as a page. */
function describeSpan({ first, last }) {
  const { frames, duration, seconds } = state.file;
  if (!duration) return frames > 1 ? `Page ${first + 1}` : "";
  const times = [first, last].map((number) => seconds.findLastIndex((start) => start <= number));
  return [...new Set(times)].map(formatTime).join(" – ");
}

function createButtons(track) {
  if (track.is_drawn) {
    return [
      element("button", { className: "remove", onclick: () => removeTrack(track) }, "Remove"),
    ];
  }
  return [
    ["hidden", "Hide"],
    ["kept", "Keep"],
  ].map(([trackState, label]) => {
    const onclick = () => setTrackState(track, trackState);
    const button = element("button", { className: trackState, onclick }, label);
    button.setAttribute("aria-pressed", track.state === trackState);
    return button;
  });
}

function createRow(track) {
  const selected = track.id === state.selected ? " selected" : "";
  const row = element(
    "div",
    { className: `row ${track.state}${selected}`, onclick: () => showTrack(track) },
    thumbnail(track),
    element(
      "div",
      { className: "text" },
      element("div", { className: "name" }, trackName(track)),
      element("div", { className: "detail state" }, STATE_NAMES[track.state]),
      element("div", { className: "detail" }, describeSpan(track)),
    ),
    element("div", { className: "switch" }, ...createButtons(track)),
  );
  row.dataset.track = track.id;
  return row;
}

function showTracks() {
  const tracks = state.file?.tracks ?? [];
  const counts = ["hidden", "kept", "doubtful"]
    .map((name) => [tracks.filter((track) => track.state === name).length, name])
    .filter(([number]) => number)
    .map(([number, name]) => `${number.toLocaleString("en")} ${name}`);
  byId("track-count").textContent = state.file ? counts.join(" · ") || "None found" : "";
  list.show(tracks);
}

watch(["file", "selected"], showTracks);
watch(["selected"], () => requestAnimationFrame(() => list.reveal(selectedTrack()))); // once laid out
