// The head of a step.

const NAMED_RANGES = 8;

/** "2–5, 7, 9–12" */
function listed(numbers) {
  const all = ranges(numbers);
  const named = all.slice(0, NAMED_RANGES).map(([first, last]) => {
    if (first === last) return count(first);
    return `${count(first)}–${count(last)}`;
  });
  if (all.length > NAMED_RANGES) named.push("…");
  return named.join(", ");
}

/** The cards of exactly these messages. */
function numberedMessages(id, numbers) {
  return paged(0, async (start) => {
    const next = start + PAGE;
    const wanted = ranges(numbers.slice(start, next));
    const found = await Promise.all(wanted.map(([first, last]) => source.ask("messages", { id, first, last })));
    return [found.flat().map((message) => card(message)), next < numbers.length ? next : null];
  });
}

function clipLine({ id, number, what, before, after }) {
  const message = h("a", { href: link(id) }, span(number, number));
  return h("p", message, `: ${what}, from about ${count(before)} to ${plural(after, "token")}`);
}

/** What the view lost at the entry `id`, why, and what stands in its place. */
function whatLeft(id, { why, numbers, notes, clipped, instead }) {
  const group = (name, summary, contents) => lazily(`details.archived.${name}`, summary, () => h(".later", contents()));
  const gone = `${plural(numbers.length, "message")} left: ${listed(numbers)}`;
  const shortened = `${plural(clipped.length, "message")} shortened: ${listed(clipped.map((clip) => clip.number))}`;
  const standIns = `In their place: ${plural(instead.length, "stand-in")}`;
  return h(
    ".left",
    h("p.why", why),
    numbers.length > 0 && group("gone", gone, () => numberedMessages(id, numbers)),
    notes.length > 0 && group("notes", `${plural(notes.length, "note")} left`, () => notes.map(card)),
    clipped.length > 0 && group("clipped", shortened, () => clipped.map(clipLine)),
    instead.length > 0 && group("instead", standIns, () => instead.map(card)),
  );
}

/** The entry itself: what it says or did, and what it cost. */
function entryHeader(step, names, sought, branch) {
  const { entry, trace } = step;
  const isMessage = ["user", "assistant", "tool"].includes(entry.kind);
  const usage = trace?.usage;
  const facts = [
    ["Model", trace?.model],
    ["Took", trace?.seconds > 0 && `${trace.seconds.toFixed(2)} s`],
    ["Input, as billed", usage && count(usage.input_tokens)],
    ["Cached", usage?.cached_tokens > 0 && count(usage.cached_tokens)],
    ["Output", usage && count(usage.output_tokens)],
  ].filter(([, value]) => value);
  return h(
    ".entry",
    h(".heading", kind(entry.kind), h("code", short(entry.id)), chips(names), h("span.size", when(entry.time))),
    step.replaces
      ? beside(entry.id, card({ ...entry, kind: "note", id: null, number: null, tokens: null, sought }), step.replaces)
      : prose(entry, sought),
    isMessage && entry.id !== branch.id && whyButton(branch.id, entry.number, "Did it leave the view later?"),
    tableWrite(step),
    step.answer && card(step.answer),
    step.left.why && whatLeft(entry.id, step.left),
    step.source && h("p", h("a", { href: link(step.source) }, "Go to the branch that was left")),
    step.sub_agents.map((id, at) => h("p", h("a", { href: link(id) }, `Go to sub-agent ${at + 1}`))),
    trace?.error && h("p.failed", `The request failed: ${trace.error}`),
    facts.length > 0 &&
      h(
        "dl",
        facts.map(([name, value]) => h("", h("dt", name), h("dd", value))),
      ),
  );
}
