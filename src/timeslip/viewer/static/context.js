// What the model saw at one step, with the archive dimmed in the places that it left.

const INSERTED = {
  pointer: "what is archived here",
  table: "the values as they stood",
  warning: "that an eviction is near",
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
  return h("article.card", { "data-kind": item.kind }, heading, prose(item));
}

function messagesOf(id, first, last) {
  return paged(first, async (start) => {
    const found = await source.ask("messages", { id, first: start, last });
    return [found.map(card), found.length && start + found.length <= last ? start + found.length : null];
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
  return lazily("details.archived", `${span(first, last)} ${label}`, () => messagesOf(id, first, last));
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

function budgetBar({ fill, tokens, budget }) {
  const parts = Object.entries(fill);
  const bar = parts.map(([name, size]) =>
    h("span", { "data-kind": name, style: { width: `${(100 * size) / (budget ?? tokens)}%` } }),
  );
  return h(
    ".fill",
    h("p", h("b", count(tokens)), budget ? ` of ${count(budget)} tokens` : " tokens, with no budget"),
    h(".bar", { "aria-hidden": "true" }, bar),
    h(
      ".legend",
      parts.map(([name, size]) => h("span.key.box", { "data-kind": name }, name, h("b", count(size)))),
    ),
  );
}

function caption(trace) {
  if (!trace) return "What the model would see next, by our count.";
  if (trace.digest) return "What the model saw when it was asked, by our count.";
  return "The messages that led to this reply, by our count. It was recorded elsewhere, and may have had more before it.";
}

function contextPanel(step) {
  const { id } = step.entry;
  const shown = new Set(step.items.map((item) => item.number));
  let next = (step.unlisted[0] ?? 0) + 1; // the first message not yet accounted for
  const list = [next > 1 && archived(id, 1, next - 1, "come before these, in view or archived")];
  function gapUpTo(last) {
    const missing = [];
    for (; next <= last; next++) if (!shown.has(next)) missing.push(next);
    list.push(...ranges(missing).map((range) => archived(id, ...range)));
  }
  for (const item of step.items) {
    if (item.number) gapUpTo(item.number - 1);
    if (item.replaces) gapUpTo(item.replaces[0] - 1);
    list.push(item.replaces ? noteCard(id, item) : card(item));
    if (item.replaces) gapUpTo(item.replaces[1]);
  }
  gapUpTo(step.number);
  const { system, tools } = step.setup;
  return [
    h("p.quiet", caption(step.trace)),
    budgetBar(step),
    system && card({ kind: "system", text: system, tokens: step.fill.system }),
    tools.length > 0 && card({ kind: "tools", text: tools.join(", "), tokens: step.fill.tools }),
    list,
    !step.number && empty("Nothing has been said yet", "Press → to walk forward in time."),
  ];
}
