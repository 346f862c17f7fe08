// The two pages, the address that chooses between them, the keyboard, and keeping up with writers.
// An address is #/ENTRY/PANEL/QUERY, where ENTRY is an id, the start of one, or a name. The list has none.

const main = document.getElementById("main");
const POLL_MILLISECONDS = 1500;
let page = null;

// Each is given the step, and the page's state.
const PANELS = {
  context: ["Context", contextPanel],
  request: ["Request", requestPanel],
  table: ["Table", tablePanel],
  recall: ["Recall", recallPanel],
  compare: ["Compare", comparePanel],
  branch: ["Branch", branchPanel],
};

function entitle(text) {
  document.getElementById("title").textContent = text;
  document.title = text ? `${text.slice(0, 60)} · timeslip` : "timeslip";
}

class ConversationPage {
  #go = (id) => (location.hash = link(id, this.panel, this.query));
  #tree = new Tree(this.#go);
  #chart = new Chart(this.#go);
  #detail = h("section.detail", { "aria-label": "This step", tabindex: 0 });
  #shown = 0;
  #walking = Promise.resolve();

  constructor() {
    const hint = h(
      "p.hint",
      h("kbd", "←"),
      h("kbd", "→"),
      h("span", " through time"),
      h("kbd", "↑"),
      h("kbd", "↓"),
      " through the tree",
    );
    put(main, h(".workbench", this.#chart.element, h("nav", this.#tree.element, hint), this.#detail));
    this.#tree.element.focus({ preventScroll: true, focusVisible: false });
  }

  async show(reference, panel, query) {
    const turn = ++this.#shown;
    const step = await source.ask("step", { id: reference });
    this.store ??= await source.ask("store");
    const known = this.conversation && this.conversation.rowOf(step.entry) >= 0;
    const conversation = known ? this.conversation : new Conversation(await source.ask("shape", { id: step.entry.id }));
    if (turn !== this.#shown) return;
    const moved = step.entry.id !== this.entry?.id;
    Object.assign(this, {
      conversation,
      entry: step.entry,
      panel: Object.hasOwn(PANELS, panel) ? panel : "context",
      query,
    });
    this.#place();
    const tabs = Object.entries(PANELS).map(([name, [label]]) =>
      h("a", { href: link(step.entry.id, name), "aria-current": name === this.panel && "page" }, label),
    );
    const contents = await Promise.resolve(PANELS[this.panel][1](step, this)).catch(failure);
    if (turn !== this.#shown) return;
    const focused = this.#detail.contains(document.activeElement) && document.activeElement.tagName;
    put(this.#detail, entryHeader(step, conversation.namesOf(step.entry.id), this.panel === "context" && query), h(".tabs", tabs), h(".panel", contents));
    if (moved) this.#detail.scrollTop = 0;
    if (focused)
      (this.#detail.querySelector(focused === "A" ? "[aria-current]" : "input, select") ?? this.#detail).focus({
        preventScroll: true,
      });
  }

  #place() {
    this.branch = this.conversation.branchThrough(this.entry, this.branch);
    this.#tree.show(this.conversation, this.entry, this.branch);
    this.#chart.show(this.entry, this.branch, this.conversation.revision);
    entitle(this.conversation.title || this.conversation.names[0] || short(this.conversation.id));
  }

  async refresh() {
    const { conversation, entry } = this;
    if (!conversation) return;
    const pulse = await source.ask("pulse", { id: entry.id }).catch((error) => {
      throw error.status === 404 ? Object.assign(error, { message: "This conversation has been deleted." }) : error;
    });
    if (pulse === conversation.pulse) return;
    const grown = new Conversation(await source.ask("shape", { id: entry.id }));
    if (conversation !== this.conversation || page !== this) return;
    const wasAt = this.entry.id === conversation.head ? "the newest" : this.entry.id === this.branch.id && "a leaf";
    this.conversation = grown;
    this.#place();
    if (document.activeElement.matches("input, select")) return;
    const following = wasAt === "the newest" ? grown.head : wasAt ? this.branch.id : this.entry.id;
    if (following !== this.entry.id) location.replace(link(following, this.panel, this.query));
    else if (grown.branches.length !== conversation.branches.length) await this.show(following, this.panel, this.query);
  }

  /** Keys come faster than steps load, so each waits for the one before. */
  walk(key) {
    this.#walking = this.#walking
      .then(async () => {
        const { conversation: c, entry, branch } = this;
        if (!c) return;
        const inTime = { ArrowLeft: entry.depth - 1, ArrowRight: entry.depth + 1, Home: 0, End: branch.last }[key];
        const [to, most] =
          inTime === undefined ? [c.rowOf(entry) + (key === "ArrowUp" ? -1 : 1), c.size - 1] : [inTime, branch.last];
        if (to < 0 || to > most) return;
        this.entry = await (inTime === undefined ? c.entryInRow(to) : c.entryAt(c.segmentAt(branch, to), to));
        this.#shown++;
        this.#place();
        location.replace(link(this.entry.id, this.panel, this.query));
      })
      .catch(showError);
  }
}

function askForToken() {
  const input = h("input", { type: "password", "aria-label": "Access token", autocomplete: "off" });
  const submit = (event) => (event.preventDefault(), localStorage.setItem("token", input.value.trim()), route());
  const wrong = localStorage.getItem("token") ? "That was not it. " : "";
  const form = h("form.search", { onsubmit: submit }, input, h("button.primary", "Open"));
  return empty(
    "This viewer needs its access token",
    `${wrong}Open the address that timeslip ui printed when it last started, or paste the token from it.`,
    form,
  );
}

function showError(error) {
  page = null;
  entitle("");
  const back = h(
    "p",
    h("a", { href: "#/", onclick: () => setTimeout(route) }, source.live ? "All conversations" : "Back to the start"),
  );
  put(main, h(".listing", error.status === 401 ? askForToken() : fill(failure(error), {}, [back])));
}

async function route() {
  const address = location.hash;
  try {
    const [reference, panel, query] = address.split("/").slice(1).map(decodeURIComponent);
    const Page = !reference && source.live ? ListPage : ConversationPage;
    if (!(page instanceof Page)) page = new Page();
    await page.show(reference || source.head, panel, query);
  } catch (error) {
    if (address === location.hash) showError(error);
  }
}

async function poll() {
  const status = document.getElementById("status");
  try {
    if (!document.hidden) await page?.refresh();
    status.textContent = status.className = page ? "live" : "";
  } catch (error) {
    if (error.status) showError(error);
    else status.textContent = status.className = "offline";
  }
  setTimeout(poll, POLL_MILLISECONDS);
}

addEventListener("hashchange", route);
addEventListener("keydown", (event) => {
  if (event.altKey || event.ctrlKey || event.metaKey || event.shiftKey || event.target.matches("input, select")) return;
  const scrolls = event.target.closest(".detail") !== null;
  const keys = ["ArrowLeft", "ArrowRight", ...(scrolls ? [] : ["ArrowUp", "ArrowDown", "Home", "End"])];
  if (event.key === "/") main.querySelector("input")?.focus();
  else if (page instanceof ConversationPage && keys.includes(event.key)) page.walk(event.key);
  else return;
  event.preventDefault();
});

const root = document.documentElement;
root.dataset.theme = (source.live && localStorage.getItem("theme")) || "";
document.getElementById("theme").addEventListener("click", () => {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
  if (source.live) localStorage.setItem("theme", root.dataset.theme);
});
route().then(() => (source.live ? poll() : (document.getElementById("status").textContent = "exported")));
