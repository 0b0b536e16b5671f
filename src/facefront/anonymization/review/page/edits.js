// Edits, undo and Apply. The server saves each edit before the page shows it.

import { get, post } from "./api.js";
import { byId, count, notify } from "./dom.js";
import { openFile } from "./files.js";
import { seek } from "./player.js";
import { selectedTrack, state, update, watch } from "./state.js";

const POLL_INTERVAL = 300; // milliseconds

let queue = Promise.resolve();

/** Send an edit after those before it, and show its outcome. Resolves to null if it fails. */
function send(path, body) {
  queue = queue
    .then(async () => {
      const answer = await post(path, body);
      Object.assign(state.run.files[answer.index], answer.summary);
      update({ status: answer.status });
      if (answer.index === state.index) update({ file: answer.file });
      return answer;
    })
    .catch((error) => {
      notify(`The edit was not saved. ${error.message}`, true);
      return null;
    });
  return queue;
}

/** Mark a track of the open file as "hidden", "kept" or "dismissed". */
export function setTrackState(track, trackState) {
  return send(`files/${state.index}/tracks/${track.id}`, { state: trackState });
}

/** Delete a drawn track. */
export function removeTrack(track) {
  return send(`files/${state.index}/tracks/${track.id}/remove`);
}

/** Hide a box in the frame on screen, and select it. */
export async function drawMask(box) {
  const answer = await send(`files/${state.index}/tracks`, { frame: state.frame.number, box });
  if (answer?.index === state.index) update({ selected: answer.track });
}

/** Extend the selected drawn track to the frame on screen. */
async function extendTrack(follow) {
  const path = `files/${state.index}/tracks/${state.selected}/extend`;
  const answer = await trackProgress(send(path, { frame: state.frame.number, follow }));
  if (answer?.lost == null) return;
  notify(
    `The face was lost at frame ${answer.lost}, and the mask waits there. Check from here on, and draw it again if it moves.`,
  );
  if (answer.index === state.index) seek(answer.lost);
}

/** Take back the last edit, and show where it was. */
export async function undo() {
  await queue;
  if (!state.status.can_undo) return;
  const answer = await send("undo");
  if (!answer) return;
  if (answer.index !== state.index) await openFile(answer.index);
  update({ selected: answer.track });
}

async function apply() {
  notify("");
  byId("apply").disabled = true;
  await queue;
  const { written, errors } = await trackProgress(post("apply"));
  if (errors.length)
    notify([`${count(written, "file")} written, but:`, ...errors].join("\n"), true);
}

/** Poll the status until `work` has settled and no job runs, and return what `work` gives. */
export async function trackProgress(work) {
  let isSettled = false;
  const settled = Promise.allSettled([work]).then(() => (isSettled = true));
  for (let isDone = false; !isDone;) {
    const pause = new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL));
    await (isSettled ? pause : Promise.race([pause, settled]));
    const wasSettled = isSettled;
    update({ status: await get("status") });
    isDone = wasSettled && !state.status.job;
  }
  return work;
}

/** Say whether the outputs have the edits. */
function showStatus() {
  const { job, pending, can_undo: canUndo } = state.status;
  const lag = pending.length ? `Saved, not yet applied to ${count(pending.length, "file")}` : "";
  byId("status").textContent = job ? job.text : lag || "The outputs are up to date";
  byId("status").className = job ? "hidden" : lag ? "doubtful" : "kept";
  byId("progress").hidden = byId("stop").hidden = !job;
  byId("progress").value = job?.fraction ?? 0;
  byId("apply").disabled = Boolean(job) || !lag;
  byId("undo").disabled = Boolean(job) || !canUndo;
  document.title = `${lag ? "● " : ""}${state.run.name} – facefront review`;
}

/** Offer to extend the selected track, if it is a drawn one in a video. */
function showRange() {
  const track = selectedTrack();
  const isOffered = Boolean(track?.is_drawn) && state.file.frames > 1 && state.frame !== null;
  byId("range").hidden = !isOffered;
  byId("hint").hidden = isOffered;
  if (!isOffered) return;
  const { first, last } = track;
  const isCovered = first <= state.frame.number && state.frame.number <= last;
  const covers = first === last ? `only frame ${first}` : `frames ${first} to ${last}`;
  const advice = isCovered ? " To extend it, go to where the face leaves or first appears." : "";
  byId("range-text").textContent = `This mask covers ${covers}.${advice}`;
  byId("hold").disabled = byId("follow").disabled = isCovered || Boolean(state.status.job);
}

watch(["status"], showStatus);
watch(["file", "frame", "selected", "status"], showRange);
byId("undo").onclick = undo;
byId("apply").onclick = apply;
byId("stop").onclick = () => post("stop");
byId("hold").onclick = () => extendTrack(false);
byId("follow").onclick = () => extendTrack(true);
// Leaving with unapplied edits loses nothing, but the outputs must not be taken for finished.
addEventListener("beforeunload", (event) => state.status?.pending.length && event.preventDefault());
