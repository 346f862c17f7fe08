// The request at a step, as JSON.

async function requestPanel({ entry }) {
  const { request, format, exact, redacted } = await source.ask("request", { id: entry.id });
  const verdicts = {
    true: "It matches the hash taken when it was sent.",
    false: "It does not match the hash taken when it was sent.",
  };
  const indented = (lines) => `\n${lines.join(",\n")}`.replaceAll("\n", "\n  ");
  const fields = Object.entries(request).map(([key, v]) => `"${key}": ${Array.isArray(v) ? `[${indented(v)}\n]` : v}`);
  const text = `{${indented(fields)}\n}`;
  const verdict = redacted ? "Text has since been redacted, so it may differ from what was sent." : verdicts[exact];
  return [
    h(exact === false ? "p.failed" : "p.quiet", `The request in the ${format} format. ${verdict ?? ""}`),
    h("article.card.json", text.length > 200_000 ? prose({ text, exact: true }) : h("pre", text)),
  ];
}
