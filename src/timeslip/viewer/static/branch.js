// How to branch from a step. Each snippet runs as it is pasted, in any folder.

function branchPanel({ entry: { id }, setup }, { store }) {
  const timeline = [
    store.imports,
    "",
    `store = timeslip.open(${store.python})`,
    `t = store.at("${id}")  # t.append(message) begins the branch`,
  ];
  const agent = [
    store.imports,
    "",
    `agent = timeslip.Agent(store=${store.python})  # add your model, system prompt and tools`,
    `result = agent.run_sync("Try another way.", parent_id="${id}")`,
    "print(result.text)",
  ];
  return [
    h("h3", "Branch from here"),
    h("p.quiet", "The new branch remembers nothing that came later, and the old one stays. This page changes nothing."),
    store.advice && h("p", store.advice),
    h(
      "",
      { style: { whiteSpace: "pre-wrap" } },
      copyable("In the chat", `timeslip chat --resume ${id}${store.shell}`),
      copyable("As a timeline", timeline.join("\n")),
      copyable("With an agent", agent.join("\n")),
      setup.workspace && copyable("To put the files back too", `timeslip restore ${id}${store.shell}`),
    ),
    h("p.quiet", "The chat and the agent use TIMESLIP_MODEL, or else the embedded model, which is downloaded once."),
  ];
}
