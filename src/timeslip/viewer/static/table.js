// The table, and how its values changed. The address names the row whose history is open.

function tablePanel({ entry, table }, { query }) {
  const rows = Object.entries(table).map(([name, value]) => [rowLink(entry.id, name), value]);
  const history = query && later(rowHistory(entry.id, query));
  if (rows.length) return [history, grid(["Row", "Value at this step"], rows)];
  const help = "It holds the current values that a model saves with update_table.";
  return [history, empty("The table is empty at this step", help)];
}

function rowLink(id, name) {
  return h("a", { href: link(id, "table", name), title: "How did this value change?" }, name);
}

async function rowHistory(id, name) {
  const writes = (await source.ask("history", { id, row: name })).toReversed();
  if (!writes.length) return h("p.quiet", `Nothing had written “${name}” by this step.`);
  const rows = writes.slice(0, PAGE).map(({ entry, wrote }) => {
    const place = h("a", { href: link(entry.id) }, `after ${plural(entry.number, "message")}`);
    return [[place, h(".quiet", when(entry.time))], rowChange(wrote)];
  });
  const earlier = writes[PAGE];
  return h(
    ".history",
    h("h4", `How “${name}” changed, newest first`),
    grid(["When", "Change"], rows),
    earlier && h("p", h("a", { href: link(earlier.entry.id, "table", name) }, "Earlier changes")),
  );
}

function rowChange({ value, was }) {
  const before = was !== null && h(".quiet", `was ${was}`);
  if (value === null) return ["deleted", before];
  return ["set to ", h("b", value), before];
}

/** What a step wrote to the table. */
function tableWrite({ entry, wrote }) {
  const rows = Object.entries(wrote).map(([name, change]) => [rowLink(entry.id, name), rowChange(change)]);
  return rows.length > 0 && grid(["Row", "Change"], rows);
}
