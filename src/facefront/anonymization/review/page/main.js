// Starting the page, and its keyboard.

import { get } from "./api.js";
import { byId, notify } from "./dom.js";
import { answer, startChecking, stopChecking } from "./doubts.js";
import { removeTrack, setTrackState, trackProgress, undo } from "./edits.js";
import { openFile, stepFile } from "./files.js";
import { step, togglePlay } from "./player.js";
import { zoomBy } from "./stage.js";
import { selectedTrack, state, update } from "./state.js";
import "./timeline.js";

/** Move by a frame, or by a second with Shift. Among single photos, move by a file. */
function move(direction, { shiftKey }) {
  const { frames = 1, duration } = state.file ?? {};
  if (frames === 1) stepFile(direction);
  else step(direction * (shiftKey && duration ? Math.ceil(frames / duration) : 1));
}

/** Call `action` with the selected track, if it is drawn or not as `isDrawn` says. */
function withSelected(isDrawn, action) {
  const track = selectedTrack();
  if (track && track.is_drawn === isDrawn) action(track);
}

const KEYS = {
  " ": togglePlay,
  arrowleft: (event) => move(-1, event),
  arrowright: (event) => move(1, event),
  arrowup: () => stepFile(-1),
  arrowdown: () => stepFile(1),
  h: () => withSelected(false, (track) => setTrackState(track, "hidden")),
  k: () => withSelected(false, (track) => setTrackState(track, "kept")),
  delete: () => withSelected(true, removeTrack),
  backspace: () => withSelected(true, removeTrack),
  d: startChecking,
  y: () => answer("hidden"),
  n: () => answer("dismissed"),
  s: () => answer(null),
  escape: stopChecking,
  r: () => update({ result: !state.result }),
  m: () => update({ muted: !state.muted }),
  "+": () => zoomBy(2),
  "=": () => zoomBy(2),
  "-": () => zoomBy(1 / 2),
};

addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  const isTyping = event.target === byId("search") && !["arrowup", "arrowdown"].includes(key);
  if (isTyping || event.altKey || (key === " " && event.target.matches("button, summary"))) return;
  const action =
    event.ctrlKey || event.metaKey ? key === "z" && !event.shiftKey && undo : KEYS[key];
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || key.startsWith("arrow")) action(event); // a held N must not answer unseen
});
// After a click with the mouse, Space plays the video instead of pressing that button again.
addEventListener(
  "click",
  (event) => event.detail && event.target.closest("button, summary")?.blur(),
);
addEventListener("unhandledrejection", (event) => notify(event.reason.message, true));
byId("notice-close").onclick = () => notify("");

const [run, status] = await Promise.all([get("run"), get("status")]);
byId("run-name").textContent = run.name;
update({ run, status });
openFile(0);
if (run.errors.length) notify(["The run reported:", ...run.errors].join("\n"), true);
if (status.job) trackProgress(); // one that began before the page was loaded
