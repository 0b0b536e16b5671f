// The list of the run's files, and opening one.

import { get } from "./api.js";
import { byId, count, element } from "./dom.js";
import { LazyList } from "./list.js";
import { state, update, watch } from "./state.js";

const ROW_HEIGHT = 52; // pixels

const list = new LazyList(byId("files"), ROW_HEIGHT, createRow);
let matches = []; // the indices of the files that the search leaves

/** Show a file, or why it cannot be shown. */
export async function openFile(index) {
  update({ index, file: null, frame: null, selected: null, playing: false, problem: "" });
  const outcome = await get(`files/${index}`).then(
    (file) => ({ file }),
    (error) => ({ problem: error.message }),
  );
  if (state.index === index) update(outcome);
}

/** Open the file that is `offset` rows further down the list, if there is one. */
export function stepFile(offset) {
  const index = matches[matches.indexOf(state.index) + offset];
  if (index !== undefined) openFile(index);
}

function createRow(index) {
  const { name, hidden, doubtful } = state.run.files[index];
  const detail = `${hidden} hidden${doubtful ? `, ${doubtful} doubtful` : ""}`;
  return element(
    "div",
    {
      className: `row${index === state.index ? " selected" : ""}`,
      title: name,
      onclick: () => openFile(index),
    },
    element(
      "div",
      { className: "text" },
      element("div", { className: "name" }, name),
      element("div", { className: "detail" }, detail),
    ),
    state.status.pending.includes(index) &&
      element("span", { className: "badge doubtful", title: "Not yet applied" }, "edited"),
  );
}

function showFiles() {
  const { files } = state.run;
  const query = byId("search").value.trim().toLowerCase().normalize();
  matches = [...files.keys()].filter((index) =>
    files[index].name.toLowerCase().normalize().includes(query),
  );
  byId("files-panel").hidden = files.length < 2;
  byId("search").placeholder = `Find among ${count(files.length, "file")}`;
  list.show(matches);
}

watch(["status", "index"], showFiles);
watch(["index"], () => {
  list.reveal(state.index);
  byId("file-name").textContent = state.run.files[state.index].name;
});
byId("search").oninput = showFiles;
