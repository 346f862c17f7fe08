// How to branch from a step.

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
