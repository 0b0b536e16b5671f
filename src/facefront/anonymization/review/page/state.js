// What the page shows, and the events by which its parts follow it.

export const state = {
  run: null, // the name of the output folder, the shape of its masks, and its files
  status: null, // the files with unapplied edits, whether there is one to undo, and a running job
  index: null, // of the open file
  file: null, // its frame count, duration and tracks; null until they have come
  problem: "", // why the open file cannot be shown
  frame: null, // on screen, with its masks
  selected: null, // the id of a track
  playing: false,
  muted: false,
  result: false, // whether the masks are rendered as in the output
};

const listeners = [];

/** Call `listener` after each update of any of these keys. */
export function watch(keys, listener) {
  listeners.push({ keys, listener });
}

/** Change some keys of the state, and tell those who watch them. */
export function update(changes) {
  Object.assign(state, changes);
  for (const { keys, listener } of listeners) {
    if (keys.some((key) => key in changes)) listener();
  }
}

/** Return the selected track, if any. */
export function selectedTrack() {
  return state.file?.tracks.find((track) => track.id === state.selected);
}
