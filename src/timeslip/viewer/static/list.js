// The list of conversations, and searching them.

const REST_AFTER_A_SEARCH = 5; // times as long as it took, before it is repeated unasked

class ListPage {
  #list = h(".conversations", { onclick: () => this.#keepPlace() });
  #input = h("input", {
    type: "search",
    placeholder: "Search what was said, a name or an id",
    "aria-label": "Search conversations",
  });
  #known = null;
  #limit = PAGE;
  #turn = 0; // only the answer to the latest request is shown
  #restsUntil = 0;

  constructor() {
    const submit = (event) => this.#submit(event);
    this.#input.addEventListener("input", (event) => this.#input.value || submit(event));
    const form = h("form.search", { role: "search", onsubmit: submit }, this.#input, h("button.primary", "Search"));
    put(main, h(".listing", h("h2", "Conversations"), form, this.#list));
    entitle("");
  }

  async show(_entry, _panel, query = "") {
    const place = history.state?.placeInList;
    this.query = this.#input.value = query;
    this.#limit = place?.limit ?? PAGE;
    this.#known = null;
    put(this.#list, query && h("p.quiet", { role: "status" }, "Searching…"));
    if (!(await this.#load()) || !place) return;
    this.#list.children[place.focused]?.focus({ preventScroll: true });
    main.scrollTop = place.scrolled;
  }

  async refresh() {
    if (performance.now() >= this.#restsUntil) await this.#load();
  }

  #submit(event) {
    event.preventDefault();
    this.#keepPlace();
    const query = this.#input.value.trim();
    if (query === this.query) this.show("", "search", query).catch(showError);
    else location.hash = link("", "search", query);
  }

  /** In the browser's history, where Back finds it. */
  #keepPlace() {
    const placeInList = { limit: this.#limit, scrolled: main.scrollTop, focused: this.#focused() };
    history.replaceState({ placeInList }, "");
  }

  #focused() {
    return [...this.#list.children].indexOf(document.activeElement);
  }

  #showMore() {
    this.#limit += PAGE;
    this.#load().catch(showError);
  }

  /** Whether it drew the list. */
  async #load() {
    const { query } = this;
    const turn = ++this.#turn;
    const began = performance.now();
    this.#restsUntil = Infinity;
    const found = await source.ask("conversations", { query, limit: this.#limit }).finally(() => {
      const now = performance.now();
      if (turn === this.#turn) this.#restsUntil = now + REST_AFTER_A_SEARCH * (now - began);
    });
    const contents = found.conversations.length ? allListed(found.conversations, query) : await nothing(query);
    const known = JSON.stringify(found);
    if (turn !== this.#turn || known === this.#known || !this.#list.isConnected) return false;
    this.#known = known;
    const button = found.more && h("button.more", { type: "button", onclick: () => this.#showMore() }, "Show more");
    const focused = this.#focused();
    put(this.#list, contents, button);
    this.#list.children[focused]?.focus({ preventScroll: true });
    return true;
  }
}

const noExactMatch = () =>
  h("p.inexact", { role: "status" }, h("b", "No exact match of whole words."), " These have some of them.");

function allListed(conversations, query) {
  const elements = conversations.map((c) => listedConversation(c, query));
  const firstInexact = conversations.findIndex((c) => c.exact === false);
  if (firstInexact === 0) elements.unshift(noExactMatch());
  if (firstInexact > 0) elements.splice(firstInexact, 0, h("p.inexact", "These have only some of the words."));
  return elements;
}

function listedConversation(c, query) {
  const facts = [plural(c.messages, "message"), plural(c.branches, "branch", "branches"), when(c.updated)];
  if (c.on_another_branch) facts.unshift("not on the newest branch");
  if (c.match) facts.unshift(`At message ${count(c.number)}`);
  return h(
    "a.conversation",
    { href: c.match ? link(c.head, "context", query) : link(c.head) },
    h(".heading", h("b", c.title || "No prompt yet"), chips(c.names.slice(0, 3))),
    c.match && snippet(c.match, query),
    h("p.quiet", facts.join(" · ")),
  );
}

async function nothing(query) {
  if (query) return empty("Nothing matches", "Search covers every branch, and matches whole words.");
  const { shell } = await source.ask("store");
  return empty(
    "No conversations yet",
    "They will show here as they are written.",
    copyable("Start one", `timeslip chat${shell}`),
    copyable("Or bring some from Claude Code", `timeslip import ~/.claude/projects${shell}`),
  );
}
