// Making elements. Stored text only ever becomes a text node: nothing here parses HTML.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== null && value !== undefined && value !== false) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);
const put = (element, ...children) => element.replaceChildren(...present(children));

/** h("a.chip", {href}, "text"). The attributes may be left out. */
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  return fill(element, children[0]?.constructor === Object ? children.shift() : {}, children);
}

const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const count = (number) => number.toLocaleString("en");
const compact = (number) => number.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
const plural = (number, noun, many = `${noun}s`) => `${count(number)} ${number === 1 ? noun : many}`;
const span = (first, last) => (first === last ? `message ${count(first)}` : `messages ${count(first)}–${count(last)}`);
const when = (seconds) => new Date(seconds * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
const short = (id) => id.slice(0, 8);

// Where the stored word is not ours.
const KIND_NAMES = { eviction: "cut", pointer: "stand-in", warning: "reminder", delegation: "sub-agent" };
const isMessage = (entry) => ["user", "assistant", "tool", "system"].includes(entry.kind);
const kind = (name) => h("span.kind", { "data-kind": name }, KIND_NAMES[name] ?? name);
const chips = (words) => words.map((word) => h("span.chip", word));
const empty = (heading, ...help) =>
  h(
    ".empty",
    h("h3", heading),
    help.map((line) => (line.nodeType ? line : h("p", line))),
  );
const failure = (error) => h(".empty.error", { role: "alert" }, h("h3", "That did not work"), h("p", error.message));

/** An element that is filled when `making` has its contents, or with what went wrong. */
function later(making) {
  const element = h(".later", { "aria-busy": "true" });
  making.catch(failure).then((contents) => {
    put(element, contents);
    element.removeAttribute("aria-busy");
  });
  return element;
}

/** Resolves when nothing in the element is still loading. */
function loaded(element) {
  return new Promise((resolve) => {
    const observer = new MutationObserver(check);
    function check() {
      if (element.querySelector(".later[aria-busy]")) return;
      observer.disconnect();
      resolve();
    }
    observer.observe(element, { subtree: true, attributeFilter: ["aria-busy"] });
    check();
  });
}

/** A disclosure whose contents are made when it is first opened. */
function lazily(selector, summary, make) {
  const element = h(selector, h("summary", summary));
  element.addEventListener("toggle", () => element.append(make()), { once: true });
  return element;
}

/** A list that loads `load(start)` a page at a time. That gives the elements, and the next start or null. */
function paged(start, load) {
  return later(
    load(start).then(([elements, next]) => {
      function more(event) {
        const following = fill(paged(next, load), { tabindex: -1 }, []);
        event.target.replaceWith(following);
        following.focus({ preventScroll: true });
      }
      return [elements, next !== null && h("button.more", { type: "button", onclick: more }, "Show more")];
    }),
  );
}

function copyable(label, text) {
  const code = h("code", text);
  async function copy(event) {
    try {
      await navigator.clipboard.writeText(text);
      event.target.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(code); // there is no clipboard over plain HTTP
      event.target.textContent = "Selected";
    }
  }
  const button = h("button", { type: "button", onclick: copy, "aria-label": `Copy: ${label}` }, "Copy");
  return h(".copyable", h("h4", label), h(".line", code, button));
}

function grid(headings, rows) {
  const head = h(
    "thead",
    h(
      "tr",
      headings.map((heading) => h("th", { scope: "col" }, heading)),
    ),
  );
  return h(
    "table",
    head,
    h(
      "tbody",
      rows.map(([name, ...rest]) =>
        h(
          "tr",
          h("th", { scope: "row" }, name),
          rest.map((v) => h("td", v)),
        ),
      ),
    ),
  );
}
