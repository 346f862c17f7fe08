// The head of a step.

/** The entry itself: what it says or did, and what it cost. */
function entryHeader(step, names, sought) {
  const { entry, trace } = step;
  const usage = trace?.usage;
  const facts = [
    ["Model", trace?.model],
    ["Took", trace?.seconds > 0 && `${trace.seconds.toFixed(2)} s`],
    ["Input, as billed", usage && count(usage.input_tokens)],
    ["Cached", usage?.cached_tokens > 0 && count(usage.cached_tokens)],
    ["Output", usage && count(usage.output_tokens)],
  ].filter(([, value]) => value);
  const gone = step.evicted ?? [];
  const left =
    gone.length > 0 && `The next request would not have fitted, so ${plural(gone.length, "message")} left the view.`;
  return h(
    ".entry",
    h(".heading", kind(entry.kind), h("code", short(entry.id)), chips(names), h("span.size", when(entry.time))),
    step.replaces
      ? beside(entry.id, card({ ...entry, kind: "note", id: null, number: null, tokens: null }), step.replaces)
      : prose(entry, sought),
    tableWrite(step),
    step.answer && card(step.answer),
    left && [h("p.quiet", left), ...ranges(gone).map((range) => archived(entry.id, ...range, "left"))],
    step.source && h("p", h("a", { href: link(step.source) }, "Go to the branch that was left")),
    trace?.error && h("p.failed", `The request failed: ${trace.error}`),
    facts.length > 0 &&
      h(
        "dl",
        facts.map(([name, value]) => h("", h("dt", name), h("dd", value))),
      ),
  );
}
