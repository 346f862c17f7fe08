// The page of one conversation: where the reader is in it, and keeping that place while others write.

class ConversationPage {
  #go = (id) => (location.hash = this.#linkTo(id));
  #following = new Following(() => this.#resume().catch(showError));
  #tree = new Tree(this.#go, () => this.#following.set(false));
  #chart = new Chart(this.#go);
  #detail = new Detail();
  #branchButton = h("button.branches", { type: "button", hidden: true, onclick: () => this.press("b") });
  #moves = 0; // counts the reader's moves, so that a late answer cannot undo one
  #loading = false;
  #walking = Promise.resolve();

  constructor() {
    const keys = (meaning, ...names) => h("span", ...names.map((name) => h("kbd", name)), ` ${meaning}`);
    const hint = h("p.hint", keys("time", "←", "→"), keys("tree", "↑", "↓"), keys("next branch", "b"));
    const controls = h(".controls", this.#branchButton, source.live && this.#following.element);
    put(main, h(".workbench", this.#chart.element, h("nav", controls, this.#tree.element, hint), this.#detail.element));
    this.#following.stopWhenReading(this.#detail.element);
    this.#tree.element.focus({ preventScroll: true, focusVisible: false });
  }

  async show(reference, panel, query, segment) {
    const move = ++this.#moves;
    this.#loading = true;
    try {
      const step = await source.ask("step", { id: reference });
      this.store ??= await source.ask("store");
      let { conversation } = this;
      if (!conversation?.holds(step.entry)) conversation = await loadConversation(step.entry.id);
      if (move !== this.#moves || page !== this) return;
      Object.assign(this, { conversation, entry: step.entry, panel: "context", query });
      if (Object.hasOwn(PANELS, panel)) this.panel = panel;
      this.#place(segment);
      const moved = step.entry.id !== this.#detail.step?.entry.id;
      const place = places.take();
      if (moved) this.#following.set(step.entry.id === this.branch.id && !query && !place?.opened);
      await this.#detail.show(step, this, { place });
    } finally {
      if (move === this.#moves) this.#loading = false;
    }
  }

  /** A panel's question goes along to other steps. Marks belong to the step at which they were found. */
  #linkTo(id) {
    return link(id, this.panel, this.panel !== "context" && this.query);
  }

  readingPlace() {
    return this.#detail.readingPlace();
  }

  /** Shows where `this.entry` is, on this segment's branch if that goes through it. */
  #place(segment) {
    const { conversation, entry } = this;
    const { leaves } = conversation;
    this.branch = conversation.branchThrough(entry, segment);
    this.#tree.show(conversation, entry, this.branch);
    this.#chart.show(entry, this.branch, conversation);
    this.#branchButton.hidden = leaves.length < 2;
    this.#branchButton.textContent = `Branch ${leaves.indexOf(this.branch) + 1} of ${leaves.length}`;
    entitle(conversation.title || conversation.names[0] || short(conversation.id));
    if (leaves.length > 1) {
      const { reference, panel, query } = readAddress();
      correctAddress(link(reference || entry.id, panel, query));
    }
  }

  /** Takes in what has been written. If the reader moves meanwhile, that is left for the next time. */
  async refresh() {
    const { conversation: before, entry, branch } = this;
    if (!before || this.#loading || behind) return;
    const move = this.#moves;
    const pulse = await source.ask("pulse", { id: entry.id }).catch((error) => {
      if (error.status === 404) error.message = "This branch or conversation has been deleted.";
      throw error;
    });
    if (pulse === before.pulse) return;

    let after = await loadConversation(entry.id, before.trunk);
    const redacted = after.revision !== before.revision;
    const wasFollowing = this.#following.on;
    let id = entry.id;
    if (wasFollowing) id = (await writersEnd(branch, before, after)) ?? id;
    let { step } = this.#detail;
    if (redacted || id !== entry.id) step = await source.ask("step", { id });
    if (id !== entry.id && step.entry.segment !== entry.segment) after = await loadConversation(id, step.entry.segment);
    if (move !== this.#moves || page !== this || wasFollowing !== this.#following.on) return;

    this.conversation = after;
    this.entry = step.entry;
    this.#place(branch.segment);
    if (id !== entry.id) {
      correctAddress(this.#linkTo(id));
      this.query = readAddress().query;
    }
    if (redacted || id !== entry.id) await this.#detail.show(step, this, { inPlace: true });
    else if (this.panel === "compare") await this.#detail.updatePanel(this);
  }

  /** Loads again what could not be loaded while the server was away. */
  async recover() {
    if (!this.conversation) return;
    this.#place(this.branch.segment);
    if (this.#detail.element.querySelector(".error")) await route();
  }

  async #resume() {
    if (!this.branch) return;
    correctAddress(link(this.branch.id, this.panel));
    main.scrollTop = this.#detail.element.scrollTop = 0;
    await route();
    this.#tree.reveal();
    this.#following.set(this.entry.id === this.branch.id);
  }

  /** Keys come faster than steps load, so each waits for the one before. */
  press(key) {
    this.#walking = this.#walking.then(() => this.#walk(key)).catch(showError);
  }

  async #walk(key) {
    if (!this.conversation) return;
    let { branch } = this;
    if (key === "b") branch = this.conversation.leafAfter(branch);
    const entry = await this.#destination(key, branch);
    if (!entry || (entry.id === this.entry.id && branch === this.branch)) return;
    this.entry = entry;
    this.#place(branch.segment);
    correctAddress(this.#linkTo(entry.id));
    route();
  }

  #destination(key, branch) {
    const { conversation, entry } = this;
    const atDepth = (depth) => conversation.entryOn(branch, Math.max(0, Math.min(depth, branch.last)));
    const inRow = (row) => conversation.entryInRow(Math.max(0, Math.min(row, conversation.size - 1)));
    const ways = {
      ArrowLeft: () => atDepth(entry.depth - 1),
      ArrowRight: () => atDepth(entry.depth + 1),
      Home: () => atDepth(0),
      End: () => atDepth(branch.last),
      ArrowUp: () => inRow(conversation.rowOf(entry) - 1),
      ArrowDown: () => inRow(conversation.rowOf(entry) + 1),
      b: () => atDepth(entry.depth),
    };
    return ways[key]();
  }
}
