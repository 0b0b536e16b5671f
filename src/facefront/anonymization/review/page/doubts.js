// Leading through the doubtful candidates of all files, one question at a time.

import { byId, count, notify } from "./dom.js";
import { setTrackState } from "./edits.js";
import { openFile } from "./files.js";
import { selectedTrack, state, update, watch } from "./state.js";
import { thumbnail } from "./thumbnails.js";
import { showTrack } from "./tracks.js";

let skipped = null; // "file/track" of the candidates passed over; null while not checking
let isBusy = false;

const countDoubtful = () => state.run.files.reduce((sum, file) => sum + file.doubtful, 0);

/** Return the candidate that the question is about, if one is being asked. */
function candidate() {
  const track = selectedTrack();
  return skipped && track?.state === "doubtful" ? track : null;
}

export function startChecking() {
  skipped = new Set();
  notify("");
  return advance(async () => {});
}

export function stopChecking() {
  skipped = null;
  update({ selected: null });
}

/** Answer the question with "hidden", "dismissed", or null to skip it. */
export function answer(trackState) {
  const track = candidate();
  if (!track) return;
  return advance(() =>
    trackState ? setTrackState(track, trackState) : skipped.add(`${state.index}/${track.id}`),
  );
}

/** Run `save`, then go to the next candidate: in this file, or else in the following ones. */
async function advance(save) {
  if (isBusy) return;
  isBusy = true;
  try {
    await save();
    const { files } = state.run;
    for (let offset = 0, first = state.index; offset < files.length && skipped; offset++) {
      const index = (first + offset) % files.length;
      if (!files[index].doubtful) continue;
      if (index !== state.index || !state.file) await openFile(index);
      const isOpen = ({ id, state: trackState }) =>
        trackState === "doubtful" && !skipped?.has(`${index}/${id}`);
      const track = state.file?.tracks.find(isOpen);
      if (track) return showTrack(track);
    }
    if (!skipped) return;
    stopChecking();
    const left = countDoubtful();
    notify(
      left
        ? `That was the last one. ${count(left, "candidate")} still without an answer.`
        : "All doubtful candidates are checked.",
    );
  } finally {
    isBusy = false;
  }
}

function showQuestion() {
  const track = candidate();
  const left = countDoubtful();
  byId("check").hidden = !left;
  byId("check").textContent = `Check ${left.toLocaleString("en")} doubtful`;
  if (!track && isBusy && skipped) return; // the next question is on its way
  byId("question").hidden = !track;
  if (!track) return;
  byId("question-image").replaceChildren(thumbnail(track, true));
  byId("question-count").textContent = `${left.toLocaleString("en")} left to check`;
}

watch(["status", "file", "selected"], showQuestion);
byId("check").onclick = startChecking;
byId("yes").onclick = () => answer("hidden");
byId("no").onclick = () => answer("dismissed");
byId("skip").onclick = () => answer(null);
byId("done").onclick = stopChecking;
