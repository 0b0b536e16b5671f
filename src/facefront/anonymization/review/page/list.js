// A scrolling list that builds only the rows in view, so that thousands cost no more than ten.

import { clamp, element } from "./dom.js";

export class LazyList {
  #items = [];
  #rows = new Map(); // by index

  /** Fill `view` with rows of `rowHeight` pixels, which `createRow(item)` builds. */
  constructor(view, rowHeight, createRow) {
    Object.assign(this, { view, rowHeight, createRow, content: element("div") });
    view.append(this.content);
    view.addEventListener("scroll", () => this.#fill());
    new ResizeObserver(() => this.#fill()).observe(view);
  }

  /** Replace the items, and build their rows anew. */
  show(items) {
    this.#items = items;
    this.#rows.clear();
    this.content.replaceChildren();
    this.content.style.height = `${items.length * this.rowHeight}px`;
    this.#fill();
  }

  /** Scroll just far enough to bring an item into view. */
  reveal(item) {
    const top = this.#items.indexOf(item) * this.rowHeight;
    const { scrollTop, clientHeight } = this.view;
    if (top >= 0) this.view.scrollTop = clamp(scrollTop, top + this.rowHeight - clientHeight, top);
  }

  #fill() {
    const { scrollTop, clientHeight } = this.view;
    const first = Math.floor(scrollTop / this.rowHeight);
    const end = Math.min(this.#items.length, (scrollTop + clientHeight) / this.rowHeight);
    for (const [index, row] of this.#rows) {
      if (index < first || index >= end) {
        row.remove();
        this.#rows.delete(index);
      }
    }
    for (let index = first; index < end; index++) {
      if (this.#rows.has(index)) continue;
      const row = this.createRow(this.#items[index]);
      Object.assign(row.style, {
        top: `${index * this.rowHeight}px`,
        height: `${this.rowHeight}px`,
      });
      this.#rows.set(index, row);
      this.content.append(row);
    }
  }
}
