// Two branches side by side.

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
