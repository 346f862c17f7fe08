// One step: its head, the tabs, and the chosen panel.

// Each is given the step, and the page's state.
const PANELS = {
  context: ["Context", contextPanel],
  request: ["Request", requestPanel],
  table: ["Table", tablePanel],
  recall: ["Recall", recallPanel],
  compare: ["Compare", comparePanel],
  branch: ["Branch", branchPanel],
};

/** What was drawn before can be shown again while this is the same. A redaction changes the revision. */
function subjectOf({ entry }, { panel, query, branch, conversation }) {
  const compared = panel === "compare" && conversation.pulse;
  return JSON.stringify([entry.id, panel, query, branch.segment, conversation.revision, compared]);
}

class Detail {
  element = h("section.detail", { "aria-label": "This step", tabindex: 0 });
  #panel = h(".panel");
  #drawn = 0;
  #subject = ""; // what is shown, as `subjectOf` names it
  #opened = false; // whether the reader has opened something in the panel since it was drawn

  /** With `inPlace`, what is shown stays until all that replaces it has loaded, so that nothing jumps. */
  async show(step, state, { inPlace = false, place } = {}) {
    const turn = ++this.#drawn;
    const subject = subjectOf(step, state);
    if (place?.subject === subject) {
      this.#returnTo(place);
      return;
    }
    const panel = await this.#madePanel(step, state);
    const { id } = step.entry;
    const sought = state.panel === "context" && state.query;
    const header = entryHeader(step, state.conversation.namesOf(id), sought, state.branch);
    if (inPlace) await Promise.all([loaded(header), loaded(panel)]);
    if (turn !== this.#drawn) return;
    const tabs = Object.entries(PANELS).map(([name, [label]]) =>
      h("a", { href: link(id, name), "aria-current": name === state.panel && "page" }, label),
    );
    const { scrollTop } = this.element;
    const wasBelowHead = this.element.getBoundingClientRect().top < main.getBoundingClientRect().top; // on a phone
    this.#keepingFocus(() => put(this.element, header, h(".tabs", tabs), panel));
    const moved = id !== this.step?.entry.id;
    this.element.scrollTop = moved ? 0 : scrollTop;
    if (moved && wasBelowHead) main.scrollTop = 0;
    this.step = step;
    this.#subject = subject;
    this.#panel = panel;
    this.#opened = false;
  }

  readingPlace() {
    const scrollers = [main, this.element, ...this.element.querySelectorAll(".later")];
    return {
      subject: this.#subject,
      step: this.step,
      panel: this.#panel,
      opened: this.#opened,
      children: [...this.element.children],
      scrolled: scrollers.map((scroller) => [scroller === this.element ? null : scroller, scroller.scrollTop]),
    };
  }

  #returnTo({ subject, step, panel, opened, children, scrolled }) {
    this.#keepingFocus(() => put(this.element, children));
    for (const [scroller, top] of scrolled) (scroller ?? this.element).scrollTop = top;
    this.step = step;
    this.#subject = subject;
    this.#panel = panel;
    this.#opened = opened;
  }

  /** Draws the panel again. If that would close something, it offers to instead. */
  async updatePanel(state) {
    if (this.#opened) {
      this.#offerUpdate(state);
      return;
    }
    const [turn, old] = [this.#drawn, this.#panel];
    const panel = await this.#madePanel(this.step, state);
    await loaded(panel);
    if (turn !== this.#drawn || old !== this.#panel) return;
    if (this.#opened) {
      this.#offerUpdate(state);
      return;
    }
    this.#keepingFocus(() => old.replaceWith(panel));
    this.#panel = panel;
  }

  #offerUpdate(state) {
    if (this.#panel.querySelector(".outdated")) return;
    const update = (event) => {
      event.stopPropagation();
      this.#opened = false;
      this.updatePanel(state).catch(showError);
    };
    const button = h("button.primary.outdated", { type: "button", onclick: update }, "There are new steps: update");
    this.#panel.append(button);
  }

  async #madePanel(step, state) {
    const [, make] = PANELS[state.panel];
    const notice = (event) => {
      if (event.target.closest("button, summary")) this.#opened = true;
    };
    return h(".panel", { onclick: notice }, await Promise.resolve(make(step, state)).catch(failure));
  }

  #keepingFocus(change) {
    const focused = document.activeElement;
    const wasInside = this.element.contains(focused);
    change();
    if (!wasInside || focused.isConnected) return;
    const similar = this.element.querySelector(focused.matches("a") ? "[aria-current]" : "input, select");
    (similar ?? this.element).focus({ preventScroll: true });
  }
}
