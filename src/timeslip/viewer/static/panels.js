// The other things to see at a step. Each is given the step, and the page's state.

async function requestPanel({ entry }) {
  const { request, format, exact, redacted } = await source.ask("request", { id: entry.id });
  const verdicts = {
    true: "It matches the digest taken when it was sent.",
    false: "It does not match the digest taken when it was sent.",
  };
  const indented = (lines) => `\n${lines.join(",\n")}`.replaceAll("\n", "\n  ");
  const fields = Object.entries(request).map(([key, v]) => `"${key}": ${Array.isArray(v) ? `[${indented(v)}\n]` : v}`);
  const text = `{${indented(fields)}\n}`;
  const verdict = redacted ? "Text has since been redacted, so it may differ from what was sent." : verdicts[exact];
  return [
    h(exact === false ? "p.failed" : "p.quiet", `The request in the ${format} format. ${verdict ?? ""}`),
    h("article.card.json", text.length > 200_000 ? prose({ text }) : h("pre", text)),
  ];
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

function tablePanel({ table }) {
  const rows = Object.entries(table);
  if (rows.length) return grid(["Row", "Value at this step"], rows);
  return empty("The table is empty at this step", "It holds the current values that a model saves with update_table.");
}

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

function comparePanel(step, { conversation, branch, query }) {
  const others = conversation.branches.filter((other) => other !== branch).toSorted((a, b) => b.time - a.time);
  if (!others.length)
    return empty(
      "There is only one branch",
      "Rewind, or branch from any step, and the two will show here side by side.",
    );
  const chosen = (others.find((other) => other.id === query) ?? others[0]).id;
  const label = (b) =>
    `${conversation.namesOf(b.id)[0] ?? short(b.id)} · ${plural(b.number, "message")} · ${when(b.time)}`;
  const options = others.map((other) => h("option", { value: other.id, selected: other.id === chosen }, label(other)));
  const choose = (event) => (location.hash = link(step.entry.id, "compare", event.target.value));
  const picker = h("label.search", "Compare this branch with", h("select", { onchange: choose }, options));
  return [picker, later(source.ask("compare", { a: branch.id, b: chosen }).then(compared))];
}

function compared({ a, b, fork, table, files, patch, cut, trouble }) {
  const first = (fork?.number ?? 0) + 1;
  const side = (name, tip) =>
    h(
      "",
      h("h4", h("a", { href: link(tip.id) }, `${name}, ${short(tip.id)}`), ` · ${count(tip.tokens)} tokens in view`),
      tip.number >= first ? messagesOf(tip.id, first, tip.number) : h("p.quiet", "No messages since they parted."),
    );
  const rows = Object.entries(table).map(([name, values]) => [name, ...values.map((value) => value ?? "not set")]);
  const lines = patch?.split("\n").map((line) => h("span", { "data-sign": line[0] }, `${line}\n`));
  return [
    fork &&
      h(
        "p.quiet",
        "They part at ",
        h("a", { href: link(fork.id) }, short(fork.id)),
        `, with ${plural(fork.number, "message")} in common.`,
      ),
    rows.length > 0 && [h("h4", "The table"), grid(["Row", "This branch", "The other"], rows)],
    trouble && h("p.failed", trouble),
    files?.length === 0 && h("p.quiet", "Their files are the same."),
    files?.length > 0 && [
      h("h4", "Files, from this branch to the other"),
      grid(
        ["File", "Change"],
        files.slice(0, 200).map((file) => [file.path, file.change]),
      ),
      patch === undefined && h("p.quiet", "Their lines are not in this page. Export with --patch to include them."),
      patch !== undefined && h("article.card.patch", h("pre", lines)),
      (cut || files.length > 200) && h("p.quiet", "timeslip diff --patch shows the rest."),
    ],
    h(".beside.always", side("This branch", a), side("The other", b)),
  ];
}

function branchPanel({ entry: { id }, setup }, { store }) {
  return [
    h("h3", "Branch from here"),
    h("p.quiet", "The new branch remembers nothing that came later, and the old one stays. This page changes nothing."),
    copyable("In the chat", `timeslip chat --resume ${id}${store.shell}`),
    copyable("As a timeline", `t = timeslip.open(${store.python}).at("${id}")`),
    copyable("With an agent on that store", `result = agent.run_sync(prompt, parent_id="${id}")`),
    setup.workspace && copyable("To put the files back too", `timeslip restore ${id}${store.shell}`),
  ];
}

const PANELS = {
  context: ["Context", contextPanel],
  request: ["Request", requestPanel],
  table: ["Table", tablePanel],
  recall: ["Recall", recallPanel],
  compare: ["Compare", comparePanel],
  branch: ["Branch", branchPanel],
};
