// Searching as of one step.

function recallPanel({ entry }, { query, store }) {
  if (!source.live) {
    const command = copyable("In a terminal", `timeslip recall ${entry.id} WORDS${store.shell}`);
    return empty("Recall needs the store", "An exported page has the text, but not the index that ranks it.", command);
  }
  const input = h("input", {
    type: "search",
    value: query,
    placeholder: "Words, or a “phrase”",
    "aria-label": "Recall as of this step",
  });
  let results = empty("Search as the model could have", "Only this branch, and only up to this step.");
  if (query) results = later(source.ask("recall", { id: entry.id, query }).then((found) => recalled(found, query)));
  input.addEventListener("input", (event) => input.value || submit(event));
  function submit(event) {
    event.preventDefault();
    const asked = input.value.trim();
    if (asked !== (query ?? "")) put(results, h("p.quiet", "Searching…"));
    location.hash = link(entry.id, "recall", asked);
  }
  return [h("form.search", { onsubmit: submit }, input, h("button.primary", "Recall")), results];
}

function recalled({ hits, total, answer, asked }, query) {
  if (!total)
    return empty("Nothing matches at this step", "Recall matches words, not meanings. Try others, or a later step.");
  let tally = `${plural(total, "passage")} matched.`;
  if (hits.length < total) tally += ` Showing ${count(hits.length)}: narrow the query to see others.`;
  const label = asked ? "The tool's answer, word for word" : "What the tool would answer, word for word";
  return [
    !hits[0].exact && noExactMatch(),
    h("p.quiet", tally),
    hits.map((hit) => recalledCard(hit, asked, query)),
    lazily("details", label, () => h("article.card", h("pre", answer))),
  ];
}

function recalledCard(hit, asked, query) {
  const wasSaid = !["note", "table"].includes(hit.speaker);
  const place = `${wasSaid ? "" : "after "}message ${count(hit.message)}`;
  const heading = h(
    ".heading",
    kind(hit.speaker),
    h("a", { href: link(hit.entry_id, "context", query) }, place),
    chips([hit.exact ? "exact match" : "some of the words", fateOf(hit, asked)]),
  );
  return h("article.card", { "data-kind": hit.speaker }, heading, snippet(hit.text.trim(), query));
}

function fateOf(hit, asked) {
  if (hit.given) return asked ? "given to the model" : "would be given to the model";
  return hit.in_view ? "already in view" : "not in the tool's answer";
}
