// The list of conversations, and searching them.

class ListPage {
  #list = h(".conversations");
  #input = h("input", {
    type: "search",
    placeholder: "Search what was said, a name or an id",
    "aria-label": "Search conversations",
  });
  #known = null;
  #limit = PAGE;

  constructor() {
    const submit = (event) => (event.preventDefault(), (location.hash = link("", "search", this.#input.value.trim())));
    this.#input.addEventListener("input", (event) => this.#input.value || submit(event));
    const form = h("form.search", { role: "search", onsubmit: submit }, this.#input, h("button.primary", "Search"));
    put(main, h(".listing", h("h2", "Conversations"), form, this.#list));
    entitle("");
  }

  async show(_entry, _panel, query = "") {
    this.query = this.#input.value = query;
    this.#limit = PAGE;
    await this.#load();
  }

  async refresh() {
    if (!this.query) await this.#load();
  }

  async #load() {
    const { query } = this;
    const found = await source.ask("conversations", { query, limit: this.#limit });
    const known = JSON.stringify([query, found]);
    if (known === this.#known || query !== this.query) return;
    this.#known = known;
    const more = () => ((this.#limit += PAGE), this.#load().catch(showError));
    const button = found.more && h("button.more", { type: "button", onclick: more }, "Show more");
    const focused = [...this.#list.children].indexOf(document.activeElement);
    put(this.#list, found.conversations.length ? found.conversations.map(listed) : await nothing(query), button);
    this.#list.children[focused]?.focus({ preventScroll: true });
  }
}

function listed(c) {
  const facts = `${plural(c.messages, "message")} · ${plural(c.branches, "branch", "branches")} · ${when(c.updated)}`;
  return h(
    "a.conversation",
    { href: link(c.head) },
    h(".heading", h("b", c.title || "No prompt yet"), chips(c.names.slice(0, 3))),
    c.match && h("p.match", c.match),
    h("p.quiet", facts),
  );
}

async function nothing(query) {
  if (query)
    return empty("Nothing matches", "Search covers the newest branch of each conversation, and matches whole words.");
  const { shell } = await source.ask("store");
  return empty(
    "No conversations yet",
    "They will show here as they are written.",
    copyable("Start one", `timeslip chat${shell}`),
    copyable("Or bring some from Claude Code", `timeslip import ~/.claude/projects${shell}`),
  );
}
