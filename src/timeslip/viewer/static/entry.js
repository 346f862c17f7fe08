// The head of a step.

const NAMED_RANGES = 8;
const SOURCE_LINKS = { rewind: "Go to the branch that was left", delegation: "Go to its call" };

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
function whatLeft(id, { why, numbers, notes, clipped, instead }, sequel) {
  const group = (name, summary, contents) => lazily(`details.archived.${name}`, summary, () => h(".later", contents()));
  const gone = `${plural(numbers.length, "message")} moved to the archive: ${listed(numbers)}`;
  const shortened = `${plural(clipped.length, "message")} shortened: ${listed(clipped.map((clip) => clip.number))}`;
  const standIns = `In their place: ${plural(instead.length, "stand-in")}`;
  return h(
    ".left",
    h("p.why", why, " ", sequel),
    numbers.length > 0 && group("gone", gone, () => numberedMessages(id, numbers)),
    notes.length > 0 && group("notes", `${plural(notes.length, "note")} moved to the archive`, () => notes.map(card)),
    clipped.length > 0 && group("clipped", shortened, () => clipped.map(clipLine)),
    instead.length > 0 && group("instead", standIns, () => instead.map(card)),
  );
}

/** A link to the message that follows an entry on this branch. */
function nextMessage({ number }, branch) {
  if (branch.number <= number) return null;
  const next = number + 1;
  async function follow() {
    const [message] = await source.ask("messages", { id: branch.id, first: next, last: next });
    location.hash = link(message.id, "context");
  }
  return h("button.more", { type: "button", onclick: () => follow().catch(showError) }, `Go to ${span(next, next)}`);
}

/** How a sub-agent's branch ends, given its last step. */
function subAgentCard({ entry, answer }) {
  const end = h("a", { href: link(entry.id) }, readable(entry.summary, entry.calls, "line"));
  return h("article.card.sub-agent", h(".heading", kind("delegation"), end), answer && prose(answer));
}

function placeInWords(entry) {
  const message = span(entry.number, entry.number);
  if (isMessage(entry)) return message;
  return entry.number > 0 && `after ${message}`;
}

/** The entry itself: what it says or did, and what it cost. */
function entryHeader(step, names, sought, branch) {
  const { entry, trace } = step;
  const mayLeave = isMessage(entry) && (source.live || entry.id !== branch.id);
  const branchEnd = async () => (await loadConversation(entry.id)).branchThrough(entry, branch.segment);
  const usage = trace?.usage;
  const hasUntoldError = trace?.error && !entry.text.includes(trace.error); // a run's own line may have it
  const facts = [
    ["Model", trace?.model],
    ["Took", trace?.seconds > 0 && `${trace.seconds.toFixed(2)} s`],
    ["Input, as billed", usage && count(usage.input_tokens)],
    ["Cached", usage?.cached_tokens > 0 && count(usage.cached_tokens)],
    ["Output", usage && count(usage.output_tokens)],
  ].filter(([, value]) => value);
  return h(
    ".entry",
    h(
      ".heading",
      kind(entry.kind),
      h("b.place", placeInWords(entry)),
      h("code", short(entry.id)),
      chips(names),
      h("span.size", when(entry.time)),
    ),
    sought && h("p.sought", `Searched for “${sought}”. `, h("a", { href: link(entry.id, "context") }, "Clear")),
    step.replaces
      ? beside(entry.id, card({ ...entry, kind: "note", id: null, number: null, tokens: null, sought }), step.replaces)
      : prose(entry, sought),
    mayLeave && whyButton(branchEnd, entry.number, "Did it leave the view later?"),
    tableWrite(step),
    step.answer && card(step.answer),
    step.left.why && whatLeft(entry.id, step.left, entry.kind === "eviction" && nextMessage(entry, branch)),
    step.source && h("p", h("a", { href: link(step.source) }, SOURCE_LINKS[entry.kind])),
    step.sub_agents.map((id) => later(source.ask("step", { id }).then(subAgentCard))),
    hasUntoldError && h("p.failed", `The request failed: ${trace.error}`),
    facts.length > 0 &&
      h(
        "dl",
        facts.map(([name, value]) => h("", h("dt", name), h("dd", value))),
      ),
  );
}
