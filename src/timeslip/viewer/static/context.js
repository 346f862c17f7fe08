// What the model saw at one step, with the archive dimmed in the places that it left.

const INSERTED = {
  excerpts: "working set",
  pointer: "what is archived here",
  table: "the values as they stood",
  warning: "that a cut is near",
  notice: "a word from timeslip",
  line: "that the user has said nothing new",
  instruction: "a question asked aside",
};

function card(item) {
  const target = item.id ?? item.edit;
  const heading = h(
    ".heading",
    kind(item.kind),
    item.number && h("a", { href: link(target) }, `message ${count(item.number)}`),
    item.edit && h("a", { href: link(target) }, INSERTED[item.kind] ?? "where it was written"),
    chips([...new Set(item.marks)]),
    item.tokens && h("span.size", plural(item.tokens, "token")),
  );
  const sources = (item.sources ?? []).map((text) => h("p.source", readableSource(text)));
  return h("article.card", { "data-kind": item.kind }, heading, sources, prose(item, item.sought));
}

/** Opens the fold or cut that took a message, on the way to the entry that `end()` gives at that moment. */
function whyButton(end, number, label) {
  const answer = h("span.quiet", { role: "status" });
  const button = h("button.more", { type: "button", onclick: follow }, label);
  async function follow() {
    try {
      const last = await end();
      const taker = await source.ask("taken_by", { id: last.id, number });
      if (taker) location.hash = link(taker.id, "context");
      else put(answer, `No fold or cut has taken it, as of message ${count(last.number)}.`);
    } catch (error) {
      put(answer, failure(error));
    }
  }
  return h("span.fate", button, answer);
}

/** The card of an archived message, which leads to the entry that took it, up to the entry `id`. */
function archivedCard(id, message) {
  const element = card(message);
  const end = async () => (await source.ask("step", { id })).entry;
  element.querySelector(".heading").append(whyButton(end, message.number, "Why did this leave?"));
  return element;
}

function messagesOf(id, first, last, draw = card) {
  return paged(first, async (start) => {
    const found = await source.ask("messages", { id, first: start, last });
    const next = start + found.length;
    return [found.map((message) => draw(message)), found.length && next <= last ? next : null];
  });
}

function beside(id, note, [first, last]) {
  const original = h(".archived", h("h4", `What it replaced: ${span(first, last)}`), messagesOf(id, first, last));
  return h(".beside", h("", h("h4", "The note"), note), original);
}

function noteCard(id, item) {
  const open = () => element.replaceWith(beside(id, card(item), item.replaces));
  const element = card(item);
  element.append(h("button.more", { type: "button", onclick: open }, `Open beside ${span(...item.replaces)}`));
  return element;
}

function archived(id, first, last, label = "in the archive") {
  const draw = (message) => archivedCard(id, message);
  return lazily("details.archived", `${span(first, last)} ${label}`, () => messagesOf(id, first, last, draw));
}

/** Rising message numbers as ranges: 2, 3, 4, 7 gives [2, 4] and [7, 7]. */
function ranges(numbers) {
  const found = [];
  for (const number of numbers) {
    if (found.at(-1)?.[1] === number - 1) found.at(-1)[1] = number;
    else found.push([number, number]);
  }
  return found;
}

// A part takes the colour of the cards that it counts.
const PART_KINDS = {
  "your words": "user",
  pins: "user",
  replies: "assistant",
  thread: "pointer",
  "working set": "excerpts",
  notes: "note",
  table: "table",
  "other results": "tool",
  "not in the log": "unlogged",
};

function partKind(name) {
  if (name.startsWith("results of ")) return "tool";
  return PART_KINDS[name] ?? "system";
}

function budgetBar({ parts, tokens, budget }) {
  const whole = Math.max(tokens, budget ?? 0);
  const piece = (part) =>
    h("span", { "data-kind": partKind(part.name), style: { width: `${(100 * part.tokens) / whole}%` } });
  const line = (part) =>
    h(
      "li",
      { "data-kind": partKind(part.name) },
      h("span.name", part.name),
      h("b", count(part.tokens)),
      h("span.share", `${Math.round((100 * part.tokens) / tokens)}%`),
    );
  return h(
    ".fill",
    h("p", h("b", count(tokens)), budget ? ` of ${count(budget)} tokens` : " tokens, with no budget"),
    h(".bar", { "aria-hidden": "true" }, parts.map(piece)),
    h("ul.parts", parts.map(line)),
  );
}

function largest(items) {
  const number = (item) => item.number && `${count(item.number)}: `;
  const label = (item) => (item.names_calls ? readableSource(item.label) : readable(item.label));
  const line = (item) =>
    h(
      "li",
      kind(item.kind),
      h("a.name", { href: link(item.id) }, number(item), label(item)),
      h("span.size", count(item.tokens)),
    );
  return h(".largest", h("h4", "The largest messages, in tokens"), h("ol", items.map(line)));
}

function caption({ trace, parts }) {
  if (!trace) return "What the model would see next, by our count.";
  if (trace.digest) return "What the model saw when it was asked, by our count.";
  const recorded = "The messages that led to this reply, by our count. It was recorded elsewhere";
  if (!parts.some((part) => partKind(part.name) === "unlogged")) return `${recorded}, and may have had more before it.`;
  return `${recorded}, and billed for more than the log holds, such as system text and tools.`;
}

function contextPanel(step) {
  const { id } = step.entry;
  const scaled = (item) => ({ ...item, tokens: Math.round(item.tokens * step.scale) });
  const shown = new Set(step.items.map((item) => item.number));
  let next = (step.unlisted[0] ?? 0) + 1; // the first message not yet accounted for
  const list = [next > 1 && archived(id, 1, next - 1, "come before these, in view or archived")];
  function gapUpTo(last) {
    const missing = [];
    for (; next <= last; next++) if (!shown.has(next)) missing.push(next);
    list.push(...ranges(missing).map((range) => archived(id, ...range)));
  }
  for (const item of step.items.map(scaled)) {
    if (item.number) gapUpTo(item.number - 1);
    if (item.replaces) gapUpTo(item.replaces[0] - 1);
    list.push(item.replaces ? noteCard(id, item) : card(item));
    if (item.replaces) gapUpTo(item.replaces[1]);
  }
  gapUpTo(step.number);
  const { system, system_tokens, tools, tools_tokens } = step.setup;
  return [
    h("p.quiet", caption(step)),
    budgetBar(step),
    step.largest.length > 1 && largest(step.largest.map(scaled)),
    system && card(scaled({ kind: "system", text: system, tokens: system_tokens })),
    tools.length > 0 && card(scaled({ kind: "tools", text: tools.join(", "), tokens: tools_tokens })),
    list,
    !step.number && empty("Nothing has been said yet", "Press → to walk forward in time."),
  ];
}
