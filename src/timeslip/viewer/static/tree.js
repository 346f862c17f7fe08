// The tree of entries. Only the rows on screen exist.

const ROW = 34;
const LANE = 14;
const DEEPEST_LANE = 6;
const MARKED = ["fold", "eviction", "rewind"];

class Tree {
  #rows = h(".rows");
  #drawn = 0;
  #placed = 0; // where the page last scrolled it to
  #wandered = false; // whether the reader has scrolled since the chosen row was revealed
  element = h(".tree", { role: "listbox", tabindex: 0, "aria-label": "Entries" }, this.#rows);

  constructor(go, onScrolled) {
    this.go = go;
    this.element.addEventListener("scroll", () => {
      if (this.#scrolledByReader()) {
        this.#wandered = true;
        onScrolled();
      }
      this.#draw();
    });
    new ResizeObserver(() => {
      if (this.conversation && !this.#wandered) {
        this.#placed = this.element.scrollTop;
        this.reveal();
      }
      this.#draw();
    }).observe(this.element);
  }

  /** The browser also scrolls it, when it grows taller while at its end. */
  #scrolledByReader() {
    const { scrollTop, scrollHeight, clientHeight } = this.element;
    return Math.abs(scrollTop - Math.min(this.#placed, scrollHeight - clientHeight)) > 1;
  }

  show(conversation, entry, branch) {
    const moved = entry.id !== this.entry?.id;
    if (conversation !== this.conversation) this.#makeRoomFor(conversation);
    Object.assign(this, { conversation, entry, branch });
    if (moved) this.reveal();
    this.#draw();
  }

  reveal() {
    this.#wandered = false;
    const row = this.conversation.rowOf(this.entry);
    if (!this.#onScreen(row)) this.#scrollTo(row * ROW - this.element.clientHeight / 2);
  }

  #onScreen(row) {
    const { scrollTop, clientHeight } = this.element;
    return scrollTop <= row * ROW && (row + 1) * ROW <= scrollTop + clientHeight + 1;
  }

  #scrollTo(top) {
    this.element.scrollTop = top;
    this.#placed = this.element.scrollTop;
  }

  /** New rows may come above. The chosen row stays where it is, or the top one if that is out of sight. */
  #makeRoomFor(grown) {
    const { scrollTop, clientHeight } = this.element;
    let top = 0;
    if (this.conversation) {
      let row = this.conversation.rowOf(this.entry);
      if (!this.#onScreen(row)) row = Math.ceil(scrollTop / ROW);
      const anchor = this.conversation.placeOf(row);
      if (grown.holds(anchor)) top = scrollTop + (grown.rowOf(anchor) - row) * ROW;
    }
    let height = grown.size * ROW;
    if (top > 0) height = Math.max(height, top + clientHeight);
    this.#rows.style.height = `${height}px`;
    // Until they are drawn again, the old rows move along.
    for (const row of this.#rows.children) row.style.top = `${parseFloat(row.style.top) + top - scrollTop}px`;
    if (top !== scrollTop) this.#scrollTo(top);
  }

  async #draw() {
    const { conversation, element } = this;
    if (!conversation) return;
    const turn = ++this.#drawn;
    const first = Math.max(0, Math.floor(element.scrollTop / ROW) - 8);
    const length = Math.min(conversation.size - first, Math.ceil(element.clientHeight / ROW) + 16);
    const loading = Array.from({ length }, (_, i) => conversation.entryInRow(first + i).catch(() => null));
    const entries = await Promise.all(loading);
    if (turn !== this.#drawn) return;
    this.#putRows(present(entries.map((entry, i) => entry && this.#row(entry, first + i))));
    element.setAttribute("aria-activedescendant", `entry-${this.entry.id}`);
  }

  /** A row that looks the same is kept, since a click is lost if its row is replaced while the button is down. */
  #putRows(fresh) {
    const rows = fresh.map((row) => {
      const old = document.getElementById(row.id);
      if (!old || old.className !== row.className || old.innerHTML !== row.innerHTML) return row;
      for (const name of ["aria-selected", "aria-posinset", "aria-setsize"]) {
        old.setAttribute(name, row.getAttribute(name));
      }
      old.style.top = row.style.top;
      return old;
    });
    for (const old of [...this.#rows.children]) if (!rows.includes(old)) old.remove();
    rows.forEach((row, place) => {
      const there = this.#rows.children[place] ?? null;
      if (there !== row) this.#rows.insertBefore(row, there);
    });
  }

  #row(entry, row) {
    const { conversation, branch } = this;
    const followed = entry.depth <= branch.last && conversation.segmentAt(branch, entry.depth) === entry.segment;
    const attributes = {
      id: `entry-${entry.id}`,
      role: "option",
      "aria-selected": String(entry.id === this.entry.id),
      "aria-posinset": row + 1,
      "aria-setsize": conversation.size,
      "data-kind": entry.failed ? "failed" : entry.kind,
      style: { top: `${row * ROW}px` },
      onclick: () => this.go(entry.id),
    };
    return h(
      `.row${followed ? "" : ".elsewhere"}${MARKED.includes(entry.kind) ? ".marked" : ""}`,
      attributes,
      rails(conversation.runAt(row), row, MARKED.includes(entry.kind)),
      h("span.number", isMessage(entry) && count(entry.number)),
      kind(entry.kind),
      h("span.summary", readable(entry.summary, entry.calls, "line")),
      chips(conversation.namesOf(entry.id).slice(0, 1)),
      h("span.size", { title: "Tokens in view after this entry" }, compact(entry.tokens)),
    );
  }
}

function rails(run, row, marked) {
  const lane = Math.min(run.lane, DEEPEST_LANE);
  const [x, middle] = [lane * LANE + 7, ROW / 2];
  let path = Array.from({ length: lane }, (_, outer) => `M${outer * LANE + 7} 0V${ROW}`).join("");
  if (run.opens && row === run.row) path += `M${x - LANE} 0Q${x - LANE} ${middle} ${x} ${middle}`;
  else if (row) path += `M${x} 0V${middle}`;
  if (!(run.closes && row === run.row + run.length - 1)) path += `M${x} ${middle}V${ROW}`;
  const dot = marked
    ? svg("path", { class: "dot", d: `M${x} ${middle - 6}l6 6-6 6-6-6z` })
    : svg("circle", { class: "dot", cx: x, cy: middle, r: 3.5 });
  return svg("svg", { width: x + 7, height: ROW, "aria-hidden": "true" }, svg("path", { class: "rail", d: path }), dot);
}
