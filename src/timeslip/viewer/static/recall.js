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
  const submit = (event) => (event.preventDefault(), (location.hash = link(entry.id, "recall", input.value.trim())));
  const form = h("form.search", { onsubmit: submit }, input, h("button.primary", "Recall"));
  if (!query) return [form, empty("Search as the model could have", "Only this branch, and only up to this step.")];
  return [form, later(source.ask("recall", { id: entry.id, query }).then(recalled))];
}

function recalled({ hits, total, answer }) {
  if (!total)
    return empty("Nothing matches at this step", "Recall matches words, not meanings. Try others, or a later step.");
  const state = (hit) => (hit.in_view ? "already in view" : hit.given ? "given to the model" : "past the allowance");
  return [
    h("p.quiet", `${plural(total, "passage")} matched.`),
    hits.map((hit) =>
      card({ id: hit.entry_id, number: hit.message, kind: hit.speaker, text: hit.text.trim(), marks: [state(hit)] }),
    ),
    lazily("details", "The tool's answer, word for word", () => h("article.card", h("pre", answer))),
  ];
}
